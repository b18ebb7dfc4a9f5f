#include "ir/core/program.h"
#include "tests/cpp/csrc/ops/tensor/twin.h"

namespace detfuse::test {
namespace {

DETFUSE_TWIN_SUITE(Gathers);
DETFUSE_TWIN_SUITE(IndexSelects);
DETFUSE_TWIN_SUITE(FusedScatters);
DETFUSE_TWIN_SUITE(FusedBadIndices);

// A check is a kernel of its own, so tests that are not about checks clamp good indices.
constexpr std::string_view kClamp = "clamp";

TEST_P(Gathers, ReadAlongEachAxisOfEachRank) {
  std::vector<Twin> results;
  for_each_axis([&](const Twin& x, int64_t axis) {
    results.push_back(gathered(x, axis, indices(with(x.shape, axis, 6), 0, x.shape[axis]), kClamp));
  });
  expect_packed(results);
}

TEST_P(Gathers, TakeAnIndexOfAnySizeUpToTheInputsOnOtherAxes) {
  for (const Sizes& shape : {Sizes{4, 9, 35}, {3, 2, 33}, {1, 1, 1}, {4, 0, 35}, {0, 3, 2}}) {
    reset();
    const Twin x = numbers({4, 5, 35});
    expect({gathered(x, 1, indices(shape, 0, 5, DType::Int32))});
  }
}

TEST_P(Gathers, BroadcastEitherSideInTakeAlongDim) {
  const Twin x = numbers({3, 6});
  const Twin shared = indices({1, 4}, -6, 6);
  expect_packed({taken(x, 1, shared), taken(sliced(x, 0, 0, 1), 1, expanded(shared, {5, 4}))});
}

TEST_P(Gathers, ComputeTheirInputAndIndexInPlace) {
  const Twin x = numbers({5, 12}) * numbers({12}) + 1;
  const Twin y = gathered(x, 1, indices({5, 7}, 0, 5) * 2 + 3, kClamp) + numbers({5, 1});
  EXPECT_EQ(explain({y.value}).kernels.size(), 1);
  expect({y});
}

TEST_P(Gathers, FuseWithAPadOnEitherSide) {
  const Twin x = padded(numbers({4, 9}), 1, 2, 3, "constant", -1);
  const Twin y = padded(gathered(x, 1, indices({4, 21}, 0, 14), kClamp), 1, 1, 2, "constant", -2);
  EXPECT_EQ(explain({y.value}).kernels.size(), 1);
  expect({y});
}

TEST_P(Gathers, TakeAnIndexThatIsPaddedSlicedOrJoined) {
  const Twin x = numbers({3, 8});
  const Twin index = indices({3, 6}, 0, 8);
  expect_packed({gathered(x, 1, padded(index, 1, 2, 1, "constant", 7), kClamp),
                 gathered(x, 1, sliced(index, 1, 1, 6, 2), kClamp),
                 gathered(x, 1, joined({index, flipped(index, 0)}, 1), kClamp)});
}

TEST_P(Gathers, ReadThroughViewsAndJoins) {
  const Twin x = numbers({6, 4});
  const Twin index = indices({4, 5}, 0, 6);
  expect_packed({gathered(transposed(x, 0, 1), 1, index, kClamp),
                 gathered(reshaped(x, {4, 6}), 1, index, kClamp),
                 gathered(joined({sliced(x, 0, 1, 5), numbers({4, 2})}, 1), 1, index, kClamp),
                 reshaped(gathered(reshaped(x, {4, 6}), 1, index, kClamp), {2, 10})});
}

TEST_P(Gathers, FollowIndicesThatWereGathered) {
  const Twin next = indices({40}, 0, 40);
  const Twin twice = gathered(next, 0, next, kClamp);
  expect({gathered(numbers({40}), 0, gathered(twice, 0, twice, kClamp), kClamp)});
}

TEST_P(Gathers, AreReducedAlongOrAcrossTheirAxis) {
  const Twin y = gathered(numbers({6, 11}), 1, indices({6, 130}, 0, 11), kClamp);
  expect({summed(y, 1), summed(y, 0)});
}

TEST_P(Gathers, PickEachRowsLabelAfterANormalisation) {
  const Twin x = numbers({7, 90});
  expect({summed(gathered(x + summed(x, 1), 1, indices({7, 1}, 0, 90), kClamp), 0)});
}

TEST_P(Gathers, AtAnArgmaxNeedNoCheck) {
  const Twin x = numbers({5, 33});
  const Twin y = gathered(x * 2, 1, best_index(x, 1));
  EXPECT_TRUE(explain({y.value}).checks.empty());
  expect({y});
}

TEST_P(IndexSelects, ReadAlongEachAxisOfEachRank) {
  const Twin index = indices({5}, 0, 3, DType::Int32);
  std::vector<Twin> results;
  for_each_axis(
      [&](const Twin& x, int64_t axis) { results.push_back(selected(x, axis, index, kClamp)); });
  expect_packed(results);
}

TEST_P(IndexSelects, CopyRowsOfEveryWidthAndAnyNumber) {
  for (const int64_t width : {0, 1, 2, 3, 4, 7, 8, 15, 16, 17, 64, 130}) {
    for (const int64_t rows : {0, 1, 9}) {
      reset();
      const Twin x = numbers({6, width}, DType::Float16);
      expect({selected(x, 0, indices({rows}, 0, 6))});
    }
  }
}

TEST_P(IndexSelects, ReadRowsThatStartOffAVector) {
  const Twin table = twin(relaid(random({9, 32}), Layout::OffsetByOne));
  const Twin index = indices({6}, 0, 9);
  expect({selected(table, 0, index, kClamp), selected(sliced(table, 1, 3, 19), 0, index, kClamp)});
}

TEST_P(IndexSelects, ChainAlongTwoAxesOrOne) {
  const Twin x = numbers({5, 5});
  const Twin first = indices({7}, 0, 5);
  const Twin rows = selected(x, 0, first, kClamp);
  expect_packed({selected(rows, 1, first, kClamp), selected(rows, 0, indices({3}, 0, 7), kClamp)});
}

TEST_P(IndexSelects, OfOneRowOrOfABroadcastStretch) {
  const Twin x = numbers({4, 6});
  const Twin one = indices({1}, 0, 4);
  expect_packed({selected(x, 0, one, kClamp) * x,
                 selected(expanded(numbers({6}), {4, 6}), 0, indices({4}, 0, 4), kClamp) + x});
}

TEST_P(IndexSelects, SumBagsOfEmbeddings) {
  const Twin rows = selected(numbers({20, 24}), 0, reshaped(indices({3, 5}, 0, 20), {15}), kClamp);
  expect({summed(reshaped(rows, {3, 5, 24}) * numbers({3, 5, 1}), 1)});
}

TEST_P(IndexSelects, ReadTheResultOfAReduction) {
  const Twin totals = summed(numbers({8, 40}), 1);
  expect({selected(totals, 0, indices({30}, 0, 8), kClamp)});
}

TEST_P(FusedScatters, WriteAlongEachAxis) {
  const Twin x = numbers({3, 4, 5});
  const Twin index = indices({3, 3, 3}, 0, 3);
  const Twin source = numbers({3, 4, 3});
  expect_packed({scattered(x, 0, index, source, "write", kClamp),
                 scattered(x, 1, index, source, "write", kClamp),
                 scattered(x, 2, index, source, "write", kClamp)});
}

TEST_P(FusedScatters, CombineIntegersInEachWay) {
  const Twin x = numbers({4, 6}, DType::Int32);
  const Twin index = indices({9, 6}, 0, 3);
  const Twin source = numbers({9, 6}, DType::Int32);
  expect_packed({scattered(x, 0, index, source, "sum", kClamp),
                 scattered(x, 0, index, source, "amax", kClamp),
                 scattered(x, 0, index, source, "amin", kClamp)});
}

TEST_P(FusedScatters, AddAnyNumberOfFloatsToAnyNumberOfCells) {
  for (const auto& [cells, items] : {std::array{5, 300}, {1, 7}, {300, 1}, {4, 0}, {0, 0}}) {
    reset();
    const Twin x = numbers({cells});
    const Twin index = indices({items}, 0, cells);
    expect({scattered(x, 0, index, numbers({items}), "sum", "drop")});
  }
}

TEST_P(FusedScatters, TakeViewsAndFeedThem) {
  const Twin x = padded(numbers({6}), 0, 1, 2);
  const Twin index = sliced(indices({14}, 0, 9), 0, 1, 14, 2);
  const Twin y = scattered(x, 0, index, reshaped(numbers({2, 4}) * 2, {8}), "write", "drop");
  expect_packed({flipped(y, 0), summed(reshaped(y, {3, 3}), 0), gathered(y, 0, index, kClamp), x});
}

TEST_P(FusedScatters, SeeWhatAnEarlierOneWrote) {
  const Twin x = numbers({12});
  const Twin index = indices({12}, 0, 12);
  const Twin once = scattered(x, 0, index, x + 100, "write", "drop");
  expect({scattered(once, 0, index, flipped(once, 0), "write", "drop")});
}

TEST_P(FusedBadIndices, AreClampedOrFilledOnEachAxis) {
  const Twin x = numbers({3, 4, 5});
  const Twin index = indices({3, 4, 5}, -3, 8);
  const Twin rows = indices({9}, -3, 8);
  std::vector<Twin> results;
  for (int64_t axis = 0; axis < 3; ++axis) {
    results.push_back(gathered(x, axis, index, "fill"));
    results.push_back(selected(x, axis, rows, kClamp));
  }
  expect_packed(results);
}

TEST_P(FusedBadIndices, AreClampedOrDroppedInAScatter) {
  const Twin x = numbers({3, 5}, DType::Int32);
  const Twin index = indices({3, 12}, -4, 9);
  const Twin source = numbers({3, 12}, DType::Int32);
  expect_packed({scattered(x, 1, index, source, "sum", kClamp),
                 scattered(x, 1, index, source, "sum", "drop")});
}

TEST_P(FusedBadIndices, AreJudgedByThePaddedSize) {
  const Twin x = padded(numbers({4}), 0, 1, 2, "constant", 9);
  const Twin y = gathered(x, 0, twin(longs({3}, {6, 0, 4})));
  expect({y});
  arguments[1] = longs({3}, {6, 7, -1});
  EXPECT_ERROR(run(y.value), BoundsError, "index[1] is 7, but input has 7 elements");
}

TEST_P(FusedBadIndices, AreJudgedByTheSliceThoughMemoryGoesOn) {
  const Twin x = sliced(numbers({10}), 0, 2, 6);
  const Twin y = selected(x, 0, twin(longs({2}, {3, 0})));
  expect({y});
  for (const int64_t bad : {4, -1}) {
    arguments[1] = longs({2}, {3, bad});
    EXPECT_ERROR(run(y.value), BoundsError, "index[1] is " + std::to_string(bad));
  }
}

TEST_P(FusedBadIndices, DoNotSpillIntoTheNextRow) {
  const Twin x = numbers({3, 4});
  const Twin index = twin(longs({3, 1}, {0, 4, 0}));
  EXPECT_ERROR(run(gathered(x, 1, index).value), BoundsError, "index[1, 0] is 4");
  EXPECT_ERROR(run(scattered(x, 1, index, x).value), BoundsError, "index[1, 0] is 4");
}

TEST_P(FusedBadIndices, RaiseFromAPadsValueButNotFromWhatASliceLeftOut) {
  const Twin x = numbers({5});
  const Twin index = twin(longs({4}, {99, 1, 4, -99}));
  const Twin good = sliced(index, 0, 1, 3);
  expect({gathered(x, 0, good)});
  EXPECT_ERROR(run(gathered(x, 0, padded(good, 0, 0, 1, "constant", 5)).value), BoundsError,
               "index[2] is 5");
}

TEST_P(FusedBadIndices, RaiseThoughAPadCropsTheirResultAway) {
  const Twin x = numbers({5});
  const Twin y = gathered(x, 0, twin(longs({3}, {1, 2, 5})));
  EXPECT_ERROR(run(summed(padded(y, 0, 1, -1), 0).value), BoundsError, "index[2] is 5");
}

TEST_P(FusedBadIndices, AreFoundInEveryLaneAndInTheTail) {
  constexpr int64_t kCount = 67;
  const Twin x = numbers({5});
  const ir::Program program = graph.program({gathered(x, 0, indices({kCount}, 0, 5)).value});
  for (int64_t place = 0; place < kCount; ++place) {
    const Array index = longs({kCount}, with(Sizes(kCount), place, (int64_t{1} << 32) + 1));
    EXPECT_ERROR(run(program, {arguments[0], index}), BoundsError,
                 "index[" + std::to_string(place) + "] is 4294967297");
  }
}

}  // namespace
}  // namespace detfuse::test
