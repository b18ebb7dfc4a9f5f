#include <gmock/gmock.h>

#include "ir/core/builder.h"
#include "ir/core/program.h"
#include "ir/core/rewrite.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

using ir::Combiner;
using ir::Expr;
using ir::Exprs;
using ir::Tensor;
using testing::HasSubstr;

/// Each skeleton is run straight from the IR, at sizes on both sides of its tiles.
class Stages : public OnEachDevice {
 protected:
  const Tensor* parameter(DType type, size_t rank) {
    const Tensor* tensor =
        context.input("x", static_cast<int>(program.parameters.size()), type, rank);
    program.parameters.push_back({"x", tensor, type});
    return tensor;
  }
  Expr size_parameter() {
    program.parameters.push_back({"n", nullptr, DType::Int64});
    return max(0, context.symbol({static_cast<int>(program.parameters.size()) - 1}));
  }
  Expr at(const Tensor* tensor, llvm::ArrayRef<Expr> indices) {
    return load(context, tensor, indices);
  }
  void output(const Tensor* stage) {
    const Exprs axes = ir::new_axes(stage->shape);
    program.outputs.push_back(context.map("output", axes, at(stage, axes)));
  }
  std::string plan_for(const std::vector<Argument>& given) {
    return Pipeline(program).explain(on_device(given)).to_string();
  }

  /// The positive elements of a vector, in order, with their number as a count.
  const Tensor* positives(const Tensor* x) {
    const Expr i = context.axis(x->shape[0]);
    const Tensor* ends =
        context.scan("rank", i, Combiner::Sum, cast(gt(at(x, i), 0), DType::Int64));
    const Expr count =
        program.add_count("positives", load(context, ends, i[1] - 1, gt(i[1], 0)), i[1]);
    const Expr j = context.axis(x->shape[0]);
    return context.scatter("positives", count, j, Combiner::Sum, at(x, j), gt(at(x, j), 0),
                           at(ends, j) - 1, Tensor::Items::Distinct);
  }

  ir::Program program;
  ir::Context& context = *program.context;
};
DETFUSE_ON_EACH_DEVICE(Stages);

