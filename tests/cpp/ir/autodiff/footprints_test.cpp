// Gradients of loops whose indices come from data, which blocks add up tile by tile.

#include "tests/cpp/ir/autodiff/differences.h"

namespace detfuse::test {
namespace {

using At = std::vector<Value>;

constexpr std::string_view kOwned = "scatter: a block owns";

DETFUSE_GRADIENT_SUITE(Footprints);

/// [count, 5], with sides from a pixel to more than the map.
Array random_boxes(int64_t count, int images, double size, DType type = DType::Float64) {
  std::vector<double> rows = values_of(doubles({count, 5}, 0, 1));
  for (size_t at = 0; at < rows.size(); at += 5) {
    rows[at] = std::floor(rows[at] * images);
    for (const size_t corner : {at + 1, at + 2}) {
      rows[corner] = (rows[corner] * 1.2 - 0.2) * size;
      rows[corner + 2] = rows[corner] + std::pow(size * 1.5, rows[corner + 2]);
    }
  }
  return array_of(type, {count, 5}, rows);
}

TEST_P(Footprints, SmallAndLargeBoxesReachEveryTile) {
  const Value x = input(doubles({2, 3, 70, 150}));
  const Value y = roi_align(x, input(random_boxes(24, 2, 150)), {2, 3}, 1.0, -1, true);
  EXPECT_EQ(count(check(y, {x}), kOwned), 1);
}

TEST_P(Footprints, ChannelsNeedNotFillTheirLanes) {
  const Value x = input(random({1, 147, 9, 21}));
  const Value y = roi_align(x, input(random_boxes(5, 1, 20, DType::Float32)), {3}, 1.0, 2);
  run(grad({y}, {x}, {input(random({5, 147, 3, 3}))})[0]);
}

TEST_P(Footprints, TheLevelsOfAPyramidShareOneSortAndOneKernel) {
  const std::vector<Value> levels{input(doubles({2, 2, 40, 40})), input(doubles({2, 2, 20, 20})),
                                  input(doubles({2, 2, 10, 10}))};
  const Value y = multiscale_roi_align(levels, input(random_boxes(40, 2, 160)), {2},
                                       {0.25, 0.125, 0.0625}, -1, true, 50, 3);
  const Plan plan = check(y, levels);
  EXPECT_EQ(count(plan, kOwned), 1);
  EXPECT_LE(plan.kernels.size(), 8);
}

TEST_P(Footprints, OnAGpuFewBoxesTakeTwoLaunchesAndManyAreSorted) {
  const auto plan_for = [&](int64_t images) {
    const Value x = input(filled({images, 2, 200, 304}, 0));
    const Value y = roi_align(x, input(random_boxes(512 * images, 1, 99, DType::Float32)), {7});
    return explain(grad({y}, {x}, {input(filled({512 * images, 2, 7, 7}, 0))}));
  };
  const bool on_gpu = GetParam() != Device::cpu();
  const Plan few = plan_for(2);
  EXPECT_EQ(count(few, "sort") == 0, on_gpu);
  EXPECT_EQ(few.kernels.size() == 2, on_gpu);
  EXPECT_EQ(few.kernels.back().schedule.ends_with("in registers"), on_gpu);
  EXPECT_GT(count(plan_for(8), "sort"), 0);
}

TEST_P(Footprints, SortedItemsReachEveryTile) {
  const Value x = input(doubles({2, 40000}));
  const Value starts = input(random({28000}, 0, 39000, DType::Int64));
  const Value y = compute(graph, {starts.size(0), x.size(0)}, [&](const At& at) {
    const Value first = starts(at[0]);
    const Value length = where(at[0] % 4000 == 0, first % 1000, first % 3);
    return reduce(graph, first, first + length, [&](const Value& j) { return x(at[1], j) * j; });
  });
  EXPECT_GT(count(check(y, {x}), "sort"), 0);
}

TEST_P(Footprints, ATileMayHaveMoreItemsThanABlockHasThreads) {
  const Value x = input(doubles({2, 40}));
  const Value starts = input(random({4200}, 0, 30, DType::Int64));
  const Value y = compute(graph, {starts.size(0), x.size(0)}, [&](const At& at) {
    const Value first = starts(at[0]);
    return reduce(graph, first, first + first % 3, [&](const Value& j) { return x(at[1], j); });
  });
  check(y, {x});
}

TEST_P(Footprints, PiecesOfTheChannelShareWeightsInTilesOfOneRound) {
  // Each image is a tile. The first has several rounds, some have one, and the rest have none.
  std::vector<double> rows = values_of(random_boxes(20, 2100, 2));
  for (size_t box = 0; box < 17; ++box) rows[box * 5] = 0;
  const Value x = input(filled({2100, 131, 2, 2}, 0));
  const Value y = roi_align(x, input(array_of(DType::Float32, {20, 5}, rows)), {3}, 1.0, 2);
  run(grad({y}, {x}, {input(random({20, 131, 3, 3}))})[0]);
}

TEST_P(Footprints, AnInfinityReachesOnlyWhatItsBinReads) {
  const Value x = input(filled({1, 2, 2, 4}, 0));
  const Value box = input(floats({1, 5}, {0, 0, 0, 1, 1}));
  const Value y = roi_align(x, box, {1});
  const Value dx = grad({y}, {x}, {input(floats({1, 2, 1, 1}, {kInf, 4}))})[0];
  EXPECT_TRUE(
      holds(run(dx), {1, 2, 2, 4}, {kInf, kInf, 0, 0, kInf, kInf, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0}));
  EXPECT_EQ(explain({dx}).to_string().find("in registers") != std::string::npos,
            GetParam() != Device::cpu());
}

TEST_P(Footprints, TilesAreWrittenInTheOrderAndTypeOfTheResult) {
  const Value x = input(random({2, 9, 21, 6}, -1, 1, DType::Float16));
  const Value boxes = input(random_boxes(5, 2, 20, DType::Float32));
  const Value y = roi_align(permute(x, {0, 3, 1, 2}), boxes, {3});
  const Value dx = grad({y}, {x}, {input(random({5, 6, 3, 3}, -1, 1, DType::Float16))})[0];
  run(dx);
  EXPECT_TRUE(explain({dx}).kernels.back().schedule.starts_with(kOwned));
}

TEST_P(Footprints, BoxesThatCannotBeReadSendNothing) {
  const Value x = input(iota({1, 1, 2, 2}));
  const Value boxes = input(
      floats({4, 5}, {0, kNan, 0, 1, 1, 0, 0, 0, kInf, 1, 0, 0, 0, 1, 1, 0, 1e6, 1e6, 2e6, 2e6}));
  const std::vector<Value> gradients = grad({roi_align(x, boxes, {1})}, {x, boxes});
  const std::vector<Array> results = run_all(gradients);
  EXPECT_TRUE(holds(results[0], {1, 1, 2, 2}, {0.25, 0.25, 0.25, 0.25}));
  EXPECT_TRUE(same(results[1], filled({4, 5}, 0)));
}

TEST_P(Footprints, NoBoxesGiveZerosAndAnEmptyMapNothing) {
  const Value x = input(random({1, 2, 5, 5}));
  const Value y = roi_align(x, input(random({1, 5})), {2});
  const ir::Program program = graph.program(grad({y}, {x}));
  EXPECT_TRUE(
      same(run(program, {random({1, 2, 5, 5}), random({0, 5})})[0], filled({1, 2, 5, 5}, 0)));
  const Array box = floats({1, 5}, {0, 0, 0, 4, 4});
  EXPECT_EQ(run(program, {random({1, 2, 0, 8}), box})[0].shape(), (Sizes{1, 2, 0, 8}));
}

TEST_P(Footprints, SegmentsOfOneAxisNeedNoChannel) {
  const Value x = input(doubles({5000}));
  const Value ends = input(longs({4, 2}, {0, 5000, 70, 71, 900, 3100, 40, 10}));
  const Value y = compute(graph, {4}, [&](const At& at) {
    return reduce(graph, ends(at[0], 0), ends(at[0], 1), [&](const Value& j) { return sin(x(j)); });
  });
  EXPECT_EQ(count(check(y, {x}), kOwned), 1);
}

TEST_P(Footprints, AVolumeMayHaveItsChannelsLast) {
  const Value x = input(doubles({9, 11, 40, 5}));
  const Value corners = input(random({6, 3}, -2, 7, DType::Int64));
  const Value y = compute(graph, {6, x.size(3)}, [&](const At& at) {
    const auto over = [&](int axis, int length, const std::function<Value(const Value&)>& body) {
      const Value first = corners(at[0], axis);
      return reduce(graph, maximum(first, 0), minimum(first + length, x.size(axis)), body);
    };
    return over(0, 4, [&](const Value& d) {
      return over(1, 5, [&](const Value& h) {
        return over(2, 30, [&](const Value& w) { return x(d, h, w, at[1]) * (d - w); });
      });
    });
  });
  EXPECT_EQ(count(check(y, {x}), kOwned), 1);
}

TEST_P(Footprints, ALoopsRangeMayFollowAnOuterLoop) {
  const Value x = input(doubles({5, 20, 45}));
  const Value ends = input(random({20}, -3, 45, DType::Int64));
  const Value starts = input(random({150}, 0, 22, DType::Int64));
  const Value y = compute(graph, {150, x.size(0)}, [&](const At& at) {
    return reduce(graph, starts(at[0]), 20, [&](const Value& row) {
      return reduce(graph, row, ends(row),
                    [&](const Value& column) { return x(at[1], row, column) * (row - column); });
    });
  });
  EXPECT_EQ(count(check(y, {x}), kOwned), 1);
}

TEST_P(Footprints, SomeOfTheChannelsAreStillChannels) {
  const Value x = input(doubles({40, 30}));
  const Value starts = input(longs({3}, {0, 5, 20}));
  const Value y = compute(graph, {3, 33}, [&](const At& at) {
    return reduce(graph, starts(at[0]), 25, [&](const Value& j) { return x(at[1], j); });
  });
  const Plan plan = check(y, {x});
  EXPECT_EQ(count(plan, kOwned), 1);
  EXPECT_LT(plan.scratch_bytes, 40 * 30 * 8) << "the sums are copied";
  EXPECT_NE(plan.to_string().find("channels"), std::string::npos);
}

TEST_P(Footprints, TwoAxesMayBothPassThroughInPart) {
  const Value x = input(doubles({4, 7, 30}));
  const Value starts = input(longs({3}, {0, 5, 20}));
  const Value y = compute(graph, {3, 2, 5}, [&](const At& at) {
    return reduce(graph, starts(at[0]), 25, [&](const Value& j) { return x(at[1], at[2], j); });
  });
  EXPECT_EQ(count(check(y, {x}), kOwned), 1);
}

TEST_P(Footprints, TheirOwnGradientIsTheForwardPass) {
  const Value weights = input(doubles({6, 2, 2, 2}));
  const Value x = input(doubles({1, 2, 12, 12}));
  const Value y = roi_align(x, input(random_boxes(6, 1, 12)), {2});
  EXPECT_EQ(count(check(grad({y}, {x}, {weights})[0], {weights}), kOwned), 0);
}

TEST_P(Footprints, ScratchFollowsTheOutputAndNotTheBoxesAreas) {
  const Value x = input(filled({1, 64, 400, 400}, 0));
  const Value y = roi_align(x, input(random_boxes(500, 1, 400, DType::Float32)), {7});
  const Array weights = filled({500, 64, 7, 7}, 1);
  EXPECT_LT(explain(grad({y}, {x}, {input(weights)})).scratch_bytes, 2 * 4 * weights.numel());
}

}  // namespace
}  // namespace detfuse::test
