#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Views);
DETFUSE_DEVICE_SUITE(Joins);
DETFUSE_DEVICE_SUITE(Creation);
using ViewShapes = Fixture;

TEST_P(Views, PermuteAndFlipRearrangeElements) {
  const Value x = input(iota({2, 1, 3}));
  EXPECT_TRUE(holds(run(flip(permute(x, {2, 0, -2}), {0})), {3, 2, 1}, {2, 5, 1, 4, 0, 3}));
}

TEST_P(Views, TransposeHandlesSizesThatFillNoTile) {
  const Array out = run(transpose(input(iota({67, 45})), 0, 1));
  ASSERT_EQ(out.shape(), (Sizes{45, 67}));
  EXPECT_EQ(values_of(out)[44 * 67 + 2], 2 * 45 + 44);
}

TEST_P(Views, ReshapeKeepsRowMajorOrder) {
  const Value x = transpose(input(iota({3, 4})), 0, 1);
  EXPECT_TRUE(holds(run(reshape(x, {2, -1})), {2, 6}, {0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11}));
}

TEST_P(Views, ASliceOfAReshapeMayStartAtAnOddOffset) {
  const Value x = reshape(input(iota({4, 6})), {3, 8});
  EXPECT_TRUE(holds(run(x(Slice{1}, Slice{3, 8, 2})), {2, 3}, {11, 13, 15, 19, 21, 23}));
}

TEST_P(Views, ReshapeWorksForNoRows) {
  const Value x = input(iota({0, 2, 3}));
  const ir::Program program = graph.program({reshape(x, {x.size(0), -1})});
  EXPECT_TRUE(holds(run(program, arguments)[0], {0, 6}, {}));
  EXPECT_TRUE(holds(run(program, {iota({2, 1, 2})})[0], {2, 2}, {0, 1, 2, 3}));
}

TEST_P(Views, ExpandAndRepeatReadElementsAgain) {
  const Value x = input(floats({2, 1}, {1, 2}));
  EXPECT_TRUE(
      holds(run(repeat(expand(x, {-1, 2}), {1, 2, 1})), {1, 4, 2}, {1, 1, 2, 2, 1, 1, 2, 2}));
}

TEST_P(Views, SliceBoundsClampAsInPython) {
  const Value x = input(iota({6}));
  const Value start = integer(0);
  const Value stop = integer(0);
  const ir::Program program = graph.program({slice(x, 0, {start, stop, integer(1)})});
  const auto sliced = [&](int64_t from, int64_t to, int64_t step) {
    return run(program, {iota({6}), from, to, step})[0];
  };
  EXPECT_TRUE(holds(sliced(1, 100, 2), {3}, {1, 3, 5}));
  EXPECT_TRUE(holds(sliced(-2, 6, 1), {2}, {4, 5}));
  EXPECT_TRUE(holds(sliced(-100, -4, 1), {2}, {0, 1}));
  EXPECT_TRUE(holds(sliced(4, 2, 1), {0}, {}));
  EXPECT_TRUE(holds(sliced(9, 12, 1), {0}, {}));
  EXPECT_TRUE(holds(sliced(0, -100, 3), {0}, {}));
  EXPECT_TRUE(holds(sliced(2, INT64_MAX, 7), {1}, {2}));
  EXPECT_ERROR(sliced(0, 6, -1), ShapeError, "step must be positive");
}

TEST_P(Views, MeshgridPutsXFirstOnRequest) {
  const auto out = run_all(meshgrid({input(iota({3})), input(floats({2}, {7, 8}))}, "xy"));
  EXPECT_TRUE(holds(out[0], {2, 3}, {0, 1, 2, 0, 1, 2}));
  EXPECT_TRUE(holds(out[1], {2, 3}, {7, 7, 7, 8, 8, 8}));
}

TEST_F(ViewShapes, PiecesCoverTheAxis) {
  const Value x = input(iota({2, 5}));
  const auto halves = run_all(chunk(x, 2, 1));
  ASSERT_EQ(halves.size(), 2);
  EXPECT_TRUE(holds(halves[0], {2, 3}, {0, 1, 2, 5, 6, 7}));
  EXPECT_TRUE(holds(halves[1], {2, 2}, {3, 4, 8, 9}));
  const auto pairs = run_all(split(x, 2, -1));
  ASSERT_EQ(pairs.size(), 3);
  EXPECT_TRUE(holds(pairs[2], {2, 1}, {4, 9}));
  const auto uneven = run_all(split_with_sizes(x, {1, 0, 4}, 1));
  EXPECT_TRUE(holds(uneven[1], {2, 0}, {}));
  EXPECT_TRUE(holds(uneven[2], {2, 4}, {1, 2, 3, 4, 6, 7, 8, 9}));
  const auto rows = run_all(unbind(x));
  ASSERT_EQ(rows.size(), 2);
  EXPECT_TRUE(holds(rows[1], {5}, {5, 6, 7, 8, 9}));
}

