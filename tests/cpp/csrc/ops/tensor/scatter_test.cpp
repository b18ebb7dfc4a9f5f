#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"
#include "tests/double/client.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Scatters);
using ScatterRules = Fixture;

TEST_P(Scatters, TheLastValueWinsAndAFlipSeesIt) {
  const Value x = input(iota({2, 4}));
  const Value index = input(longs({2, 3}, {1, 3, 1, 0, 0, 0}));
  const Value src = input(floats({2, 3}, {10, 20, 30, 40, 50, kNan}));
  EXPECT_TRUE(
      holds(run(flip(scatter(x, 1, index, src), {1})), {2, 4}, {20, 2, 30, 0, 7, 6, 5, kNan}));
}

TEST_P(Scatters, IndexAddSumsRowsOfAnyNumber) {
  const Value x = input(iota({3, 2}));
  const Value index = input(longs({3}, {2, 0, 2}));
  const ir::Program program = graph.program({index_add(x, 0, index, input(iota({3, 2})), 10)});
  EXPECT_TRUE(holds(run(program, arguments)[0], {3, 2}, {20, 31, 2, 3, 44, 65}));
  EXPECT_TRUE(
      holds(run(program, {iota({2, 2}), longs({0}, {}), iota({0, 2})})[0], {2, 2}, {0, 1, 2, 3}));
  EXPECT_TRUE(holds(run(program, {iota({0, 2}), longs({0}, {}), iota({0, 2})})[0], {0, 2}, {}));
  EXPECT_ERROR(run(program, {iota({3, 2}), longs({3}, {0, -1, 3}), iota({3, 2})}), BoundsError,
               "index_add: index[1] is -1, but input has 3 elements on axis 0 (valid: 0..2)");
}

TEST_P(Scatters, ReductionsKeepUntouchedElementsAndPassNanOn) {
  const Value x = input(floats({4}, {8, 2, 3, 4}));
  const Value index = input(longs({5}, {0, 3, 0, 2, 3}));
  const Value src = input(floats({5}, {1, kNan, 6, -5, 7}));
  const auto out = run_all({scatter_reduce(x, 0, index, src, "mean"),
                            scatter_reduce(x, 0, index, src, "amax", false),
                            scatter_reduce(x, 0, index, src, "amin")});
  EXPECT_TRUE(holds(out[0], {4}, {5, 2, -1, kNan}));
  EXPECT_TRUE(holds(out[1], {4}, {6, 2, -5, kNan}));
  EXPECT_TRUE(holds(out[2], {4}, {1, 2, -5, kNan}));
}

TEST_P(Scatters, ManyValuesInFourCellsGiveOneSum) {
  constexpr int64_t kCount = 200'000;
  const Array cells = random({kCount}, 0, 4, DType::Int64);
  const Value x = input(filled({4}, 0));
  const Value index = input(cells);
  const Value values = input(random({kCount}, 0, 1));
  const Value sums = scatter_reduce(x, 0, index, values, "sum");
  const Array first = run(sums);
  const Pipeline pipeline = graph.compile({sums});
  for (int turn = 1; turn <= (device().is_cuda() ? 1 : 40); ++turn) {
    if (device().is_cuda() && cudouble::double_loaded()) CUDOUBLE(cudouble_set_seed)(turn);
    EXPECT_TRUE(same(pipeline(on_device(arguments))[0].to(Device::cpu()), first));
  }

  std::vector<double> last(4);
  const std::vector<double> given = values_of(cells);
  for (size_t i = 0; i < given.size(); ++i)
    last[static_cast<size_t>(given[i])] = static_cast<double>(i);
  EXPECT_TRUE(
      holds(run(scatter(x, 0, index, arange(graph, index.size(0), DType::Float32))), {4}, last));
}

TEST_P(Scatters, AnExpandedIndexIsNotSortedOnceForEachChannel) {
  constexpr int64_t kPoints = 4000;
  const Value x = input(filled({10, 64}, 0));
  const Value rows = input(random({kPoints}, 0, 10, DType::Int32));
  const Value src = input(filled({kPoints, 64}, 1));
  const Value index = to(expand(unsqueeze(rows, 1), src.shape()), DType::Int64);
  // One 4-byte key for each channel would be 256 bytes a point.
  EXPECT_LT(explain({scatter_reduce(x, 0, index, src, "mean", false)}).scratch_bytes, 64 * kPoints);
  EXPECT_LT(explain({index_add(x, 0, rows, src)}).scratch_bytes, 64 * kPoints);
  EXPECT_LT(explain({scatter(x, 0, index, src)}).scratch_bytes, 1024);
}