TEST_P(Stages, SortIsStableAtEveryLengthAndLimit) {
  const Tensor* x = parameter(DType::Int32, 2);
  const Exprs axes = ir::new_axes(x->shape);
  output(context.sort("sort", axes, at(x, axes), size_parameter()));
  for (const auto& [count, limit] : {std::pair{0, 5},
                                     {1, 5},
                                     {127, 600},
                                     {128, 128},
                                     {513, 0},
                                     {513, 513},
                                     {2176, 1},
                                     {2177, 2000},
                                     {2500, 40},
                                     {25'000, 3000},
                                     {25'000, 25'000}}) {
    run(program, {random({2, count}, -50, 50, DType::Int32), int64_t{limit}});
  }
  run(program, {random({600, 9}, -3, 3, DType::Int32), int64_t{4}});
}

TEST_P(Stages, SortTakesKeysThatDifferInAnyOfTheirDigitsOrInNone) {
  const Tensor* x = parameter(DType::Int64, 2);
  const Exprs axes = ir::new_axes(x->shape);
  const Expr mask = size_parameter();
  // The second segment's keys differ in all the digits in which those of the first do not.
  const Expr key = (at(x, axes) * 0x2545F4914F6CDD1D) & select(eq(axes[0], 0), mask, ~mask);
  const Expr limit = size_parameter();
  output(context.sort("wide", axes, key, limit));
  const Exprs again = ir::new_axes(x->shape);
  output(context.sort("narrow", again, cast(substitute(key, axes, again), DType::Int32), limit));
  for (const int64_t digits : {0L, 0xFF00L, 0xFF00'0001L, 0x7F00'FF00'00FF'0000L}) {
    run(program, {random({2, 300}, -999, 999, DType::Int64), digits, int64_t{200}});
  }
  for (const auto& [digits, most] :
       {std::pair{0L, 600L}, {0xFF00'0001L, 7000L}, {0x7F00'FF00'00FF'0000L, 600L}})
    run(program, {random({2, 25'000}, -999, 999, DType::Int64), digits, most});
}

TEST_P(Stages, SortSelectsTheGreatestKeyWhenNoOtherIsLeft) {
  const Tensor* x = parameter(DType::Int32, 1);
  const Expr i = context.axis(x->shape[0]);
  const Expr key = at(x, i);
  output(
      context.sort("sort", i, select(eq(key, 0), key, literal(key, INT32_MAX)), size_parameter()));
  for (const auto& [count, limit] : {std::pair{300, 300}, {35'000, 3}, {35'000, 900}})
    run(program, {random({count}, 0, 50, DType::Int32), int64_t{limit}});
}

TEST_P(Stages, SortOrdersByEachKeyInTurnAndPutsNanLast) {
  const Tensor* x = parameter(DType::Float64, 1);
  const Expr i = context.axis(x->shape[0]);
  const Expr value = at(x, i);
  output(context.sort("floats", i, cast(value, DType::Float32)));
  const Expr j = context.axis(x->shape[0]);
  output(context.sort("tuples", j, {eq(j % 2, 0), cast(j % 3, DType::UInt8), -at(x, j)}));
  const auto results =
      run(program, {array_of(DType::Float64, {8}, {kNan, 0.0, kInf, -0.0, -kNan, -kInf, 2, -1})});
  EXPECT_TRUE(holds(results[0], {8}, {5, 7, 1, 3, 6, 2, 0, 4}));
  for (const int64_t count : {700, 35'000}) run(program, {random({count}, -1, 1, DType::Float64)});
}

TEST_P(Stages, ScanCarriesAcrossTiles) {
  const Tensor* x = parameter(DType::Int32, 2);
  for (const Combiner combiner : {Combiner::Sum, Combiner::Max}) {
    const Exprs axes = ir::new_axes(x->shape);
    output(context.scan("scan", axes, combiner, at(x, axes) + cast(axes[1], DType::Int32)));
  }
  for (const int64_t count : {0, 1, 32, 33, 128, 129, 2048, 2049, 9000})
    run(program, {random({2, count}, -999, 999, DType::Int32)});
  run(program, {random({1001, 9}, -999, 999, DType::Int32)});
}

TEST_P(Stages, ScatterDropsWhatIsOutOfRangeAndSplitsLongRuns) {
  const Tensor* x = parameter(DType::Float32, 2);
  const Tensor* cells = parameter(DType::Int64, 1);
  program.requirements.push_back({eq(cells->shape[0], x->shape[0]), {}});
  const Exprs shape{size_parameter(), x->shape[1]};
  for (const auto& [combiner, type] : {std::pair{Combiner::Sum, DType::Float32},
                                       {Combiner::Max, DType::Float32},
                                       {Combiner::Sum, DType::Int64},
                                       {Combiner::Min, DType::Int32}}) {
    const Exprs axes = ir::new_axes(x->shape);
    output(context.scatter("scatter", shape, axes, combiner, cast(floor(at(x, axes)), type),
                           ne(axes[0] % 7, 3), {at(cells, axes[0]), axes[1]}));
  }
  const auto arguments_for = [](int64_t items, int64_t count, int64_t channels) {
    return std::vector<Argument>{random({items, channels}, -99, 99),
                                 random({items}, -1, static_cast<double>(count) + 1, DType::Int64),
                                 count};
  };
  tolerance = 0;
  for (const auto& [items, count, channels] :
       {std::tuple{0, 3, 2}, {5, 0, 2}, {40, 90, 70}, {3000, 3, 5}}) {
    run(program, arguments_for(items, count, channels));
  }
  // The two float scatters share one sort of the items, whatever the channels.
  const std::string plan = plan_for(arguments_for(100, 9, 64));
  const size_t first = plan.find(device().is_cuda() ? "by counting" : "radix sort");
  EXPECT_NE(first, std::string::npos);
  EXPECT_EQ(first, plan.rfind(device().is_cuda() ? "by counting" : "radix sort"));
}

TEST_P(Stages, FewerItemsNeverNeedALargerWorkspace) {
  const Tensor* x = parameter(DType::Float32, 2);
  const Exprs axes = ir::new_axes(x->shape);
  output(context.scatter("scatter", x->shape, axes, Combiner::Sum, at(x, axes),
                         context.boolean(true), {axes[0] / 2, axes[1]}));
  const Pipeline pipeline(program);
  const Array element = filled({1}, 0).to(device());
  int64_t previous = 0;
  for (const int64_t items : {63, 64, (1 << 19) - 1, 1 << 19, (1 << 20) - 1, 1 << 20}) {
    const std::vector<Argument> given{
        Array(element.data(), DType::Float32, {items, 64}, {0, 0}, device())};
    const int64_t bytes = pipeline.explain(given, {}, true).scratch_bytes;
    EXPECT_GE(bytes, std::exchange(previous, bytes)) << items;
  }
}

TEST_P(Stages, SuppressKeepsWhatNoEarlierKeptOneConflictsWith) {
  const Tensor* x = parameter(DType::Float32, 2);
  const Exprs axes = ir::new_axes({x->shape[0], x->shape[1], x->shape[1]});
  const Expr later = at(x, {axes[0], axes[2]});
  output(context.suppress("suppress", axes, lt(abs(at(x, {axes[0], axes[1]}) - later), 1),
                          gt(later, 0), size_parameter()));
  EXPECT_TRUE(holds(run(program, {floats({1, 5}, {1, 1.6, -3, 2.2, 2.3}), int64_t{4}})[0], {1, 4},
                    {0, 3, -1, -1}));
  for (const auto& [count, spread, limit] : {std::tuple{0, 9, 9},
                                             {1, 9, 9},
                                             {256, 90, 999},
                                             {257, 9000, 999},
                                             {1100, 900, 2000},
                                             {1100, 9000, 300},
                                             {50, 9, 0}}) {
    run(program, {random({2, count}, -0.1 * spread, spread), int64_t{limit}});
  }
  // Each conflicts with the one before, so that every decision waits for the last.
  std::vector<double> chain(600);
  for (size_t i = 0; i < chain.size(); ++i) chain[i] = 1 + 0.75 * static_cast<double>(i);
  EXPECT_EQ(values_of(run(program, {floats({1, 600}, chain), int64_t{300}})[0]).back(), 598);
}

TEST_P(Stages, CountsFeedLaterStagesAndOtherCounts) {
  const Tensor* some = positives(parameter(DType::Float32, 1));
  const Expr i = context.axis(some->shape[0]);
  const Tensor* fewer = positives(context.map("shift", i, at(some, i) - 0.5));
  const Expr j = context.axis(fewer->shape[0]);
  const Expr k = context.axis(fewer->shape[0]);
  output(fewer);
  output(context.sort("sort", j, at(fewer, j)));
  program.outputs.push_back(context.map("most", {}, reduce(Combiner::Max, k, at(fewer, k))));
  for (const int64_t count : {0, 1, 9, 3000}) run(program, {random({count})});
  run(program, {filled({50}, -1)});
}

TEST_P(Stages, ACountIsReadEarlyWhereItsCapacityWouldBeCostly) {
  const Tensor* some = positives(parameter(DType::Float32, 1));
  const Exprs axes = ir::new_axes({some->shape[0], context.integer(100'000)});
  program.outputs.push_back(context.map("wide", axes, at(some, axes[0])));
  const std::vector<Argument> many{floats({2}, {1, -1})};
  EXPECT_THAT(plan_for(many),
              HasSubstr(device().is_cuda() ? "when the call returns" : "read early"));
  std::vector<double> values(50'000, -1);
  values[77] = 3;
  EXPECT_THAT(plan_for({floats({50'000}, values)}), HasSubstr("read early"));
  EXPECT_TRUE(same(run(program, {floats({50'000}, values)})[0], filled({1, 100'000}, 3)));
}

TEST_P(Stages, IndicesWidenOnceACountShowsTheNeed) {
  const Expr count = positives(parameter(DType::Float32, 1))->shape[0];
  const Expr i = context.axis(count);
  program.outputs.push_back(context.map("products", i, i * count));
  EXPECT_EQ(values_of(run(program, {filled({50'000}, 1)})[0]).back(), 49'999.0 * 50'000);
}

TEST_P(Stages, ARequirementOnACountIsTestedOnceThatIsKnown) {
  const Tensor* some = positives(parameter(DType::Float32, 1));
  program.requirements.push_back(
      {eq(some->shape[0], 2), ir::Message() << "wanted 2, got " << some->shape[0]});
  const Expr i = context.axis(context.integer(2));
  program.outputs.push_back(context.map("pair", i, at(some, i)));
  EXPECT_TRUE(holds(run(program, {floats({3}, {4, -1, 5})})[0], {2}, {4, 5}));
  EXPECT_ERROR(run(program, {floats({1}, {4})}), ShapeError, "wanted 2, got 1");

  const Padded padded = Pipeline(program).run_padded(on_device({floats({1}, {4})}));
  EXPECT_TRUE(holds(padded.status.to(Device::cpu()), {}, {1}));
  EXPECT_ERROR(padded.check(), ShapeError, "wanted 2, got 1");
}

}  // namespace
}  // namespace detfuse::test