TEST_F(ViewShapes, AxesOfSizeOneComeAndGo) {
  const Value x = input(iota({1, 2, 1, 3}));
  const auto out = run_all({squeeze(x), squeeze(x, {1, 2}), unsqueeze(x, -1), flatten(x, 1, 2),
                            flatten(sum(x)), narrow(x, 3, -2, 1), select(x, 1, -1)});
  EXPECT_EQ(out[0].shape(), (Sizes{2, 3}));
  EXPECT_EQ(out[1].shape(), (Sizes{1, 2, 3}));
  EXPECT_EQ(out[2].shape(), (Sizes{1, 2, 1, 3, 1}));
  EXPECT_EQ(out[3].shape(), (Sizes{1, 2, 3}));
  EXPECT_TRUE(holds(out[4], {1}, {15}));
  EXPECT_TRUE(holds(out[5], {1, 2, 1, 1}, {1, 4}));
  EXPECT_TRUE(holds(out[6], {1, 1, 3}, {3, 4, 5}));
}

TEST_F(ViewShapes, NoViewNeedsARunTimeCheck) {
  const Value x = input(iota({4, 6, 10}));
  const Value y = input(iota({3, 8, 10}));
  const Value n = integer(2);
  std::vector<Value> views{flatten(x),
                           reshape(x, {-1, 5}),
                           reshape(x, y.shape()),
                           reshape(x, {x.size(0), -1, 2, 5}),
                           reshape(flatten(x), x.shape()),
                           flip(x, {0, 2}),
                           repeat(x, {2, n, 1}),
                           x(Slice{2}, Slice{{}, 2}, Slice{-3, -1}),
                           x(Slice{n, -n, n}, n, Slice{1, {}, 3}),
                           x(Ellipsis{}, Slice{{}, 2})(Ellipsis{}, 1),
                           flatten(x(Slice{1}, Slice{1})),
                           narrow(x, 1, n, 3),
                           cat({x, x(Slice{1}), x(Slice{{}, n})}),
                           stack({x, x}, 2)};
  for (const Value& piece : chunk(x, 3, 2)) views.push_back(piece);
  for (const Value& piece : split_with_sizes(y, {n, y.size(1) - n}, 1)) views.push_back(piece);
  EXPECT_EQ(explain(views).checks, std::vector<std::string>{});
  EXPECT_EQ(run_all(views)[1].shape(), (Sizes{48, 5}));
}