TEST_P(Scatters, IndexPutWrapsBroadcastsAndAccumulates) {
  const Value x = input(filled({2, 3, 3}, 0, DType::Int32));
  const Value rows = input(longs({3}, {0, -1, 0}));
  const Value columns = input(longs({3}, {1, 2, -2}));
  const Value values = input(array_of(DType::Int32, {3}, {1, 2, 4}));
  const auto out = run_all({index_put(x, {Slice{1}, rows, columns}, values),
                            index_put(x, {Ellipsis{}, rows, columns}, values, true)});
  EXPECT_TRUE(holds(out[0], {2, 3, 3}, {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 2}));
  EXPECT_TRUE(holds(out[1], {2, 3, 3}, {0, 5, 0, 0, 0, 0, 0, 0, 2, 0, 5, 0, 0, 0, 0, 0, 0, 2}));
}

TEST_P(Scatters, ClampAndDropNeedNoCheck) {
  const Value x = input(longs({3}, {0, 0, 0}));
  const Value index = input(longs({5}, {-1, 1, 3, INT64_MIN, INT64_MAX}));
  const Value src = input(longs({5}, {1, 2, 4, 8, 16}));
  const std::vector<Value> writes{index_add(x, 0, index, src, 1, "clamp"),
                                  index_put(x, {index}, src, false, "drop")};
  EXPECT_TRUE(explain(writes).checks.empty());
  const auto out = run_all(writes);
  EXPECT_TRUE(holds(out[0], {3}, {9, 2, 20}));
  EXPECT_TRUE(holds(out[1], {3}, {0, 2, 1}));
}

TEST_P(Scatters, AMaskTakesOneValueForEachOfItsElements) {
  const Value x = input(iota({4, 2}));
  const Value mask = input(array_of(DType::Bool, {4}, {0, 1, 0, 1}));
  const ir::Program program = graph.program({index_put(x, {mask}, input(filled({2, 2}, 9)))});
  const auto put = [&](const Array& values) {
    return run(program, {arguments[0], arguments[1], values})[0];
  };
  EXPECT_TRUE(holds(put(floats({2, 2}, {-1, -2, -3, -4})), {4, 2}, {0, 1, -1, -2, 4, 5, -3, -4}));
  EXPECT_TRUE(holds(put(floats({1, 2}, {-1, -2})), {4, 2}, {0, 1, -1, -2, 4, 5, -1, -2}));
  EXPECT_ERROR(put(iota({3, 2})), ShapeError,
               "index_put: values of shape [3, 2] do not broadcast to [2, 2]");
}

TEST_F(ScatterRules, SlicesAndAMaskWithOneValueAreOneKernelWithNoSize) {
  const Value x = input(iota({3, 4}));
  const Value sliced =
      index_put(x, {Value(-1), Slice{1, {}, integer(2)}}, input(longs({2}, {-1, -2})));
  const Value y = index_put(sliced, {x < 2}, 50, true);
  const Plan plan = explain({y});
  EXPECT_EQ(plan.kernels.size(), 1);
  EXPECT_TRUE(plan.lengths.empty());
  EXPECT_TRUE(plan.checks.empty());
  EXPECT_TRUE(holds(run(y), {3, 4}, {50, 51, 2, 3, 4, 5, 6, 7, 8, -1, 10, -2}));
}

TEST_F(ScatterRules, AMaskMixesWithIndicesAndSlices) {
  const Value x = input(filled({3, 2, 3}, 0));
  const Value mask = input(array_of(DType::Bool, {3}, {1, 0, 1}));
  const Value y =
      index_put(x, {mask, Slice{1}, input(longs({2}, {2, 0}))}, input(floats({1, 2, 1}, {5, 6})));
  EXPECT_TRUE(holds(run(y), {3, 2, 3}, {0, 0, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 6, 0, 0}));
}

