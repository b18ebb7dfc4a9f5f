#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Graphs);
using GraphBuilding = Fixture;
using DLPack = Fixture;

TEST_P(Graphs, ReturnInputsAndRepeatedValuesAsNewArrays) {
  const Value x = input(floats({2}, {1, 2}));
  const Value y = x + 1;
  const auto out = run_all({x, y, y});
  EXPECT_TRUE(holds(out[0], {2}, {1, 2}));
  EXPECT_TRUE(holds(out[2], {2}, {2, 3}));
  EXPECT_NE(out[0].data(), std::get<Array>(arguments[0]).data());
  EXPECT_NE(out[1].data(), out[2].data());
}

TEST_P(Graphs, ReturnSizesAndLiteralsAsScalars) {
  const Value x = input(iota({3, 5}));
  const auto out = run_all({x.numel(), 0.1});
  EXPECT_TRUE(same(out[0], longs({}, {15})));
  EXPECT_TRUE(same(out[1], array_of(DType::Float64, {}, {0.1})));
}

TEST_P(Graphs, TakeScalarArgumentsAtEachCall) {
  const Value gain = real(2);
  const Value count = integer(3);
  const ir::Program program = graph.program({arange(graph, count) * gain});
  EXPECT_TRUE(holds(run(program, arguments)[0], {3}, {0, 2, 4}));
  EXPECT_TRUE(holds(run(program, {-0.5, int64_t{2}})[0], {2}, {0, -0.5}));
}

TEST_P(Graphs, DeclaredSizesAreTestedAtEachCall) {
  const Value boxes = graph.input("boxes", DType::Float32, {kAny, 4});
  const ir::Program program = graph.program({boxes(Slice{}, 2) - boxes(Slice{}, 0)});
  EXPECT_TRUE(holds(run(program, {iota({2, 4})})[0], {2}, {2, 2}));
  EXPECT_ERROR(run(program, {iota({12, 5})}), ShapeError, "boxes must be [any, 4], got [12, 5]");
}

TEST_F(GraphBuilding, DeclaredListSizesHoldForEveryItem) {
  const List boxes = graph.input_list("boxes", DType::Float32, {kAny, 4});
  EXPECT_ERROR(run(graph.program({cat(boxes)}), {std::vector{iota({2, 4}), iota({1, 3})}}),
               ShapeError, "each item of boxes must be [any, 4], got sizes from [1, 3] to [2, 4]");
}

TEST_F(GraphBuilding, UsersRequirementsCarryTheirMessage) {
  const Value x = graph.input("x", DType::Float32, {kAny});
  graph.require(x.size(0) % 2 == 0, "x must hold pairs");
  const ir::Program program = graph.program({x});
  EXPECT_TRUE(holds(run(program, {iota({2})})[0], {2}, {0, 1}));
  EXPECT_ERROR(run(program, {iota({3})}), ShapeError, "test: x must hold pairs");
}

TEST_F(GraphBuilding, ExampleSizesStayFree) {
  const Value x = input(iota({1, 4}));
  EXPECT_FALSE(x.size(0).constant_integer());
  EXPECT_TRUE(holds(run(graph.program({x * 2}), {iota({2, 1})})[0], {2, 1}, {0, 2}));
}

TEST_F(GraphBuilding, ARequirementMakesASizeConstant) {
  const Value boxes = input(iota({3, 4}));
  const Value columns = boxes.size(1);
  box_iou(boxes, boxes);
  EXPECT_EQ(columns.constant_integer(), 4);
  EXPECT_EQ((columns * 2).constant_integer(), 8);
  EXPECT_FALSE(boxes.size(0).constant_integer());
}

TEST_F(GraphBuilding, AGuardHoldsOfEveryCall) {
  const Value x = input(iota({3}));
  EXPECT_TRUE(guard(x.size(0) > 2));
  EXPECT_FALSE(guard(x.size(0) == 5));
  const Pipeline pipeline = graph.compile({x});
  const auto accepts = [&](int64_t size) { return pipeline.accepts({{iota({size})}}); };
  EXPECT_TRUE(accepts(4));
  EXPECT_FALSE(accepts(2));
  EXPECT_FALSE(accepts(5));
}

TEST_F(GraphBuilding, SpecializingFixesAValue) {
  const Value count = integer(7);
  const Value zero = real(0.0);
  EXPECT_EQ(specialize(count), 7);
  EXPECT_EQ(specialize_real(zero), 0.0);
  EXPECT_EQ(count.constant_integer(), 7);
  EXPECT_EQ(zero.constant_real(), 0.0);
  const ir::Program program = graph.program({count});
  EXPECT_ERROR(run(program, {int64_t{8}, 0.0}), ShapeError, "built for the value = 7, got 8");
  EXPECT_ERROR(run(program, {int64_t{7}, -0.0}), ShapeError, "built for the value = 0, got -0");
}

