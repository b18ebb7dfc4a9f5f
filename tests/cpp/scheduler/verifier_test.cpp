#include "scheduler/kernel/verifier.h"

#include "ir/core/builder.h"
#include "ir/support/verification.h"
#include "scheduler/fusion/verifier.h"
#include "tests/cpp/scheduler/scheduling.h"

namespace detfuse::test {
namespace {

/// Each test plants one fault in what the scheduler has made of a chain of reductions.
class Verifiers : public Scheduling {
 protected:
  void SetUp() override {
    Scheduling::SetUp();
    Value y = input(random({9, 9}));
    for (int i = 0; i < 3; ++i) y = y * sum(exp(y), {0}, true);
    made = schedule({y}, gpu);
  }
  void verify_kernels() const { scheduler::verify(made.kernels, gpu); }
  scheduler::Kernel& last() { return made.kernels.back(); }
  ir::Context& context() { return made.groups[0].context(); }
  /// Adds to the last kernel a store to the first element of the output.
  scheduler::Store& add_store(ir::Expr value) {
    return std::get<scheduler::Store>(last().body.emplace_back(
        scheduler::Store{made.outputs[0], context().integer(0), {value}, {}}));
  }
  ir::Expr one() { return context().real(1, DType::Float32); }

  scheduler::ScheduledProgram made;
};

TEST_F(Verifiers, AreOnInTestsAndPassWhatTheSchedulerMakes) {
  EXPECT_TRUE(ir::verifies_passes());
  add_store(one());
  EXPECT_NO_THROW(scheduler::verify(made.groups));
  EXPECT_NO_THROW(verify_kernels());
  EXPECT_NO_THROW(scheduler::verify(made.buffers, made.kernels));
}

TEST_F(Verifiers, RejectAGroupBeforeItsProducer) {
  std::swap(made.groups[0], made.groups[1]);
  EXPECT_ERROR(scheduler::verify(made.groups), InternalError, "which no earlier group stores");
}

TEST_F(Verifiers, RejectAGroupThatLosesAnAxis) {
  made.groups.back().axes.pop_back();
  EXPECT_ERROR(scheduler::verify(made.groups), InternalError, "has an unbound index");
}

TEST_F(Verifiers, RejectAnIndexThatIsBoundOnlyInABranch) {
  const ir::Expr i = context().axis(context().integer(2));
  last().body.emplace_back(scheduler::Branch{eq(last().thread, 0), {scheduler::Let{i, i[0]}}, {}});
  add_store(one()).offset = i;
  EXPECT_ERROR(verify_kernels(), InternalError, "uses an unbound index");
}

TEST_F(Verifiers, RejectAStoreOfAnotherType) {
  add_store(context().integer(1));
  EXPECT_ERROR(verify_kernels(), InternalError, "wrong type");
}

TEST_F(Verifiers, RejectAStoreToAnInput) {
  add_store(one()).tensor = context().tensor(0);
  EXPECT_ERROR(verify_kernels(), InternalError, "writes to an input");
}

TEST_F(Verifiers, RejectALoadThatWasNotGuardedAndFlattened) {
  const ir::Expr zero = context().integer(0);
  add_store(ir::load(context(), context().tensor(0), {zero, zero}));
  EXPECT_ERROR(verify_kernels(), InternalError, "has an illegal node");
}

TEST_F(Verifiers, RejectAKernelBeforeItsProducer) {
  std::swap(made.kernels.front(), last());
  EXPECT_ERROR(verify_kernels(), InternalError, "which no earlier launch writes");
}

TEST_F(Verifiers, RejectLocalsThatDoNotFit) {
  last().locals.push_back(context().buffer("tile", DType::Float32, context().integer(1 << 14)));
  EXPECT_ERROR(verify_kernels(), InternalError, "more locals than a block has room for");
}

TEST_F(Verifiers, RejectLiveTensorsInOnePlace) {
  for (auto& entry : made.buffers.places) entry.second.offset = context().integer(0);
  EXPECT_ERROR(scheduler::verify(made.buffers, made.kernels), InternalError,
               "whose memory another has taken");
}

}  // namespace
}  // namespace detfuse::test