TEST_F(ScatterRules, AMaskThatHoldsOnceStretchesOverOtherIndices) {
  const Value x = input(iota({3, 3}));
  const Value once = input(array_of(DType::Bool, {3}, {0, 1, 0}));
  const Value twice = input(array_of(DType::Bool, {3}, {1, 0, 1}));
  const Value columns = input(longs({2}, {2, 0}));
  const auto out = run_all({index(x, {once, columns}), index(x, {twice, once}),
                            index_put(x, {once, columns}, input(floats({2}, {-1, -2})))});
  EXPECT_TRUE(holds(out[0], {2}, {5, 3}));
  EXPECT_TRUE(holds(out[1], {2}, {1, 7}));
  EXPECT_TRUE(holds(out[2], {3, 3}, {0, 1, 2, -2, 4, -1, 6, 7, 8}));
}

TEST_F(ScatterRules, AnIndexMayBeSmallerThanInputAndSrc) {
  const Value x = input(iota({2, 3}));
  const Value index = input(longs({2, 2}, {1, 0, 1, 1}));
  const Value src = input(floats({3, 3}, {10, 20, 99, 30, 40, 99, 99, 99, 99}));
  const auto out = run_all({scatter(x, 0, index, src), scatter(x, 0, index, -1),
                            scatter_reduce(x, 0, index, src, "sum", false)});
  EXPECT_TRUE(holds(out[0], {2, 3}, {0, 20, 2, 30, 40, 5}));
  EXPECT_TRUE(holds(out[1], {2, 3}, {0, -1, 2, -1, -1, 5}));
  EXPECT_TRUE(holds(out[2], {2, 3}, {0, 20, 2, 40, 40, 5}));
}

TEST_F(ScatterRules, AnIndexExpandedOverNoChannelsWritesNothing) {
  const Value x = input(iota({2, 2}));
  const Value src = input(iota({3, 0}));
  const Value index = expand(unsqueeze(input(longs({3}, {0, 1, 7})), 1), src.shape());
  for (const Array& out :
       run_all({scatter(x, 0, index, src), scatter_reduce(x, 0, index, src, "mean", false)})) {
    EXPECT_TRUE(holds(out, {2, 2}, {0, 1, 2, 3}));
  }
}

TEST_F(ScatterRules, EachTypeCombinesAsInPyTorch) {
  const Value index = input(longs({3}, {0, 0, 0}));
  const auto reduced = [&](DType type, double self, const std::vector<double>& src,
                           const char* how) {
    return scatter_reduce(input(filled({1}, self, type)), 0, index, input(array_of(type, {3}, src)),
                          how);
  };
  const auto out = run_all({reduced(DType::Int32, 0, {-1, -2, -2}, "mean"),
                            reduced(DType::UInt8, 200, {50, 5, 4}, "sum"),
                            reduced(DType::Bool, 1, {1, 0, 1}, "sum"),
                            reduced(DType::Bool, 1, {1, 0, 1}, "amin"),
                            reduced(DType::Float16, 2048, {1, 1, 2}, "sum")});
  const double expected[] = {-2, 3, 1, 0, 2052};
  for (size_t i = 0; i < out.size(); ++i) EXPECT_TRUE(holds(out[i], {1}, {expected[i]})) << i;
}

TEST_F(ScatterRules, BadArgumentsAreNamed) {
  const Value x = input(iota({3, 2}));
  const Value index = input(longs({2, 2}, {0, 1, 2, 0}));
  const Value rows = input(longs({2}, {0, 1}));
  EXPECT_ERROR(scatter(x, 0, rows, x), ShapeError, "index must have the rank of input [3, 2]");
  EXPECT_ERROR(scatter(x, 0, index, x(Slice{2})), ShapeError,
               "index must be no larger than src [1, 2], got [2, 2]");
  EXPECT_ERROR(scatter(x, 0, index, index), DTypeError,
               "src must be float32, as input is, got int64");
  EXPECT_ERROR(scatter(x, 0, x, x), DTypeError, "indices must be int32 or int64, got float32");
  EXPECT_ERROR(scatter(x, 0, index, x, "fill"), ArgumentError, "\"clamp\", \"drop\", got \"fill\"");
  EXPECT_ERROR(scatter_reduce(x, 0, index, x, "prod"), ArgumentError, "reduce must be one of");
  EXPECT_ERROR(index_add(x, 0, rows, x), ShapeError, "source must be [2, 2], got [3, 2]");
  EXPECT_ERROR(index_add(index, 0, rows, index, 0.5), DTypeError, "alpha must be an integer");
  EXPECT_ERROR(index_put(x, {rows}, x), ShapeError,
               "values of shape [3, 2] do not broadcast to [2, 2]");
}

}  // namespace
}  // namespace detfuse::test
