// Backward passes as pipelines of their own, and what has no gradient.

#include <gmock/gmock.h>

#include "tests/cpp/ir/autodiff/differences.h"

namespace detfuse::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Positions = std::vector<size_t>;

DETFUSE_GRADIENT_SUITE(BackwardPass);
using Gradients = Fixture;

TEST_P(BackwardPass, TakesOnlyWhatAGradientLinks) {
  const Value x = input(floats({2}, {1, 2}));
  const Value shift = input(floats({2}, {5, 5}));
  const Value unused = input(floats({1}, {0}));
  const Pipeline forward = graph.compile({x > 0, x * x + shift, detach(unused)});
  const Backward backward = forward.backward(Positions{0, 1, 2}, Positions{2, 1, 0});
  EXPECT_THAT(backward.outputs, ElementsAre(1));
  EXPECT_THAT(backward.parameters, ElementsAre(1, 0));
  EXPECT_THAT(backward.reads, ElementsAre(true, false, false));

  arguments.emplace_back(floats({2}, {10, 100}));
  const std::vector<Array> gradients = run(backward.pipeline.program(), arguments);
  EXPECT_TRUE(holds(gradients[0], {2}, {10, 100}));
  EXPECT_TRUE(holds(gradients[1], {2}, {20, 400}));
}

TEST_P(BackwardPass, DoesNotCheckAgainAndStillReadsNothingOutOfRange) {
  const Value x = input(iota({3}));
  const Pipeline forward = graph.compile({sin(index_select(x, 0, input(longs({2}, {0, 0}))))});
  EXPECT_EQ(forward.explain(on_device(arguments)).checks.size(), 1);
  const Pipeline backward = forward.backward(Positions{0}, Positions{0}).pipeline;
  const std::vector<Argument> bad =
      on_device({iota({3}), longs({2}, {0, 1 << 30}), filled({2}, 1)});
  EXPECT_THAT(backward.explain(bad).checks, IsEmpty());
  EXPECT_TRUE(holds(backward(bad)[0].to(Device::cpu()), {3}, {1, 0, 0}));
}

TEST_P(BackwardPass, TakesASizeThatComesFromDataFromTheGradient) {
  const Value x = input(floats({4}, {3, -1, 4, -5}));
  const Pipeline forward = graph.compile({square(x(x > 0))});
  const Pipeline backward = forward.backward(Positions{0}, Positions{0}).pipeline;
  arguments.emplace_back(floats({2}, {1, 10}));
  EXPECT_THAT(backward.explain(on_device(arguments)).lengths, IsEmpty());
  EXPECT_TRUE(holds(run(backward.program(), arguments)[0], {4}, {6, 0, 80, 0}));
}

TEST_P(BackwardPass, HasOneItself) {
  const Value x = input(floats({2}, {2, 3}));
  const Pipeline first = graph.compile({x * x * x}).backward(Positions{0}, Positions{0}).pipeline;
  const Pipeline second = first.backward(Positions{0}, Positions{0, 1}).pipeline;
  const std::vector<Array> results =
      run(second.program(), {arguments[0], filled({2}, 1), filled({2}, 1)});
  EXPECT_TRUE(holds(results[0], {2}, {12, 18}));
  EXPECT_TRUE(holds(results[1], {2}, {12, 27}));
}

TEST_F(Gradients, OfAnotherShapeAreRefused) {
  const Pipeline forward = graph.compile({input(iota({3})) * 2});
  const Pipeline backward = forward.backward(Positions{0}, Positions{0}).pipeline;
  EXPECT_ERROR(backward({iota({3}), iota({4})}), ShapeError, "must have 3 elements, got 4");
}

TEST_F(Gradients, AreRefusedForWhatIsNotAnArrayOfFloats) {
  const Value x = input(iota({3}, DType::Int64));
  const List list = input_list({iota({2})});
  const Pipeline forward = graph.compile({x * load(list, 0, {0})});
  EXPECT_ERROR(forward.backward(Positions{0}, Positions{0}), GradientError,
               "not an array of floats");
  EXPECT_ERROR(forward.backward(Positions{0}, Positions{1}), GradientError, "declare each item");
  EXPECT_ERROR(forward.backward(Positions{1}, Positions{}), ArgumentError, "there is no output 1");
  EXPECT_ERROR(forward.backward(Positions{0}, Positions{2}), ArgumentError, "no parameter 2");
}

TEST_F(Gradients, StopAtAFoldOnlyIfItIsInTheWay) {
  const Value x = input(floats({2}, {2, 3}));
  const Value scale = input(floats({}, {5}));
  const Value product = fold(graph, 0, 2, {1.0}, [&](const Value& i, const std::vector<Value>& s) {
    return std::vector{s[0] * x(i)};
  })[0];
  EXPECT_ERROR(grad({product * scale}, {x}), GradientError, "a fold has no gradient");
  EXPECT_TRUE(holds(run(grad({product * scale}, {scale})[0]), {}, {6}));
}

TEST_F(Gradients, OfASurrogateCostTheForwardPassNothing) {
  const Value x = input(floats({2}, {0.4, 1.7}));
  const Value y = with_gradient(round(x), x * 3);
  EXPECT_EQ(explain({y}).kernels.size(), 1);
  EXPECT_TRUE(holds(run(y), {2}, {0, 2}));
  EXPECT_TRUE(holds(run(grad({y}, {x})[0]), {2}, {3, 3}));
}

TEST_F(Gradients, OfHalfTypesAreSummedInFloat32) {
  const Value x = input(filled({1}, 1, DType::Float16));
  EXPECT_TRUE(holds(run(grad({expand(x, {5000})}, {x})[0]), {1}, {5000}));
}

TEST_F(Gradients, PassThroughALongChainAndADeepDiamond) {
  const Value x = input(filled({2}, 1, DType::Float64));
  Value y = x;
  for (int i = 0; i < 2000; ++i) y = -y;
  for (int i = 0; i < 40; ++i) y = y + y;
  EXPECT_TRUE(holds(run(grad({y}, {x})[0]), {2}, {0x1p40, 0x1p40}));
}

}  // namespace
}  // namespace detfuse::test
