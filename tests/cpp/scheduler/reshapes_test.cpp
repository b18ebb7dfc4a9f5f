#include <gmock/gmock.h>

#include "scheduler/kernel/printer.h"
#include "scheduler/short_axes.h"
#include "tests/cpp/scheduler/scheduling.h"

namespace detfuse::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;
using testing::UnorderedElementsAre;

/// What becomes of the divisions that reshapes and reductions over several axes bring.
class Divisions : public Scheduling {
 protected:
  /// The innermost statements of the first kernel that a call runs, or of the last.
  std::string body_of(const Value& y, bool last = true) {
    const scheduler::ScheduledProgram scheduled = schedule({y}, cpu);
    const std::string text = to_string(last ? scheduled.kernels.back() : scheduled.kernels.front());
    const size_t lanes = text.rfind("lanes: 8");
    return text.substr(lanes == std::string::npos ? text.find("for each block") : lanes);
  }

  std::vector<std::pair<int, int64_t>> likely_sizes(const Value& y) {
    std::vector<std::pair<int, int64_t>> found;
    for (const scheduler::LikelySize& likely :
         scheduler::find_likely_sizes(ir::specialise(graph.program({y}))))
      found.emplace_back(likely.axis, likely.size);
    return found;
  }
};

TEST_F(Divisions, AReshapeOfContiguousMemoryLeavesNone) {
  const Value x = input(random({2, 6, 4, 5}));
  const Value other = input(random({2, 6, 3, 3}));
  const std::string body = body_of(reshape(other, {x.size(0), 6, -1}) * 2);
  EXPECT_THAT(body, Not(HasSubstr(" % ")));
  EXPECT_THAT(body, Not(HasSubstr(" if ((")));
}

TEST_F(Divisions, ASumOfEverythingLeavesNone) {
  const std::string body = body_of(sum(input(random({2, 3, 4}))), false);
  EXPECT_THAT(body, Not(HasSubstr(" / ")));
  EXPECT_THAT(body, Not(HasSubstr(" if ")));
}

TEST_F(Divisions, ARowThatIsBroadcastBehindAReshapeGetsAnAxisOfItsOwn) {
  const Value x = input(random({3, 32}));
  const Value scale = input(random({6, 1}));
  const Value y = reshape(reshape(expand(x, {-1, 32}), {-1, 16}) * scale, {-1, 32});
  EXPECT_THAT(body_of(y), Not(HasSubstr(" / ")));
  run(y);
}

TEST_F(Divisions, InterleavedValuesAreEachComputedOnce) {
  const Value x = input(random({3, 5, 9}));
  const Value y = flatten(stack({sin(x), cos(x)}, 2), 1, 2);
  EXPECT_THAT(body_of(y), Not(HasSubstr("select")));
  run(y);
}

TEST_F(Divisions, WhatIsCostlyAndBroadcastBehindAReshapeIsStored) {
  const Value rows = reshape(input(random({3, 32})), {-1, 16});
  const Value y = flatten(rows - logsumexp(rows, {1}, true));
  EXPECT_THAT(explain({y}).kernels.front().reason, HasSubstr("used more than once"));
  run(y);
}

TEST_F(Divisions, WhatIsCostlyAndThenInterleavedIsStored) {
  const Value x = input(random({9, 4, 20}));
  const auto interleaved = [](const Value& planes) { return flatten(permute(planes, {1, 0})); };
  const Value y = interleaved(logsumexp(x, {0}));
  EXPECT_THAT(explain({y}).kernels.end()[-2].reason, HasSubstr("take turns"));
  EXPECT_THAT(explain({interleaved(select(x, 0, 0) * 2)}).kernels, SizeIs(1));
  run(y);
}

TEST_F(Divisions, TheFirstFewColumnsAreNoRowToShareOut) {
  const Value y = sum(slice(input(random({50, 20})), 1, {{}, 3}), {1});
  EXPECT_THAT(explain({y}).kernels[0].schedule, HasSubstr("elementwise"));
  run(y);
}

TEST_F(Divisions, AReshapeTellsWhichSizesItWasWrittenFor) {
  using Likely = std::pair<int, int64_t>;
  const auto likely_for = [&](const std::function<Shape(const Value&)>& shape) {
    reset();
    const Value x = input(random({2, 8, 4, 16}));
    return likely_sizes(reshape(x, shape(x)));
  };
  EXPECT_THAT(likely_for([](const Value&) { return Shape{-1, 16}; }), ElementsAre(Likely(3, 16)));
  EXPECT_THAT(likely_for([](const Value& x) {
                return Shape{x.size(0), 2, 4, -1};
              }),
              UnorderedElementsAre(Likely(1, 2), Likely(1, 8)));
  // Neither the first axis nor one that is cut into pieces is taken for a constant.
  EXPECT_THAT(likely_for([](const Value&) { return Shape{2, -1}; }), IsEmpty());
  EXPECT_THAT(likely_for([](const Value& x) {
                return Shape{-1, floor_divide(x.size(3), 2), 2};
              }),
              IsEmpty());
}

