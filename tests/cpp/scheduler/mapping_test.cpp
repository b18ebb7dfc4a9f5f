#include <gmock/gmock.h>

#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

using testing::HasSubstr;
using testing::Not;

/// Each mapping is run at sizes on both sides of its tiles and vectors, against the interpreter.
class Mapping : public OnEachDevice {
 protected:
  std::string plan_of(const Value& y) { return explain({y}).to_string(); }
  /// Runs one graph again with another first argument.
  Array run_on(const Array& first, const Value& y) {
    arguments[0] = first;
    return run(y);
  }
};
DETFUSE_ON_EACH_DEVICE(Mapping);

TEST_P(Mapping, ComputesRowsOfAnyLengthAndAlignment) {
  const Value y = pad(input(random({3, 9})), {1, 1}, "constant", 7) * 2;
  EXPECT_THAT(plan_of(y), HasSubstr("elementwise"));
  for (const int64_t width : {0, 1, 2, 13, 14, 15, 62, 8191, 8300}) run_on(random({3, width}), y);
  run_on(relaid(random({5, 30}), Layout::OffsetByOne), y);
}

TEST_P(Mapping, ComputesOneRunFromAnyAddress) {
  // With no stride in its addresses, only their start keeps a whole vector from being aligned.
  const Value y = input(random({1000})) * 2;
  run_on(relaid(random({1000}), Layout::OffsetByOne), y);
}

TEST_P(Mapping, MovesInterleavedFieldsInAndOut) {
  const Value x = input(random({5, 4}));
  const auto field = [&](int i) { return select(x, 1, i); };
  const Value y = stack({field(3) - field(1), field(0), field(2)}, 1);
  for (const int64_t count : {1, 15, 16, 35}) run_on(random({count, 4}), y);
}

TEST_P(Mapping, ReadsSomeFieldsOfRecordsOfAnyLength) {
  const Value x = input(random({700, 5}));
  const Value y = stack({select(x, 1, 1) * select(x, 1, 3), select(x, 1, 2), select(x, 1, 1)}, 1);
  EXPECT_EQ(plan_of(y).find("records coalesced") != std::string::npos, device().is_cuda());
  for (const auto& [count, fields] : {std::pair{700, 5}, {513, 8}, {130, 9}, {20, 5}})
    run_on(random({count, fields}), y);
  run_on(relaid(random({600, 5}), Layout::Reversed), y);
}

TEST_P(Mapping, ReadsEveryNthElementAndNothingPastTheLast) {
  const Value bytes = input(random({49}, 0, 256, DType::UInt8));
  const Value reals = input(random({49}));
  const auto every = [&](const Value& x, int64_t step) {
    return compute(graph, {floor_divide(x.size(0) + step - 1, step)},
                   [&](const std::vector<Value>& at) { return x(at[0] * step); });
  };
  const std::vector<Value> outputs{every(bytes, 3), every(reals, 2), every(reals, 8)};
  // For each step, one size ends with the last lane of a full register.
  for (const int64_t count : {64 * 8 - 7, 64 * 3 - 2, 64 * 2 - 1}) {
    arguments = {random({count}, 0, 256, DType::UInt8), random({count})};
    run_all(outputs);
  }
}

TEST_P(Mapping, GathersShortRows) {
  const Value x = input(random({9, 5}));
  const Value y = index_select(x, 0, input(random({450}, 0, 9, DType::Int64)));
  EXPECT_EQ(plan_of(y).find("short rows") != std::string::npos, device().is_cuda());
  for (const int64_t width : {0, 1, 5, 8, 33}) run_on(random({9, width}), y);
}

TEST_P(Mapping, TransposesUnderAReshape) {
  const Value y = flatten(permute(input(random({2, 9, 6, 50})), {0, 2, 3, 1}), 1);
  EXPECT_THAT(plan_of(y), HasSubstr("transposed"));
  for (const int64_t planes : {0, 3, 9}) run_on(random({2, planes, 6, 50}), y);
}

