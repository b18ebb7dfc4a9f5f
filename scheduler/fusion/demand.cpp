#include "scheduler/fusion/demand.h"

#include "ir/core/builder.h"
#include "ir/core/program.h"
#include "ir/core/rewrite.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// For each tensor, the tests that hold wherever it is read.
class Demand {
 public:
  void add(const Tensor* tensor, const Exprs& tests) {
    const auto [entry, added] = tests_.try_emplace(tensor, tests);
    if (!added) keep_common(entry->second, tests);
    for (const Tensor* item : tensor->items) add(item, tests);
  }

  Exprs tests_for(llvm::ArrayRef<const Tensor*> tensors) const {
    Exprs tests = tests_.lookup(tensors[0]);
    for (const Tensor* tensor : tensors) keep_common(tests, tests_.lookup(tensor));
    return tests;
  }

 private:
  static void keep_common(Exprs& tests, const Exprs& others) {
    llvm::erase_if(tests, [&](Expr test) { return !llvm::is_contained(others, test); });
  }

  llvm::DenseMap<const Tensor*, Exprs> tests_;
};

}  // namespace

Exprs calls_reading(llvm::ArrayRef<Group> groups, llvm::ArrayRef<const Tensor*> kept) {
  Demand demand;
  for (const Tensor* tensor : kept) demand.add(tensor, {});
  Exprs conditions(groups.size());
  for (size_t i = groups.size(); i-- > 0;) {
    const Exprs own = demand.tests_for(groups[i].outputs);
    conditions[i] = groups[i].context().boolean(true);
    for (const Expr test : own) conditions[i] = conditions[i] & test;
    for (const Expr e : nodes_of(groups[i].values)) {
      if (!e.is(Op::Load)) continue;
      Exprs tests = own;
      // A test of a count would make the host wait for that.
      for (const Expr test : conjuncts(Access(e).mask)) {
        if (test->uniform && counts_needed(test) == 0 && !llvm::is_contained(tests, test))
          tests.push_back(test);
      }
      demand.add(e->tensor, tests);
    }
  }
  return conditions;
}

}  // namespace detfuse::scheduler