TEST_F(Divisions, FieldsTellHowLongARecordIs) {
  using Likely = std::pair<int, int64_t>;
  const Value x = input(random({5, 4}));
  EXPECT_THAT(likely_sizes(select(x, 1, 0) * select(x, 1, 1)), ElementsAre(Likely(1, 2)));
  EXPECT_THAT(likely_sizes(select(x, 1, 0) * select(x, 1, 3)), SizeIs(5));
  EXPECT_THAT(likely_sizes(select(x, 1, 3) * sum(x, {1})),
              ElementsAre(Likely(1, 4), Likely(1, 5), Likely(1, 6), Likely(1, 7), Likely(1, 8)));
  EXPECT_THAT(likely_sizes(select(x, 1, 1) * sum(x, {1})), IsEmpty());
  EXPECT_THAT(likely_sizes(slice(x, 1, {2}) - slice(x, 1, {{}, 2})), ElementsAre(Likely(1, 4)));
}

TEST_F(Divisions, RowsThatAreComparedInPairsMayHaveFewCoordinates) {
  using Likely = std::pair<int, int64_t>;
  const Value a = input(random({5, 3}));
  const Value b = input(random({7, 3}));
  EXPECT_THAT(likely_sizes(sum(a * a, {1})), IsEmpty());
  EXPECT_THAT(likely_sizes(sum(abs(unsqueeze(a, 1) - b), {2})),
              ElementsAre(Likely(1, 2), Likely(1, 3), Likely(1, 4)));
}

TEST_F(Divisions, AProjectionTellsTheSizeOfItsMatrices) {
  using Likely = std::pair<int, int64_t>;
  const Value points = input(random({9, 3}));
  const Value matrices = input(random({2, 4, 4}));
  const Value seen = sum(unsqueeze(matrices, 2) * pad(points, {0, 1}), {3});
  EXPECT_THAT(likely_sizes(seen), ElementsAre(Likely(1, 2), Likely(1, 3), Likely(1, 4)));
  EXPECT_THAT(likely_sizes(select(matrices, 1, 3)), SizeIs(5));
  // Where all of an axis is read, it may be a count.
  EXPECT_THAT(likely_sizes(select(matrices, 1, 3) * sum(matrices, {1})), IsEmpty());
}

TEST_F(Divisions, InterleavedValuesOfEachFieldGatherNothing) {
  const Value angles = unsqueeze(input(random({3, 5})), 2) * arange(graph, 32);
  const Value y = flatten(stack({sin(angles), cos(angles)}, 3), 1);
  EXPECT_THAT(body_of(y), Not(HasSubstr(" % ")));
  run(y);
}

TEST_F(Divisions, AllSizesButTheLikelyOneShareTheirKernels) {
  const Value x = input(iota({3, 6}));
  const Pipeline pipeline = graph.compile({reshape(x * slice(x, 1, {{}, 1}), {-1, 6})});
  const auto source_for = [&](Sizes shape) {
    return pipeline.explain(std::vector<Argument>{iota(std::move(shape))}).kernels[0].source;
  };
  EXPECT_EQ(source_for({3, 6}), source_for({7, 6}));
  EXPECT_EQ(source_for({3, 12}), source_for({6, 5}));
  EXPECT_NE(source_for({3, 6}), source_for({3, 12}));
}

DETFUSE_DEVICE_SUITE(Reshapes);

TEST_P(Reshapes, JoinedLevelsAreReadWhereTheyLie) {
  const Value fine = input(random({2, 6, 9, 10}));
  const Value coarse = input(random({2, 6, 3, 5}));
  const Shape rows{fine.size(0), 6, -1};
  const Value y = sum(softmax(cat({reshape(fine, rows), reshape(coarse, rows)}, 2), 1) * 2, {1});
  EXPECT_EQ(explain({y}).scratch_bytes, 0);
  run(y);
  arguments[1] = random({2, 6, 0, 5});
  run(y);
}