TEST_P(Mapping, TilesAResizeAndFallsBackWhereTheWindowIsTooWide) {
  tolerance = 0;
  const Value photo = input(random({1, 5, 20, 3}, 0, 256, DType::UInt8));
  const Value width = integer(30);
  const Value image = permute(to(photo, DType::Float32) / 255 - 0.5, {0, 3, 1, 2});
  const Value y = pad(interpolate(image, {.size = {4, width}, .mode = "bilinear"}), {3, 2, 1, 1});
  EXPECT_THAT(plan_of(y), HasSubstr("in tiles"));
  for (const auto& [from, target] :
       {std::pair{1, 40}, {20, 1}, {640, 533}, {37, 1100}, {1500, 600}, {4000, 530}}) {
    arguments[1] = int64_t{target};
    run_on(random({1, 5, from, 3}, 0, 256, DType::UInt8), y);
  }
}

TEST_P(Mapping, TilesPixelsOfAnyFewChannels) {
  tolerance = 0;
  const Value photo = input(random({1, 5, 20, 2}, 0, 256, DType::UInt8));
  const Value image = permute(to(photo, DType::Float32) / 255 - 0.5, {0, 3, 1, 2});
  const Value y = interpolate(image, {.size = {7, 533}, .mode = "bilinear"});
  for (const int64_t channels : {2, 4}) {
    run_on(random({1, 5, 640, channels}, 0, 256, DType::UInt8), y);
    EXPECT_THAT(plan_of(y), HasSubstr(" " + std::to_string(channels) + " rows of"));
  }
}

TEST_P(Mapping, TilesOnlyWhatPaddingLeavesAndAtAnyStep) {
  tolerance = 0;
  const Value image = input(random({1, 1, 3, 40}));
  const Value before = integer(0);
  const Value resized = interpolate(image, {.size = {2, 70}, .mode = "bilinear"});
  const Value y = pad(resized, {before, 45, 1, 2}, "constant", 7);
  EXPECT_THAT(plan_of(y), HasSubstr("in tiles"));
  // Steps of about 1, 2.5, 4 and 5 need two registers of a tile, four, and more.
  for (const auto& [from, padding] :
       {std::pair{70, 0}, {175, 21}, {280, 500}, {350, 600}, {9, -60}}) {
    arguments[1] = int64_t{padding};
    run_on(random({1, 1, 3, from}), y);
  }
}

TEST_P(Mapping, TilesAWindowThatIsReadBackwards) {
  const Value y =
      flip(interpolate(input(random({1, 2, 3, 700})), {.size = {4, 600}, .mode = "bicubic"}), {3});
  EXPECT_THAT(plan_of(y), HasSubstr("in tiles"));
  run(y);
}

