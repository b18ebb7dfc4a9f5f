#include "tests/cpp/csrc/ops/tensor/twin.h"

namespace detfuse::test {
namespace {

DETFUSE_TWIN_SUITE(Pads);
DETFUSE_TWIN_SUITE(Slices);
DETFUSE_TWIN_SUITE(Cats);

constexpr DType kTypes[] = {DType::Bool, DType::UInt8, DType::Float16, DType::Int64,
                            DType::Float64};

TEST_P(Pads, GrowEachAxisOfEachRank) {
  std::vector<Twin> results;
  for_each_axis([&](const Twin& x, int64_t axis) {
    results.push_back(padded(x, axis, 1, 2, "constant", -3));
  });
  expect_packed(results);
}

TEST_P(Pads, RepeatEachAxisInEachMode) {
  const Twin x = numbers({3, 4, 5});
  std::vector<Twin> results;
  for (const char* mode : {"reflect", "replicate", "circular"}) {
    for (int64_t axis = 0; axis < 3; ++axis)
      results.push_back(padded(x, axis, x.shape[axis] - 1, 1, mode));
  }
  expect_packed(results);
}

TEST_P(Pads, CropOneEndOrBothOrNeither) {
  const Twin x = numbers({7, 12});
  expect_packed({padded(x, 1, -5, 2), padded(x, 1, 2, -5), padded(x, 0, -2, -4),
                 padded(x, 1, -12, 3), padded(x, 0, 0, 0)});
}

TEST_P(Pads, StartAtEveryOffsetIntoAVector) {
  for (int64_t before = -4; before <= 17; ++before) {
    reset();
    const Twin x = numbers({2, 64});
    expect({padded(x, 1, argument(before), argument(16 - before), "constant", 5)});
  }
}

TEST_P(Pads, LeaveOneElementOrNone) {
  for (const auto& [size, before, after] :
       {std::array{5, -2, -2}, {5, -2, -3}, {0, 1, 0}, {0, 0, 0}, {1, 0, 0}, {1, 70, 70}}) {
    reset();
    const Twin x = numbers({2, size});
    expect({padded(x, 1, argument(before), argument(after), "constant", 5)});
  }
}

TEST_P(Pads, FillWithTheValueAndNotWithAFunctionOfZero) {
  const Twin x = numbers({3, 9});
  expect({padded(x * 2 + 1, 1, 2, 3) * 3 + 4});
}

TEST_P(Pads, KeepTheirOwnValuesWhenNested) {
  const Twin x = numbers({3, 6});
  const Twin inner = padded(x, 1, 1, 2, "constant", -1);
  expect_packed({padded(inner, 1, 2, 1, "constant", -2), padded(inner, 0, 1, 1, "constant", -3),
                 padded(inner, 1, 3, 3, "reflect")});
}

TEST_P(Pads, DoNotBringBackWhatWasCropped) {
  const Twin x = numbers({2, 11});
  expect_packed({padded(padded(x, 1, -3, -2), 1, 3, 2), padded(sliced(x, 1, 2, 7), 1, 2, 4),
                 padded(sliced(x, 1, 2, 7), 1, 2, 4, "replicate")});
}

TEST_P(Pads, MakeAStencilOfOneTensor) {
  const Twin x = numbers({6, 37}) * 2 + 1;
  expect({padded(x, 1, 1, -1) + padded(x, 1, -1, 1) + padded(x, 0, 1, -1) + padded(x, 0, -1, 1)});
}

TEST_P(Pads, ExtendAnAxisOfOneRatherThanBroadcastIt) {
  const Twin x = numbers({3, 5});
  const Twin column = numbers({3, 1});
  expect_packed({padded(column, 1, 1, 3) + x, padded(expanded(column, {3, 3}), 1, 1, 1) + x,
                 padded(x, 1, -2, -2) + x, padded(column, 0, 1, -1) * x});
}

TEST_P(Pads, CountInAReductionAlongOrAcrossThem) {
  const Twin x = padded(numbers({5, 99}), 1, 3, 9, "constant", 2);
  expect({summed(x, 1), summed(x, 0)});
}

TEST_P(Pads, MayWinAMaximum) {
  const Twin x = numbers({4, 9}) * -1;
  expect({best_index(padded(x, 1, 0, 3), 1)});
}

TEST_P(Pads, SurroundTheResultOfAReduction) {
  const Twin x = numbers({6, 10});
  expect_packed({padded(summed(x, 1), 1, 1, 1), padded(summed(x, 0), 1, 2, -2) + x});
}

TEST_P(Pads, ComeBeforeOrAfterAReshapeOrTranspose) {
  const Twin x = numbers({4, 6});
  expect_packed({reshaped(padded(x, 1, 1, 2), {6, 6}), padded(reshaped(x, {3, 8}), 1, 1, 2),
                 padded(transposed(x, 0, 1), 1, 3, 0), transposed(padded(x, 1, 3, 0), 0, 1)});
}

TEST_P(Pads, FillEachWidthOfElement) {
  std::vector<Twin> results;
  for (const DType type : kTypes)
    results.push_back(
        padded(numbers({2, 35}, type), 1, 3, 10, "constant", type == DType::Bool ? 0 : 9));
  expect_packed(results);
}

TEST_P(Slices, CutEachAxisOfEachRank) {
  std::vector<Twin> results;
  for_each_axis([&](const Twin& x, int64_t axis) { results.push_back(sliced(x, axis, 1, -1)); });
  expect_packed(results);
}

TEST_P(Slices, TakeAnyBoundsAndStepAsArguments) {
  for (const int64_t start : {-9, -7, -1, 0, 2, 7, 8}) {
    for (const int64_t stop : {-9, -2, 0, 3, 7, 99}) {
      for (const int64_t step : {1, 3, 9}) {
        reset();
        const Twin x = numbers({2, 7});
        const std::array bounds{argument(start), argument(stop), argument(step)};
        expect({sliced(x, 1, bounds[0], bounds[1], bounds[2])});
      }
    }
  }
}

TEST_P(Slices, StartAtEveryOffsetIntoRowsOfEveryAlignment) {
  for (const int64_t width : {48, 49, 50}) {
    for (int64_t start = 0; start <= 16; ++start) {
      reset();
      const Twin x = numbers({3, width}, DType::Float16);
      const Amount from = argument(start);
      expect({sliced(x, 1, from, {start + 32, from.value + 32})});
    }
  }
}

TEST_P(Slices, AtConstantOddOffsetsShareAKernel) {
  const Twin x = numbers({3, 68});
  expect({sliced(x, 1, 0, 64) + sliced(x, 1, 1, 65) * sliced(x, 1, 2, 66) + sliced(x, 1, 3, 67)});
}

TEST_P(Slices, ComposeTheirStartsAndSteps) {
  const Twin x = numbers({5, 40});
  const Twin odd = sliced(x, 1, 1, 99, 2);
  expect_packed({sliced(odd, 1, 2, -1, 3), sliced(sliced(odd, 1, 4, 9), 1, -3, 99),
                 sliced(flipped(odd, 1), 1, 1, 7, 2), sliced(sliced(x, 0, 3, 99), 0, 3, 99)});
}

TEST_P(Slices, SplitAProjectionIntoHeads) {
  const Twin x = numbers({2, 3, 24}) + numbers({24});
  std::vector<Twin> heads;
  for (const int64_t start : {0, 8, 16})
    heads.push_back(transposed(reshaped(sliced(x, 2, start, start + 8), {2, 3, 2, 4}), 1, 2));
  expect(heads);
}

TEST_P(Slices, CutAcrossTheRowsOfAReshape) {
  const Twin x = numbers({6, 10});
  const Twin flat = reshaped(transposed(x, 0, 1), {60});
  expect_packed({sliced(reshaped(x, {4, 15}), 1, 3, 14), reshaped(sliced(flat, 0, 7, 56), {7, 7}),
                 reshaped(sliced(x, 1, 1, 9), {4, 12})});
}

TEST_P(Slices, OfOneElementBroadcast) {
  const Twin x = numbers({4, 5});
  expect_packed({sliced(x, 1, 2, 3) * x, sliced(x, 0, -1, 4) + sliced(x, 1, 0, 1),
                 sliced(expanded(sliced(x, 0, 0, 1), {9, 5}), 0, 2, 6) + x});
}

TEST_P(Slices, NormaliseAPartOfEachRow) {
  const Twin part = sliced(numbers({5, 131}), 1, 3, 130);
  expect({part + summed(part, 1)});
}

TEST_P(Slices, OfANormalisedRowNeedAllOfIt) {
  const Twin x = numbers({5, 70});
  expect({sliced(x + summed(x, 1), 1, 33, 36)});
}

TEST_P(Slices, LeaveTheirSourceWholeAsAnotherResult) {
  const Twin y = numbers({4, 9}) * 3;
  expect({y, sliced(y, 1, 2, 7) + 1});
}

TEST_P(Slices, ThatAreEmptySumToZeroAndPadToTheValue) {
  const Twin none = sliced(numbers({3, 5}), 1, 4, 2);
  expect_packed({none, summed(none, 1), summed(none, 0), padded(none, 1, 1, 1, "constant", 6)});
}

TEST_P(Cats, JoinAlongEachAxisOfEachRank) {
  std::vector<Twin> results;
  for_each_axis([&](const Twin& x, int64_t axis) {
    results.push_back(joined({x, numbers(with(x.shape, axis, 2)), x}, axis));
  });
  expect_packed(results);
}

TEST_P(Cats, MeetAtEveryOffsetIntoAVector) {
  for (int64_t first = 0; first <= 33; ++first) {
    reset();
    expect({joined({numbers({2, first}), numbers({2, 33 - first}), numbers({2, 15})}, 1)});
  }
}

TEST_P(Cats, OfEmptyPartsAreEmpty) {
  for (const Sizes& shape : {Sizes{0, 3}, {2, 0}}) {
    reset();
    expect({joined({numbers(shape), numbers(shape), numbers(shape)}, 1)});
  }
}

TEST_P(Cats, ApplyEachPartsArithmeticToItAlone) {
  const Twin x = numbers({3, 6});
  expect({joined({x + 1, numbers({3, 5}) * 2 + 7, x * x}, 1) * 2});
}

TEST_P(Cats, NestAlongOneAxisOrTwo) {
  const Twin a = numbers({2, 3});
  const Twin b = numbers({2, 4});
  const Twin row = joined({a, b}, 1);
  expect_packed({joined({row, a, row}, 1), joined({row, joined({b, a}, 1)}, 0)});
}

TEST_P(Cats, RotateTheHalvesOfEachHead) {
  const Twin x = numbers({2, 3, 5, 16});
  const Twin turned = joined({sliced(x, 3, 8, 16) * -1, sliced(x, 3, 0, 8)}, 3);
  expect({x * numbers({5, 16}) + turned * numbers({5, 16})});
}

TEST_P(Cats, InterleaveUnderAReshape) {
  const Twin x = numbers({3, 20});
  const Twin even = reshaped(sliced(x, 1, 0, 20, 2), {3, 10, 1});
  const Twin odd = reshaped(sliced(x, 1, 1, 20, 2), {3, 10, 1});
  expect({reshaped(joined({odd, even * 2}, 2), {3, 20})});
}

TEST_P(Cats, AreSlicedWithinAPartOrAcrossTheSeam) {
  const Twin both = joined({numbers({2, 5}), numbers({2, 6})}, 1);
  expect_packed({sliced(both, 1, 1, 4), sliced(both, 1, 5, 11), sliced(both, 1, 3, 9, 2),
                 padded(both, 1, -6, 2, "replicate")});
}

TEST_P(Cats, AreReducedAlongOrAcrossTheSeam) {
  const Twin both = joined({numbers({4, 45}), numbers({4, 70})}, 1);
  expect_packed({summed(both, 1), summed(both, 0), best_index(both, 1)});
}

TEST_P(Cats, TakeReductionsBroadcastsAndTransposesAsParts) {
  const Twin x = numbers({4, 4});
  expect({joined({x, summed(x, 1), expanded(numbers({2}), {4, 2}), transposed(x, 0, 1)}, 1)});
}

TEST_P(Cats, ReadEachPartInItsOwnLayout) {
  std::vector<Twin> parts;
  for (const Layout layout : kLayouts) parts.push_back(twin(relaid(random({2, 3, 5}), layout)));
  expect({joined(parts, 2)});
}

TEST_P(Cats, MayAppendInALoop) {
  const Twin row = numbers({2, 3});
  Twin all = numbers({1, 3});
  for (int i = 0; i < 20; ++i) all = joined({all, row + i}, 0);
  EXPECT_TRUE(explain({all.value}).checks.empty());
  expect({all});
}

}  // namespace
}  // namespace detfuse::test