TEST_F(GraphBuilding, DataCannotDecideABranch) {
  const Value x = input(iota({3}));
  EXPECT_ERROR(guard(sum(x) > 0), ArgumentError, "guard: the condition must be a number");
  EXPECT_ERROR(zeros(graph, {argmax(x)}), ArgumentError, "got a tensor's data");
}

TEST_F(GraphBuilding, AGuardNeedsAnExample) {
  const Value x = graph.input("x", DType::Float32, {kAny});
  EXPECT_ERROR(guard(x.size(0) > 2), ArgumentError, "has no example");
  EXPECT_TRUE(guard(x.size(0) >= 0));
}

TEST_F(GraphBuilding, AFailedOpLeavesTheGraphUsable) {
  const Value x = input(iota({3}));
  const Value y = input(iota({4}));
  EXPECT_ERROR(x + y, ShapeError, "add: shapes [3] and [4] do not broadcast");
  EXPECT_TRUE(holds(run(x + sum(y)), {3}, {6, 7, 8}));
}

TEST_F(GraphBuilding, GraphsDoNotMix) {
  const Value x = input(iota({3}));
  Graph other;
  const Value y = other.input("y", DType::Float32, {3});
  EXPECT_ERROR(x + y, ArgumentError, "add: the operands belong to different graphs");
  EXPECT_ERROR(x * y.size(0), ArgumentError, "different graphs");
  EXPECT_ERROR(graph.compile({y}), ArgumentError, "different graphs");
}

TEST_F(GraphBuilding, AValueKeepsItsGraphAlive) {
  const Value y = Graph().input("x", DType::Float32, {kAny}) + 1;
  EXPECT_TRUE(holds(run(y.graph().program({y}), {iota({2})})[0], {2}, {1, 2}));
}

TEST_F(GraphBuilding, LiteralsComputeAsPythonsNumbersDo) {
  EXPECT_EQ((Value(7) / 2).constant_real(), 3.5);
  EXPECT_EQ(floor_divide(-7, 2).constant_integer(), -4);
  EXPECT_EQ((Value(true) + true).constant_integer(), 2);
  EXPECT_EQ(pow(Value(3), 39).constant_integer(), 4052555153018976267);
  EXPECT_EQ(to_integer(-2.7).constant_integer(), -2);
  EXPECT_EQ(exp(to(0, DType::Float32)).constant_real(), 1.0);
  EXPECT_TRUE((Value(1) + 0.5).is_literal());
  EXPECT_ERROR(sum(3), ArgumentError, "sum: expected a tensor, got a plain number");
}

TEST_F(GraphBuilding, BadDeclarationsAreRefused) {
  EXPECT_ERROR(graph.input("x", DType::Float32, {-2}), ShapeError, "got -2");
  EXPECT_ERROR(graph.input("x", DType::Float32, Sizes(13, 1)), ShapeError, "at most 12");
  EXPECT_ERROR(input_list({}), ArgumentError, "must hold at least one array");
  EXPECT_ERROR(input_list({iota({2}), longs({1}, {0})}), DTypeError, "got float32 and int64");
  EXPECT_ERROR(input_list({iota({2}), iota({2, 2})}), ShapeError, "one rank, got 1 and 2");
}

TEST_F(DLPack, EveryTypeAndLayoutSurvivesARoundTrip) {
  for (const DType type : kDTypes) {
    const Array array = relaid(iota({2, 3}, type), Layout::Reversed);
    const Array view = from_dlpack(to_dlpack(array));
    EXPECT_EQ(view.data(), array.data());
    EXPECT_TRUE(same(view, array));
  }
}

TEST_F(DLPack, NullStridesAreRowMajorAndTheOffsetCountsBytes) {
  const Array array = iota({3, 2});
  DLTensor tensor = to_dlpack(array);
  Sizes shape{2, 2};
  tensor.shape = shape.data();
  tensor.strides = nullptr;
  tensor.byte_offset = 8;
  EXPECT_TRUE(holds(from_dlpack(tensor), {2, 2}, {2, 3, 4, 5}));
}

TEST_F(DLPack, UnknownTypesAndDevicesAreRefused) {
  const Array array = iota({2});
  DLTensor tensor = to_dlpack(array);
  tensor.dtype = {kDLUInt, 32, 1};
  EXPECT_ERROR(from_dlpack(tensor), DTypeError, "uint32 is not supported");
  tensor = to_dlpack(array);
  tensor.device.device_type = kDLMetal;
  EXPECT_ERROR(from_dlpack(tensor), ArgumentError, "must be on the CPU or on CUDA");
}

}  // namespace
}  // namespace detfuse::test