TEST_P(Mapping, TilesAWindowThatALoopReadsInPartsIfItIsTooWide) {
  const Value y = interpolate(input(random({1, 2, 9, 900})),
                              {.size = {4, 520}, .mode = "bilinear", .antialias = true});
  EXPECT_THAT(plan_of(y), HasSubstr("in tiles"));
  // The last is too wide even for the shortest part.
  for (const int64_t width : {900, 2000, 56'000}) run_on(random({1, 1, 3, width}), y);
}

TEST_P(Mapping, TransposesThroughTiles) {
  for (const DType type : {DType::UInt8, DType::Float32, DType::Int64}) {
    reset();
    const Value y = permute(input(random({2, 20, 20}, 0, 99, type)), {0, 2, 1});
    EXPECT_THAT(plan_of(y), HasSubstr("transposed"));
    for (const auto& [rows, columns] : {std::pair{1, 8}, {5, 70}, {64, 64}, {131, 17}, {40, 3}}) {
      run_on(random({2, rows, columns}, 0, 99, type), y);
    }
  }
}

TEST_P(Mapping, RepacksAGatheredSourceOnlyWhereItPaysAndWithTheSameBits) {
  const Value maps = input(random({1, 70, 30, 40}));
  const Array few = floats({1, 5}, {0, 2, 3, 17, 12});
  std::vector<double> rows;
  for (int i = 0; i < 30; ++i) rows.insert(rows.end(), {0, 2, 3, 17, 12});
  const Value y = roi_align(maps, input(few), {3, 3});
  EXPECT_THAT(plan_of(y), Not(HasSubstr("repack")));
  const std::vector<double> direct = values_of(run(y));

  arguments[1] = floats({30, 5}, rows);
  EXPECT_THAT(plan_of(y), HasSubstr("repack"));
  const std::vector<double> packed = values_of(run(y));
  EXPECT_TRUE(std::equal(direct.begin(), direct.end(), packed.begin()));

  arguments[0] = relaid(std::get<Array>(arguments[0]), Layout::ChannelsLast);
  EXPECT_THAT(plan_of(y), Not(HasSubstr("repack")));
  EXPECT_EQ(values_of(run(y)), packed);
}

/// For each row of `index`, the sum of the elements that `at` gives for its entries.
Value bag_sum(const Value& index, const Value& row, const std::function<Value(const Value&)>& at) {
  return reduce(index.graph(), 0, index.size(1), [&](const Value& j) {
    return at(load(index, {row, j}));
  });
}

TEST_P(Mapping, RepacksWhatALoopGathersAlongTheInnermostAxis) {
  const Value x = input(random({20, 6}));
  const Value index = input(random({9, 5}, 0, 6, DType::Int64));
  const Value y = compute(graph, {index.size(0), x.size(0)}, [&](const std::vector<Value>& at) {
    return bag_sum(index, at[0], [&](const Value& j) { return load(x, {at[1], j}); });
  });
  EXPECT_THAT(plan_of(y), HasSubstr("repack"));
  for (const int64_t channels : {3, 20, 67}) run_on(random({channels, 6}), y);
}

TEST_P(Mapping, RepacksChannelsThatAreReadAtAStride) {
  const Value x = input(random({60, 6}));
  const Value index = input(random({3, 30}, 0, 6, DType::Int64));
  const Value picks = reshape(index, {3, -1});
  const Value y = compute(graph, {floor_divide(x.size(0), 3), 3, picks.size(1)},
                          [&](const std::vector<Value>& at) {
                            return load(x, {at[0] * 3 + at[1], load(picks, {at[1], at[2]})});
                          });
  EXPECT_THAT(plan_of(y), HasSubstr("repack"));
  for (const int64_t channels : {6, 60, 62, 200}) run_on(random({channels, 6}), y);
}

TEST_P(Mapping, TakesApartAReshapeOfLoopsThatReadRows) {
  const Value x = input(random({6, 20}));
  const Value index = input(random({9, 5}, 0, 6, DType::Int64));
  const Value y =
      flatten(compute(graph, {index.size(0), x.size(1)}, [&](const std::vector<Value>& at) {
        return bag_sum(index, at[0], [&](const Value& j) { return load(x, {j, at[1]}); });
      }));
  EXPECT_THAT(plan_of(y), HasSubstr(device().is_cuda() ? "4 elements a thread" : "64 lanes"));
  for (const int64_t width : {0, 3, 20, 67}) run_on(random({6, width}), y);
}

TEST_P(Mapping, ManyLanesShareALoopsArithmeticWhateverIsLeftOver) {
  const auto maps = [](int64_t channels) {
    return relaid(random({1, channels, 9, 11}), Layout::ChannelsLast);
  };
  const Value x = input(maps(128));
  const Value boxes = input(floats({2, 6}, {0, 9, 7, 15, 9, 20, 0, 1, 3, 7, 5, -50}));
  const Value y = roi_align_rotated(x, boxes, {3, 5});
  if (device() != Device::cpu()) {
    EXPECT_THAT(plan_of(y), HasSubstr("128 lanes"));
  }
  for (const int64_t channels : {64, 128, 131, 228, 256}) run_on(maps(channels), y);
}

TEST_P(Mapping, JoinsInnerLoopsThatRunSideBySide) {
  tolerance = 0;
  const Value x = input(random({6, 9}, 0, 99, DType::Int32));
  const Value ends = input(longs({3}, {0, 2, 5}));
  const Value y = compute(graph, ends.shape(), [&](const std::vector<Value>& at) {
    const auto start_of = [&](const Value& row) {
      return reduce(graph, 0, ends(at[0]), [&](const Value& j) { return x(row, j); });
    };
    return reduce(graph, 0, ends(at[0]),
                  [&](const Value& i) { return start_of(i) * start_of(i + 1); });
  });
  EXPECT_THAT(explain({y}).kernels[0].schedule, HasSubstr("loops with bounds from data: 2"));
  run(y);

  // The same loops, as the bound of an index that meets another loop's result.
  run(compute(graph, ends.shape(), [&](const std::vector<Value>& at) {
    return reduce(graph, 0, remainder(y(at[0]), 7), [&](const Value& i) {
      return i * reduce(graph, 0, ends(at[0]), [&](const Value& j) { return x(j, j); });
    });
  }));
}

TEST_P(Mapping, RepacksASourceOfAnyLayout) {
  const Array source = random({9, 18, 5, 7});
  const Value x = input(source);
  const Value y = grid_sample(x, input(random({9, 4, 6, 2})));
  EXPECT_THAT(plan_of(y), HasSubstr("repack"));
  const Array expected = run(y);
  for (const Layout layout : kLayouts)
    EXPECT_TRUE(same(run_on(relaid(source, layout), y), expected));
}

TEST_P(Mapping, SpreadsRowsOverLanesWarpsAndBlocks) {
  tolerance = 0;
  const Value x = input(random({3, 9}, 0, 50, DType::Int32));
  EXPECT_THAT(plan_of(sum(x, {1})), HasSubstr("rows"));
  // Few distinct values make many ties, of which the first must win.
  for (const int64_t length : {1, 3, 16, 17, 130, 600, 5000}) {
    arguments[0] = random({5, length}, 0, 50, DType::Int32);
    run_all({sum(x, {1}), argmax(x, 1), amax(x, {1}), any(x > 48, {1})});
  }
}

TEST_P(Mapping, ReducesAndWritesARowInOneKernelUnlessItIsLong) {
  const Value x = input(random({2, 3, 100}));
  const Value y = softmax(x - mean(x, {2}, true), 2);
  const Plan plan = explain({y});
  EXPECT_EQ(plan.kernels.size(), 1);
  EXPECT_EQ(plan.scratch_bytes, 0);
  for (const int64_t length : {1, 7, 64, 83, 1030, 16383}) run_on(random({1, 2, length}), y);
  run_on(random({1, 2, 16384}), y);
  EXPECT_GT(explain({y}).kernels.size(), 1);
}

TEST_P(Mapping, ARowHasTheSameBitsWhetherItsReductionsAreFusedOrKept) {
  const Value x = input(random({37, 300}));
  const Value total = sum(exp(x), {1}, true);
  const Value y = exp(x) / total;
  EXPECT_EQ(explain({y}).kernels.size(), 1);
  EXPECT_EQ(explain({y, total}).kernels.size(), 2);
  EXPECT_TRUE(same(run(y), run_all({y, total})[0]));
}

TEST_P(Mapping, ARowIsNotFusedWithAnotherRowsReduction) {
  const Value x = input(random({6, 100}));
  const Value y = x - flip(sum(x, {1}, true), {0});
  EXPECT_EQ(explain({y}).kernels.size(), 2);
  run(y);
}

TEST_P(Mapping, AReductionAlongMemoryIsSharedOutEvenInsideAnother) {
  const Value y = sum(input(random({6, 5, 8, 40})), {0, 2, 3});
  EXPECT_THAT(explain({y}).kernels[0].schedule, HasSubstr("rows"));
  for (const int64_t planes : {0, 1, 6}) run_on(random({planes, 5, 8, 40}), y);
}

TEST_P(Mapping, LanesPastAShorterSourceAreMaskedInEveryRun) {
  const Value x = input(random({300, 6, 9}));
  const Value rows = input(random({40}, 0, 5, DType::Int64));
  const Value y = compute(graph, {40, 600, 9}, [&](const std::vector<Value>& at) {
    return reduce(graph, rows(at[0]), 6, [&](const Value& j) {
      return load(x, {at[1], j, remainder(at[2] * rows(at[0]), 9)}, at[1] < x.size(0), 7);
    });
  });
  EXPECT_THAT(plan_of(y), HasSubstr("transposed"));
  for (const int64_t channels : {255, 256, 300, 600}) run_on(random({channels, 6, 9}), y);
}

TEST_P(Mapping, SplitsLongReductionsWithFewResults) {
  const Value x = input(random({2, 40'000}, 0, 1000, DType::Int32));
  EXPECT_THAT(plan_of(sum(x, {1})), HasSubstr("split into parts"));
  run_all({sum(x, {1}), argmin(x, 1), amin(x, {1})});
  arguments[0] = random({3000, 7}, 0, 1000, DType::Int32);
  EXPECT_THAT(plan_of(sum(x, {0})), HasSubstr("split into parts"));
  EXPECT_THAT(plan_of(sum(x, {1})), Not(HasSubstr("split")));
  run_all({sum(x, {0}), argmax(x, 0)});
}

TEST_P(Mapping, AddsUpAFewPartsOfAFixedLengthWithoutALoop) {
  const Value x = input(filled({1}, 3, DType::Int32));
  const Value total = sum(expand(x, {33'000}));
  EXPECT_THAT(plan_of(total), HasSubstr("split into parts"));
  EXPECT_TRUE(holds(run(total), {}, {99'000}));
}

TEST_P(Mapping, TheFirstNanWinsAcrossParts) {
  std::vector<double> values(40'000, 1);
  values[39'000] = values[20'001] = kNan;
  EXPECT_TRUE(holds(run(argmax(input(floats({40'000}, values)))), {}, {20'001}));
}

TEST_P(Mapping, FloatSumsHaveTheSameBitsInEveryLayout) {
  const Array source = random({37, 300});
  const Value y = sum(input(source), {1});
  const Array expected = run(y);
  for (const Layout layout : kLayouts)
    EXPECT_TRUE(same(run_on(relaid(source, layout), y), expected));
}

TEST_P(Mapping, ComputesOnlyWithinAMaskThatBoundsTheInnermostAxis) {
  const Value x = input(random({7, 150}));
  const Value bounds =
      input(longs({7, 2}, {0, 150, 20, 90, 17, 17, 90, 20, -5, 3, 149, 999, INT64_MIN, INT64_MAX}));
  const Value y = compute(graph, x.shape(), [&](const std::vector<Value>& at) {
    const Value inside = (at[1] > bounds(at[0], 0)) & (at[1] <= bounds(at[0], 1)) & (at[0] != 2);
    return where(inside, exp(sin(x(at[0], at[1]))), -1.0);
  });
  EXPECT_THAT(plan_of(y), HasSubstr("only where its mask allows"));
  run(y);
}

TEST_P(Mapping, FindsAShiftedMaskUnderLaterScaling) {
  const Value x = input(random({4, 700}));
  const Value shifts = input(longs({4}, {-900, -3, 130, 900}));
  const Value y = compute(graph, x.shape(), [&](const std::vector<Value>& at) {
    const Value place = at[1] - clamp(shifts(at[0]), -1000, 1000);
    return (0.5 - where((place >= 0) & (place < 300), exp(sin(x(at[0], at[1]))), -1.0)) / 3;
  });
  EXPECT_THAT(plan_of(y), HasSubstr("only where its mask allows"));
  run(y);
}

TEST_P(Mapping, PadsWholeRowsOutsideAMask) {
  const Value x = input(random({4, 9, 5}));
  const Value filled_rows = input(longs({4}, {0, 3, 9, 50}));
  const Value y = compute(graph, x.shape(), [&](const std::vector<Value>& at) {
    return where(at[1] < filled_rows(at[0]), x(at[0], at[1], at[2]), 7.0);
  });
  EXPECT_EQ(plan_of(y).find("only in the rows") != std::string::npos, !device().is_cuda());
  for (const auto& [rows, width] : {std::pair{9, 5}, {0, 5}, {3000, 6}, {4, 8200}})
    run_on(random({4, rows, width}), y);
}

TEST_P(Mapping, AMaskOnAReductionsIndexBecomesItsBounds) {
  const Value starts = input(longs({3}, {5, 1LL << 39, -9}));
  const Value y = compute(graph, starts.shape(), [&](const std::vector<Value>& at) {
    const Value start = starts(at[0]);
    return reduce(graph, 0, int64_t{1} << 40,
                  [&](const Value& j) { return where((j >= start) & (j < start + 3), j, 0); });
  });
  // Visiting every index would take hours.
  const Array sums = graph.compile({y})(on_device(arguments))[0].to(Device::cpu());
  EXPECT_TRUE(same(sums, longs({3}, {18, 3 * (1LL << 39) + 3, 0})));
}

using LongSums = Fixture;

TEST_F(LongSums, DoNotStallWhereOneAccumulatorWould) {
  const Value count = integer(1 << 25);
  const Value ones = expand(input(filled({5, 1}, 1)), {5, count});
  const std::vector<Array> sums =
      graph.compile({sum(ones, {1}), sum(transpose(ones, 0, 1), {0})})(arguments);
  for (const Array& total : sums) EXPECT_TRUE(same(total, filled({5}, 1 << 25)));
}

}  // namespace
}  // namespace detfuse::test