TEST_P(Reshapes, EachLevelOfAHeadIsTransposedOnItsOwn) {
  const auto rows_of = [](const Value& level) {
    const Value apart = reshape(level, {level.size(0), -1, 5, level.size(2), level.size(3)});
    return reshape(permute(apart, {0, 3, 4, 1, 2}), {level.size(0), -1, 5});
  };
  const Value fine = input(random({2, 15, 9, 10}));
  const Value coarse = input(random({2, 15, 3, 8}));
  const Value y = cat({rows_of(fine), rows_of(coarse)}, 1) * 2;
  EXPECT_THAT(explain({y}).kernels,
              testing::Each(testing::Field(&Plan::Kernel::schedule, HasSubstr("transposed"))));
  run(y);
  arguments[0] = random({2, 15, 0, 10});
  run(y);
}

TEST_P(Reshapes, ASumOverSeveralAxesIsRightWhereverItsLanesMeetTheEndOfARow) {
  const Value x = input(random({3, 5, 37}));
  const Value along = input(random({37}));
  const Value across = input(random({3, 1, 1}));
  const std::vector<Value> sums{sum(x * along * across), sum(x * across)};
  for (const int64_t width : {37, 32, 3, 0}) {
    arguments[0] = random({3, 5, width});
    arguments[1] = random({width});
    run_all(sums);
  }
}

TEST_F(Divisions, LanesWithinARowOfASumGatherNothing) {
  const Value x = input(random({3, 50}));
  const std::string source = explain({sum(x * input(random({3, 1})))}).kernels[0].source;
  // Only lanes that lie in two rows gather their weights, and the others load one.
  EXPECT_THAT(source, HasSubstr("load float"));
}

TEST_F(Divisions, ALoneSumOfCostlyTermsIsSplitSooner) {
  const Value x = input(random({9000}));
  EXPECT_THAT(explain({sum(x)}).kernels, SizeIs(1));
  EXPECT_THAT(explain({sum(exp(sin(x)) * log(abs(x)))}).kernels, SizeIs(2));
  run(sum(exp(sin(x)) * log(abs(x))));
}

using Segments = Scheduling;

TEST_F(Segments, EachSourceOfACanvasGetsALoop) {
  const Value tile = input(random({5, 90}, 0, 255, DType::UInt8));
  const Value other = input(random({4, 70}, 0, 255, DType::UInt8));
  Value canvas = input(random({9, 200}, 0, 255, DType::UInt8));
  canvas = index_put(canvas, {Slice{1, tile.size(0) + 1}, Slice{3, tile.size(1) + 3}}, tile);
  canvas = index_put(canvas, {Slice{4, other.size(0) + 4}, Slice{60, other.size(1) + 60}}, other);
  ASSERT_THAT(explain({canvas}).kernels, SizeIs(1));
  EXPECT_THAT(explain({canvas}).kernels[0].schedule, HasSubstr("each source"));
  // The seams come in every order, and some coincide.
  for (const int64_t width : {0, 1, 57, 90, 127, 197}) {
    arguments[0] = random({5, width}, 0, 255, DType::UInt8);
    run(canvas);
  }
}

TEST_F(Segments, ASourceThatIsTheSameAlongItsSegmentKeepsItsMask) {
  const Value column = input(random({3, 1}));
  const Value rest = input(random({3, 40}));
  const Value width = integer(2);
  const Value y = cat({expand(column, {-1, width}), rest, rest * 2}, 1);
  EXPECT_THAT(explain({y}).kernels[0].schedule, HasSubstr("each source"));
  run(y);
  arguments[1] = random({3, 0});
  run(y);
}

TEST_F(Segments, SourcesThatAreJoinedAlongAnOuterAxisGetALoopEach) {
  const Value x = input(random({2, 6, 41}));
  const Value even = slice(x, 2, {0, -1, 2});
  const Value pooled =
      max_pool(even, 2, {.kernel_size = {5, 1}, .stride = {1}, .padding = {2, 0}}).values;
  const Value y = cat({even, slice(x, 2, {1, {}, 2}), pooled});
  EXPECT_THAT(explain({y}).kernels.back().schedule, HasSubstr("each source"));
  run(y);
}

TEST_F(Segments, AStencilHasNone) {
  const Value x = pad(input(random({3, 40})), {1, 1});
  const Value y = slice(x, 1, {2}) - slice(x, 1, {{}, -2});
  EXPECT_THAT(explain({y}).kernels.back().schedule, Not(HasSubstr("each source")));
}

TEST_F(Segments, LanesRunAcrossRecordsOfAFewFields) {
  const Value boxes = expand(input(random({37, 4})), {-1, 4});
  const Value scores = unsqueeze(input(random({37})), 1);
  const Value y = cat({boxes, scores, scores * 2}, 1);
  EXPECT_THAT(to_string(schedule({y}, cpu).kernels.back()), Not(HasSubstr("select")));
  run(y);
}

}  // namespace
}  // namespace detfuse::test