TEST_F(ViewShapes, ErrorsNameTheOpAndWhatWasGiven) {
  const Value x = input(iota({2, 3}));
  EXPECT_ERROR(reshape(x, {4, -1}), ShapeError, "reshape: cannot reshape [2, 3] to [4, -1]");
  EXPECT_ERROR(reshape(x, {-1, -1}), ShapeError, "one -1 and no other negative size");
  EXPECT_ERROR(reshape(x, {1.5, 4}), DTypeError, "shape must be an integer, got float64");
  EXPECT_ERROR(expand(x, {4, 3}), ShapeError, "expand: cannot expand [2, 3] to [4, 3]");
  EXPECT_ERROR(permute(x, {0}), ShapeError, "permute: dims must name each axis of [2, 3]");
  EXPECT_ERROR(permute(x, {1, -1}), ArgumentError, "permute: dim 1 is given twice");
  EXPECT_ERROR(transpose(x, 0, 2), ShapeError, "transpose: dim must be in -2..1, got 2");
  EXPECT_ERROR(narrow(x, 1, 2, 2), ShapeError, "start 2 and length 2 do not fit axis 1 of [2, 3]");
  EXPECT_ERROR(select(x, 0, 2), BoundsError, "select: index 2 is out of range for axis 0");
  EXPECT_ERROR(split_with_sizes(x, {1, 1}, 1), ShapeError, "must add up to axis 1 of [2, 3]");
  EXPECT_ERROR(unbind(zeros(graph, {100'000})), ShapeError, "at most 4096 pieces, got 100000");
  EXPECT_ERROR(cat({x, transpose(x, 0, 1)}), ShapeError,
               "cat: sizes must agree except on axis 0, got [2, 3] and [3, 2]");
  EXPECT_ERROR(stack({x, x(0)}), ShapeError, "stack: the tensors of a list must have one rank");
  EXPECT_ERROR(cat(std::vector<Value>{}), ArgumentError, "cat: expected at least one tensor");
  EXPECT_ERROR(cat(input_list({iota({1, 2})}), 1), ArgumentError, "along dim 0 only");
  EXPECT_ERROR(stack(input_list({iota({1}), iota({2})})), ShapeError, "range from [1] to [2]");
  EXPECT_ERROR(zeros(graph, {2, -1}), ShapeError, "zeros: shape must not be negative, got [2, -1]");
  EXPECT_ERROR(arange(graph, 0, 5, 0), ShapeError, "arange: step must not be 0");
  EXPECT_ERROR(arange(graph, kInf), ShapeError, "arange: the range must be finite");
  EXPECT_ERROR(tensor(graph, {1, 2, 3}, Sizes{2, 2}), ShapeError, "does not hold 3 values");
  EXPECT_ERROR(tensor(graph, std::vector<Value>(1025)), ArgumentError, "at most 1024 values");
}

TEST_P(Joins, CatPromotesAndSkipsEmptyParts) {
  const Value a = input(longs({2, 1}, {7, 8}));
  const Value none = input(iota({2, 0}));
  const Value b = input(iota({2, 2}));
  EXPECT_TRUE(same(run(cat({a, none, b}, -1)), floats({2, 3}, {7, 0, 1, 8, 2, 3})));
}

TEST_P(Joins, CatTakesManyParts) {
  const Value x = input(iota({2}));
  std::vector<Value> parts;
  for (int i = 0; i < 19; ++i) parts.push_back(x + 2 * i);
  EXPECT_TRUE(same(run(cat(parts)), iota({38})));
}

TEST_P(Joins, StackInterleavesOnTheLastAxis) {
  const Value x = input(iota({3}));
  EXPECT_TRUE(holds(run(stack({x, x + 10}, 1)), {3, 2}, {0, 10, 1, 11, 2, 12}));
}

TEST_P(Joins, CatOfAListArgumentTakesAnyLength) {
  const Value joined = cat(input_list({iota({2, 2})}));
  EXPECT_TRUE(explain({joined}).checks.empty());
  const ir::Program program = graph.program({joined});
  const Array none = iota({0, 1});
  const Array pair = floats({2, 1}, {5, 6});
  EXPECT_TRUE(holds(run(program, arguments)[0], {2, 2}, {0, 1, 2, 3}));
  EXPECT_TRUE(holds(run(program, {std::vector{none, none}})[0], {0, 1}, {}));
  EXPECT_TRUE(
      holds(run(program, {std::vector{none, pair, none, none, iota({3, 1}), pair, none}})[0],
            {7, 1}, {5, 6, 0, 1, 2, 5, 6}));
}

TEST_P(Joins, StackOfAListArgumentReadsEachItemsLayout) {
  const Array item = iota({2, 2});
  const Value stacked = stack(input_list({item, relaid(item, Layout::ColumnMajor)}), 2);
  EXPECT_TRUE(explain({stacked}).checks.empty());
  EXPECT_TRUE(holds(run(stacked), {2, 2, 2}, {0, 0, 1, 1, 2, 2, 3, 3}));
}

TEST_P(Creation, RangesRunEitherWay) {
  const auto out =
      run_all({arange(graph, 5, -2, -3), arange(graph, 0, 1, 0.4), arange(graph, 3, 1)});
  EXPECT_TRUE(same(out[0], longs({3}, {5, 2, -1})));
  EXPECT_TRUE(same(out[1], floats({3}, {0, 0.4, 0.8})));
  EXPECT_TRUE(same(out[2], longs({0}, {})));
}

TEST_P(Creation, LinspaceReachesBothEndsExactly) {
  const ir::Program program = graph.program({linspace(graph, 0.1, 0.7, integer(7))});
  const std::vector<double> points = values_of(run(program, arguments)[0]);
  EXPECT_EQ(points.front(), 0.1F);
  EXPECT_NEAR(points[2], 0.3, 1e-7);
  EXPECT_EQ(points.back(), 0.7F);
  EXPECT_TRUE(holds(run(program, {int64_t{1}})[0], {1}, {0.1}));
}

TEST_P(Creation, TablesHoldNumbersSizesAndScalars) {
  const Value x = input(iota({4}));
  const Value table = tensor(graph, {1, 0.5, x.size(0), sum(x), -1, true}, Sizes{2, 3});
  EXPECT_TRUE(same(run(table + full_like(table, 10)), floats({2, 3}, {11, 10.5, 14, 16, 9, 11})));
}

}  // namespace
}  // namespace detfuse::test
