#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ir/passes/bounds.h"
#include "tests/cpp/support/fixture.h"
#include "tests/double/client.h"

namespace detfuse::test {
namespace {

using Numbers = std::vector<double>;
using Arrays = std::vector<Array>;

struct Space {
  Numbers size, range;

  std::vector<Value> sizes() const { return {size.begin(), size.end()}; }
  std::vector<Value> ends() const { return {range.begin(), range.end()}; }

  /// (z, y, x), or all -1.
  Numbers cell_of(const double* point) const {
    Numbers cell(3);
    for (int axis = 0; axis < 3; ++axis) {
      const auto step = static_cast<float>(size[axis]);
      const auto low = static_cast<float>(range[axis]);
      const float index = std::floor((static_cast<float>(point[axis]) - low) / step);
      const float cells = std::round((static_cast<float>(range[axis + 3]) - low) / step);
      if (!(index >= 0 && index < cells)) return {-1, -1, -1};
      cell[2 - axis] = index;
    }
    return cell;
  }
  Array coors_of(const Array& points) const {
    const Numbers rows = values_of(points);
    Numbers coors;
    for (size_t at = 0; at < rows.size(); at += points.shape()[1]) {
      std::ranges::copy(cell_of(&rows[at]), std::back_inserter(coors));
    }
    return array_of(DType::Int32, {points.shape()[0], 3}, coors);
  }
};

/// 4 cells along x, 2 along y and 1 along z.
Space small_space() { return {{1, 2, 4}, {0, -2, -2, 4, 2, 2}}; }
/// 12 by 8 by 2 cells, which leave out part of [-4, 4] cubed.
Space room() { return {{0.6, 0.9, 3.5}, {-3.6, -3.6, -3.5, 3.6, 3.6, 3.5}}; }

/// Points 0, 3 and 5 are in cell (0, 1, 2), points 1 and 6 in (0, 0, 0), and point 4 in (0, 0, 3).
Array seven_points() {
  return floats({7, 4}, {2.5, 1,  0, 10, 0.5, -1, 1,    11,  4,   0,  0,    12,   2, 0,
                         -2,  13, 3, -2, 1,   14, 2.25, 0.5, 0.5, 15, 0.25, -0.5, 0, 16});
}

Array ints(Sizes shape, const Numbers& values) {
  return array_of(DType::Int32, std::move(shape), values);
}

testing::AssertionResult all_same(const Arrays& actual, const Arrays& expected,
                                  double tolerance = 0) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (auto result = same(actual[i], expected[i], tolerance); !result) {
      return result << " in output " << i;
    }
  }
  return testing::AssertionSuccess();
}

/// Visits the points one by one. `samples` is whether coors start with the cloud's index.
Arrays naive_voxelize(const Arrays& clouds, const Space& space, int64_t slots, int64_t limit,
                      bool samples = false) {
  const int64_t width = clouds[0].shape()[1];
  Numbers voxels;
  Numbers coors;
  Numbers counts;
  for (int sample = 0; sample < std::ssize(clouds); ++sample) {
    const Numbers rows = values_of(clouds[sample]);
    std::map<Numbers, int64_t> known;
    for (size_t at = 0; at < rows.size(); at += width) {
      const Numbers cell = space.cell_of(&rows[at]);
      if (cell[0] < 0 || (!known.contains(cell) && std::ssize(known) == limit)) continue;
      const auto [entry, added] = known.try_emplace(cell, std::ssize(counts));
      if (added) {
        if (samples) coors.push_back(sample);
        coors.insert(coors.end(), cell.begin(), cell.end());
        counts.push_back(0);
        voxels.resize(voxels.size() + slots * width);
      }
      const auto slot = static_cast<int64_t>(counts[entry->second]);
      if (slot == slots) continue;
      std::copy_n(&rows[at], width, &voxels[(entry->second * slots + slot) * width]);
      ++counts[entry->second];
    }
  }
  const int64_t count = std::ssize(counts);
  return {array_of(clouds[0].dtype(), {count, slots, width}, voxels),
          ints({count, samples ? 4 : 3}, coors), ints({count}, counts)};
}

/// The maximum, the sum, the mean, the coordinates and the inverse, in float64.
Arrays naive_scatter(const Array& feats, const Array& coors) {
  const int64_t channels = feats.shape()[1];
  const int64_t columns = coors.shape()[1];
  const Numbers values = values_of(feats);
  const Numbers rows = values_of(coors);
  std::map<Numbers, std::vector<int64_t>> voxels;
  for (int64_t point = 0; point < feats.shape()[0]; ++point) {
    const Numbers cell(rows.begin() + point * columns, rows.begin() + (point + 1) * columns);
    if (std::ranges::min(cell) >= 0) voxels[cell].push_back(point);
  }
  std::array<Numbers, 3> reduced;
  Numbers cells;
  std::vector<int64_t> inverse(feats.shape()[0], -1);
  for (const auto& [cell, points] : voxels) {
    for (const int64_t point : points) inverse[point] = std::ssize(cells) / columns;
    cells.insert(cells.end(), cell.begin(), cell.end());
    for (int64_t channel = 0; channel < channels; ++channel) {
      double most = -kInf;
      double total = 0;
      for (const int64_t point : points) {
        most = std::fmax(most, values[point * channels + channel]);
        total += values[point * channels + channel];
      }
      reduced[0].push_back(most);
      reduced[1].push_back(total);
      reduced[2].push_back(total / static_cast<double>(points.size()));
    }
  }
  const int64_t count = std::ssize(voxels);
  Arrays results;
  for (const Numbers& each : reduced) {
    results.push_back(array_of(feats.dtype(), {count, channels}, each));
  }
  results.push_back(array_of(coors.dtype(), {count, columns}, cells));
  results.push_back(longs({feats.shape()[0]}, inverse));
  return results;
}

/// Grids and limits are arguments, so that the calls of one helper share their kernels.
class Lidar : public OnEachDevice {
 protected:
  std::vector<Value> reals(const Numbers& numbers) {
    std::vector<Value> scalars;
    for (const double number : numbers) scalars.push_back(real(number));
    return scalars;
  }
  size_t checks() const { return ir::open_checks(graph.program({})).size(); }

  Array cells(const Array& points, const Space& space) {
    reset();
    const Value cloud = input(points);
    const std::vector<Value> size = reals(space.size);
    return run(dynamic_voxelize(cloud, size, reals(space.range)));
  }

  Arrays voxels_of(const Clouds& clouds, const Space& space, int64_t slots, int64_t limit) {
    const std::vector<Value> size = reals(space.size);
    const std::vector<Value> range = reals(space.range);
    const Value max_num_points = integer(slots);
    const Voxels result = voxelize(clouds, size, range, max_num_points, integer(limit));
    EXPECT_EQ(checks(), 0);
    return run_all({result.voxels, result.coors, result.counts});
  }
  Arrays voxels(const Array& points, const Space& space, int64_t slots, int64_t limit) {
    reset();
    return voxels_of(input(points), space, slots, limit);
  }

  std::vector<Value> scatters(const Value& feats, const Value& coors) {
    const VoxelFeatures most = dynamic_scatter(feats, coors);
    return {most.features, dynamic_scatter(feats, coors, "sum").features,
            dynamic_scatter(feats, coors, "mean").features, most.coors, most.inverse};
  }
  Arrays scattered(const Array& feats, const Array& coors) {
    reset();
    const Value rows = input(feats);
    const std::vector<Value> results = scatters(rows, input(coors));
    EXPECT_EQ(checks(), 0);
    return run_all(results);
  }

  Array canvas(const Array& features, const Array& coors, const Sizes& sizes,
               std::string_view out_of_range = "raise") {
    reset();
    const Value rows = input(features);
    const Value cells = input(coors);
    const Shape shape{integer(sizes[1]), integer(sizes[2])};
    return run(pillar_scatter(rows, cells, shape, integer(sizes[0]), out_of_range));
  }
};
DETFUSE_ON_EACH_DEVICE(Lidar);

/// For what needs no second back end, or is too large for the driver double and the interpreter.
class LidarOnCpu : public Lidar {
 protected:
  Device device() const override { return Device::cpu(); }

  /// Fails unless each back end needs at most `bytes` besides the inputs.
  Arrays run_within(int64_t bytes, const std::vector<Value>& outputs) {
    const Pipeline pipeline = graph.compile(outputs);
    const Plan plan = pipeline.explain(arguments, "sm_90");
    EXPECT_LE(plan.scratch_bytes + plan.output_bytes, bytes) << plan.to_string();
    reset_peak_memory();
    const size_t before = memory_stats().bytes_in_use;
    Arrays results = pipeline(arguments);
    EXPECT_LE(memory_stats().peak_bytes_in_use - before, bytes);
    return results;
  }
  Plan cuda_plan(const std::vector<Value>& outputs) const {
    return graph.compile(outputs).explain(arguments, "sm_90");
  }
};

TEST_P(Lidar, APointGetsItsCellAsZYX) {
  EXPECT_TRUE(
      same(cells(seven_points(), small_space()),
           ints({7, 3}, {0, 1, 2, 0, 0, 0, -1, -1, -1, 0, 1, 2, 0, 0, 3, 0, 1, 2, 0, 0, 0})));
  const Array points = random({300, 4}, -4, 4);
  EXPECT_TRUE(same(cells(points, room()), room().coors_of(points)));
  EXPECT_TRUE(same(cells(floats({0, 4}, {}), room()), ints({0, 3}, {})));
}

TEST_P(Lidar, APointOutsideOnAnyAxisIsDroppedOnAll) {
  for (const double far : {-2.01, 4.0, 1e30, -1e30, 0x1p34, kInf, -kInf, kNan}) {
    const Array points = floats({3, 4}, {far, 0, 0, 0, 1, far, 0, 0, 1, 0, far, 0});
    EXPECT_TRUE(same(cells(points, small_space()), filled({3, 3}, -1, DType::Int32))) << far;
  }
}

TEST_P(Lidar, TheRoundedNumberOfCellsDecidesWhereTheRangeEnds) {
  const auto along_x = [&](double x, double high) {
    return values_of(cells(floats({1, 4}, {x, 0, 0, 0}), {{0.25, 1, 1}, {0, 0, 0, high, 1, 1}}))[2];
  };
  EXPECT_EQ(along_x(9.99, 10.1), 39);
  EXPECT_EQ(along_x(10.05, 10.1), -1);
  EXPECT_EQ(along_x(10.22, 10.2), 40);
  EXPECT_EQ(along_x(10.05, 10.125), 40) << "a half rounds up";
}

TEST_P(Lidar, PointsOnALatticeTakeTheTrueQuotient) {
  constexpr int kSteps = 5000;
  Numbers rows;
  int moved = 0;
  for (int step = 0; step < kSteps; ++step) {
    const auto x = static_cast<float>(step * 0.01);
    rows.insert(rows.end(), {x, x, x, 0});
    moved += std::floor(x / 0.1F) != std::floor(x * (1 / 0.1F)) ? 1 : 0;
  }
  ASSERT_GT(moved, 10) << "a reciprocal must give other cells";
  const Array points = floats({kSteps, 4}, rows);
  const Space space{{0.1, 0.1, 0.1}, {0, 0, 0, 50, 50, 50}};
  EXPECT_TRUE(same(cells(points, space), space.coors_of(points)));
  reset();
  EXPECT_TRUE(same(run(dynamic_voxelize(input(points), space.sizes(), space.ends())),
                   space.coors_of(points)));
}

TEST_P(Lidar, VoxelsComeInTheOrderOfTheirFirstPoints) {
  const Arrays all = voxels(seven_points(), small_space(), 2, 9);
  EXPECT_TRUE(holds(all[0], {3, 2, 4}, {2.5,  1,    0, 10, 2, 0,  -2, 13, 0.5, -1, 1, 11,
                                        0.25, -0.5, 0, 16, 3, -2, 1,  14, 0,   0,  0, 0}));
  EXPECT_TRUE(same(all[1], ints({3, 3}, {0, 1, 2, 0, 0, 0, 0, 0, 3})));
  EXPECT_TRUE(same(all[2], ints({3}, {2, 2, 1})));
}

TEST_P(Lidar, KeptVoxelsGoOnFillingAfterTheLimitIsReached) {
  EXPECT_TRUE(same(voxels(seven_points(), small_space(), 5, 2)[2], ints({2}, {3, 2})));
}

TEST_P(Lidar, VoxelizeAgreesWithANaiveVoxelizer) {
  const std::array<int64_t, 3> cases[] = {{2500, 12, 1000},   {700, 3, 40}, {1, 2, 2},
                                          {40, 0, 5},         {40, 5, 0},   {0, 5, 5},
                                          {40, 64, INT64_MAX}};
  for (const auto [count, slots, limit] : cases) {
    const Array points = random({count, 4}, -4, 4);
    EXPECT_TRUE(all_same(voxels(points, room(), slots, limit),
                         naive_voxelize({points}, room(), slots, limit)))
        << count << " points, " << slots << " slots, " << limit << " voxels";
  }
}

TEST_P(Lidar, ACloudWithNoPointInRangeGivesNoVoxel) {
  for (const double x : {100.0, kNan}) {
    EXPECT_TRUE(all_same(voxels(filled({9, 4}, x), room(), 3, 5),
                         {floats({0, 3, 4}, {}), ints({0, 3}, {}), ints({0}, {})}));
  }
}

TEST_P(Lidar, AGridMayHaveMoreCellsThanAnInt32CanNumber) {
  const Space space{{0x1p-16, 0x1p-16, 0x1p-16}, {0, 0, 0, 2, 2, 2}};
  // The numbers of the first two cells are equal in their low 32 bits.
  const Array points = floats({3, 4}, {1, 1, 1, 7, 1, 1, 0.5, 8, 1, 1, 1, 9});
  const Arrays result = voxels(points, space, 2, 5);
  EXPECT_TRUE(holds(result[2], {2}, {2, 1}));
  EXPECT_TRUE(all_same(result, naive_voxelize({points}, space, 2, 5)));
}

TEST_P(Lidar, EachCloudOfAListHasItsOwnLimit) {
  for (const Sizes& counts : {Sizes{300, 0, 4, 200}, Sizes{0, 50}, Sizes{50}, Sizes{0, 0}}) {
    Arrays clouds;
    for (const int64_t count : counts) clouds.push_back(random({count, 4}, -4, 4));
    reset();
    EXPECT_TRUE(all_same(voxels_of(input_list(clouds), room(), 2, 30),
                         naive_voxelize(clouds, room(), 2, 30, true)));
  }
}

TEST_F(LidarOnCpu, AFixedListIsVoxelizedAsAListArgumentIs) {
  const Arrays clouds{random({90, 4}, -4, 4), random({0, 4}), random({20, 4}, -4, 4)};
  const List list{input(clouds[0]), input(clouds[1]), input(clouds[2])};
  EXPECT_TRUE(
      all_same(voxels_of(list, room(), 2, 30), naive_voxelize(clouds, room(), 2, 30, true)));
}

TEST_F(LidarOnCpu, ABatchGoesFromCloudsToCanvases) {
  const List clouds = input_list({floats({2, 3}, {3, 1, 0, 9, 9, 9}), floats({0, 3}, {}),
                                  floats({3, 3}, {3, 1, 0, 0, -1, 0, 3.5, 1, 0})});
  const Value coors = dynamic_voxelize(clouds, small_space().sizes(), small_space().ends());
  const VoxelFeatures sums = dynamic_scatter(input(floats({5, 1}, {1, 2, 4, 8, 16})), coors, "sum");
  const Arrays result =
      run_all({coors, pillar_scatter(sums.features, sums.coors, {2, 4}, clouds.length())});
  EXPECT_TRUE(
      holds(result[0], {5, 4}, {0, 0, 1, 3, 0, -1, -1, -1, 2, 0, 1, 3, 2, 0, 0, 0, 2, 0, 1, 3}));
  EXPECT_TRUE(holds(result[1], {3, 1, 2, 4},
                    {0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 20}));
}

TEST_F(LidarOnCpu, AListTakesTheSameLaunchesAtAnyLength) {
  const auto launches = [&](int64_t length) {
    reset();
    const List clouds = input_list(Arrays(length, random({1200 / length, 4})));
    const Voxels result = voxelize(clouds, room().sizes(), room().ends(), 4, 100);
    return cuda_plan({result.voxels, result.coors, result.counts}).kernels.size();
  };
  EXPECT_EQ(launches(1), launches(12));
  EXPECT_EQ(launches(1), launches(100));
}

TEST_F(LidarOnCpu, VoxelsKeepThePointsTypeWhateverTheirLayout) {
  const Array half = random({60, 4}, -4, 4, DType::Float16);
  EXPECT_TRUE(all_same(voxels(half, room(), 2, 30), naive_voxelize({half}, room(), 2, 30)));
  const Array points = random({60, 4}, -4, 4);
  EXPECT_TRUE(all_same(voxels(relaid(points, Layout::Reversed), room(), 2, 30),
                       naive_voxelize({points}, room(), 2, 30)));
}

TEST_F(LidarOnCpu, Float64PointsAreNotRounded) {
  const Array points = array_of(DType::Float64, {1, 3}, {1 - 1e-12, 0, 0});
  EXPECT_TRUE(holds(cells(points, small_space()), {1, 3}, {0, 1, 0}));
}

TEST_P(Lidar, ScatterReducesEachVoxelAndSortsThem) {
  const Arrays result =
      scattered(floats({6, 2}, {1, -1, 2, -2, 99, 99, 4, -4, 5, -5, 99, 99}),
                ints({6, 3}, {1, 0, 0, 0, 7, 2, -1, -1, -1, 1, 0, 0, 0, 2, 9, 1, 0, -1}));
  EXPECT_TRUE(holds(result[0], {3, 2}, {5, -5, 2, -2, 4, -1}));
  EXPECT_TRUE(holds(result[1], {3, 2}, {5, -5, 2, -2, 5, -5}));
  EXPECT_TRUE(holds(result[2], {3, 2}, {5, -5, 2, -2, 2.5, -2.5}));
  EXPECT_TRUE(same(result[3], ints({3, 3}, {0, 2, 9, 0, 7, 2, 1, 0, 0})));
  EXPECT_TRUE(same(result[4], longs({6}, {2, 1, -1, 2, 0, -1})));
}

TEST_P(Lidar, OnlyTheMaximumSkipsNan) {
  const Arrays result =
      scattered(floats({2, 2}, {kNan, kNan, -3, kNan}), filled({2, 3}, INT32_MAX, DType::Int32));
  EXPECT_TRUE(holds(result[0], {1, 2}, {-3, -kInf}));
  EXPECT_TRUE(holds(result[2], {1, 2}, {kNan, kNan}));
}

TEST_P(Lidar, ScatterAgreesWithANaiveOne) {
  // The coordinates are in [least, most).
  const std::array<int, 4> cases[] = {{2500, 5, -1, 6}, {400, 70, 0, 2}, {300, 3, 0, 1000},
                                      {20, 3, -3, 0},   {0, 3, 0, 1},    {20, 0, 0, 2}};
  for (const auto [count, channels, least, most] : cases) {
    const Array feats = random({count, channels});
    const Array coors = random({count, 3}, least, most, DType::Int32);
    EXPECT_TRUE(all_same(scattered(feats, coors), naive_scatter(feats, coors), 1e-5))
        << count << " points of " << channels << " channels";
  }
}

TEST_F(LidarOnCpu, ScatterTakesSamplesInAnyOrderAndSumsHalvesInFloat32) {
  const Array feats = filled({5000, 2}, 1, DType::Float16);
  const Array coors = random({5000, 4}, 0, 1.15, DType::Int64);
  const Arrays expected = naive_scatter(feats, coors);
  ASSERT_GT(values_of(expected[1])[0], 2048) << "a float16 sum would stop there";
  EXPECT_TRUE(all_same(scattered(feats, coors), expected));
}

TEST_F(LidarOnCpu, ScattersOverTheSameCoordinatesGroupThemOnce) {
  const Value feats = input(random({50, 4}));
  const Value coors = input(random({50, 3}, 0, 3, DType::Int32));
  const VoxelFeatures means = dynamic_scatter(feats, coors, "mean");
  const Value centred = feats - voxel_to_point(means.features, means.inverse);
  const Value both = means.features + dynamic_scatter(centred, coors).features;
  EXPECT_TRUE(same(run(both),
                   naive_scatter(std::get<Array>(arguments[0]), std::get<Array>(arguments[1]))[0],
                   1e-5));
  const Plan plan = explain({both});
  const auto sorts = [](const Plan::Kernel& kernel) { return kernel.schedule.starts_with("sort"); };
  EXPECT_EQ(std::ranges::count_if(plan.kernels, sorts), 1) << plan.to_string();
  EXPECT_EQ(plan.lengths.size(), 1);
  EXPECT_TRUE(plan.checks.empty());
}

TEST_P(Lidar, VoxelToPointGivesZerosForDroppedPoints) {
  const auto back = [&](const Array& features, const std::vector<int64_t>& inverse) {
    reset();
    const Value rows = input(features);
    return run(voxel_to_point(rows, input(longs({std::ssize(inverse)}, inverse))));
  };
  const Array features = floats({2, 2}, {1, 2, 3, kNan});
  EXPECT_TRUE(holds(back(features, {1, -1, 0, 0}), {4, 2}, {3, kNan, 0, 0, 1, 2, 1, 2}));
  EXPECT_TRUE(holds(back(floats({0, 2}, {}), {-1}), {1, 2}, {0, 0}));
  EXPECT_ERROR(back(features, {0, 2}), BoundsError,
               "voxel_to_point: inverse[1] is 2, but features has 2 rows");
  EXPECT_ERROR(back(features, {-2}), BoundsError, "inverse[0] is -2");
}

TEST_P(Lidar, PillarFeaturesAreOffsetsFromTheMeanAndTheCentre) {
  const Value points =
      input(floats({4, 4}, {2, 1, -2, 7, kNan, 0, 0, 8, 2.5, 0, 0, 9, 0, -1.5, 0, 6}));
  const Space space = small_space();
  const Value coors = dynamic_voxelize(points, space.sizes(), space.ends());
  const Value features =
      pillar_features(points, coors, space.sizes(), space.ends(), {.with_distance = true});
  EXPECT_EQ(checks(), 0);
  EXPECT_TRUE(
      holds(run(features), {4, 11}, {2,   1,    -2, 7, -0.25, 0.5,  -1, -0.5, 0,    -2, 3,    //
                                     0,   0,    0,  0, 0,     0,    0,  0,    0,    0,  0,    //
                                     2.5, 0,    0,  9, 0.25,  -0.5, 1,  0,    -1,   0,  2.5,  //
                                     0,   -1.5, 0,  6, 0,     0,    0,  -0.5, -0.5, 0,  1.5}));
}

TEST_F(LidarOnCpu, PillarFeaturesHaveOnlyTheColumnsAskedFor) {
  const Value points = input(floats({2, 3}, {2, 1, -2, 1, 1, 1}));
  const Value coors = input(ints({2, 4}, {5, 0, 1, 2, 5, -1, -1, -1}));
  const auto with = [&](const PillarFeatureOptions& options) {
    return run(
        pillar_features(points, coors, small_space().sizes(), small_space().ends(), options));
  };
  EXPECT_TRUE(holds(with({false, true, false}), {2, 6}, {2, 1, -2, -0.5, 0, -2, 0, 0, 0, 0, 0, 0}));
  EXPECT_TRUE(holds(with({false, false, false}), {2, 3}, {2, 1, -2, 0, 0, 0}));
}

TEST_P(Lidar, TheCanvasIgnoresZAndTheLastPillarWins) {
  const Array coors = ints({4, 4}, {1, 0, 0, 2, 0, 5, 1, 0, 1, -1, 0, 2, 0, 0, 0, 1});
  EXPECT_TRUE(holds(canvas(floats({4, 2}, {1, 2, 3, 4, 5, 6, 7, 8}), coors, {2, 2, 3}),
                    {2, 2, 2, 3},
                    {0, 7, 0, 3, 0, 0, 0, 8, 0, 4, 0, 0, 0, 0, 5, 0, 0, 0, 0, 0, 6, 0, 0, 0}));
  EXPECT_TRUE(
      same(canvas(floats({0, 2}, {}), ints({0, 4}, {}), {1, 2, 3}), filled({1, 2, 2, 3}, 0)));
}

TEST_P(Lidar, APillarOffTheCanvasRaisesOrIsDropped) {
  const auto second_at = [&](double sample, double y, double x, std::string_view mode = "raise") {
    return canvas(floats({2, 1}, {1, 2}), ints({2, 4}, {0, 0, 0, 0, sample, 0, y, x}), {2, 2, 3},
                  mode);
  };
  EXPECT_ERROR(second_at(0, 0, 3), BoundsError,
               "pillar_scatter: x of coors[1] is 3, but output_shape has 3 columns (valid: 0..2)");
  EXPECT_ERROR(second_at(0, -1, 0), BoundsError,
               "y of coors[1] is -1, but output_shape has 2 rows");
  EXPECT_ERROR(second_at(2, 0, 0), BoundsError,
               "the sample of coors[1] is 2, but batch_size has 2 samples");
  EXPECT_TRUE(holds(second_at(1, 1, 2), {2, 1, 2, 3}, {1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2}));
  EXPECT_TRUE(
      holds(second_at(0, 0, 3, "drop"), {2, 1, 2, 3}, {1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}));
}

TEST_P(Lidar, FusedPillarsWaitOnceAndRefuseACanvasThatIsTooSmall) {
  const Space space{{1, 2, 8}, {-3, -3, -4, 3, 3, 4}};
  const auto build = [&](const Array& points, const Array& feats, int64_t columns) {
    reset();
    const Value coors = dynamic_voxelize(input(points), space.sizes(), space.ends());
    const VoxelFeatures most = dynamic_scatter(input(feats), coors);
    return pillar_scatter(most.features, most.coors, {3, integer(columns)});
  };
  const Array points = random({600, 4}, -4, 4);
  const Array feats = random({600, 20});
  const Arrays voxels = naive_scatter(feats, space.coors_of(points));
  ASSERT_EQ(voxels[0].shape()[0], 18) << "every cell should be occupied";
  const Numbers most = values_of(voxels[0]);
  Numbers expected(most.size());
  for (size_t i = 0; i < most.size(); ++i) expected[i % 20 * 18 + i / 20] = most[i];

  EXPECT_ERROR(run(build(points, feats, 5)), BoundsError,
               "x of coors[5] is 5, but output_shape has 5 columns");
  EXPECT_TRUE(same(run(build(random({0, 4}), random({0, 20}), 5)), filled({1, 20, 3, 5}, 0)));
  const Value image = build(points, feats, 6);
  EXPECT_TRUE(holds(run(image), {1, 20, 3, 6}, expected));

  if (!device().is_cuda() || !cudouble::double_loaded()) return;
  const Pipeline pipeline = graph.compile({image});
  const std::vector<Argument> moved = on_device(arguments);
  EXPECT_EQ(cudouble::waits_of([&] { pipeline(moved); }), 1);
}

TEST_P(Lidar, TheNumberOfPointsMayComeFromData) {
  const Array points = random({400, 4}, -4, 4);
  const Numbers rows = values_of(points);
  Numbers bright;
  for (auto row = rows.begin(); row != rows.end(); row += 4) {
    if (row[3] > 0) bright.insert(bright.end(), row, row + 4);
  }
  const Array kept = floats({std::ssize(bright) / 4, 4}, bright);
  Arrays expected = naive_voxelize({kept}, room(), 2, 50);
  const Arrays reduced = naive_scatter(kept, room().coors_of(kept));
  expected.insert(expected.end(), {reduced[2], reduced[3], reduced[4]});

  const Value all = input(points);
  const Value cloud = all(gt(all(Slice{}, 3), 0));
  const Voxels hard = voxelize(cloud, room().sizes(), room().ends(), 2, 50);
  const VoxelFeatures means =
      dynamic_scatter(cloud, dynamic_voxelize(cloud, room().sizes(), room().ends()), "mean");
  EXPECT_TRUE(all_same(
      run_all({hard.voxels, hard.coors, hard.counts, means.features, means.coors, means.inverse}),
      expected, 1e-5));
}

TEST_P(Lidar, PaddingNeverReachesTheCanvas) {
  const Value points = input(seven_points());
  const Voxels hard = voxelize(points, small_space().sizes(), small_space().ends(), 2, 5);
  const Value image = pillar_scatter(unsqueeze(hard.counts, 1), hard.coors, {2, 4});
  const Padded result = graph.compile({hard.counts, image}).run_padded(on_device(arguments));
  result.check();
  EXPECT_TRUE(holds(result.lengths.at(0).value.to(Device::cpu()), {}, {3}));
  EXPECT_TRUE(holds(result.outputs[0].to(Device::cpu()), {5}, {2, 2, 1, 0, 0}));
  EXPECT_TRUE(holds(result.outputs[1].to(Device::cpu()), {1, 1, 2, 4}, {2, 0, 0, 1, 0, 0, 2, 0}));
}

TEST_F(LidarOnCpu, TenSweepsOfPillarsTakeTwentyLaunchesAndNoCheck) {
  const Value points = input(Array::empty(DType::Float32, {347'000, 5}));
  const Value feats = input(Array::empty(DType::Float32, {347'000, 64}));
  const VoxelFeatures most =
      dynamic_scatter(feats, dynamic_voxelize(points, {0.25, 0.25, 8}, {-50, -50, -5, 50, 50, 3}));
  const Plan plan = cuda_plan({pillar_scatter(most.features, most.coors, {400, 400})});
  EXPECT_LE(plan.kernels.size(), 20) << plan.to_string();
  EXPECT_TRUE(plan.checks.empty()) << "the grid fits the canvas";
}

/// Point i has the feature i % 1000 + c in channel c. It is made in the graph, to keep the test
/// small.
Value ramp(const Value& points, int64_t channels) {
  return compute(points.graph(), {points.size(0), channels}, [](const std::vector<Value>& at) {
    return to(remainder(at[0], 1000) + at[1], DType::Float32);
  });
}

TEST_F(LidarOnCpu, OneCrowdedVoxelTakesMemoryByItsPoints) {
  constexpr int64_t kPoints = 84'000;
  const Value coors = input(filled({kPoints, 3}, 7, DType::Int32));
  const Arrays result = run_within(4 * kPoints * 64 * 4, scatters(ramp(coors, 64), coors));
  Numbers most;
  Numbers means;
  for (int channel = 0; channel < 64; ++channel) {
    most.push_back(999 + channel);
    means.push_back(499.5 + channel);
  }
  EXPECT_TRUE(holds(result[0], {1, 64}, most));
  EXPECT_TRUE(holds(result[2], {1, 64}, means, 1e-5));
  EXPECT_TRUE(same(result[4], filled({kPoints}, 0, DType::Int64)));
}

TEST_F(LidarOnCpu, TenSweepsInFiveMetreVoxelsTakeMemoryByTheirPoints) {
  // As in a sweep, most points are near the sensor.
  constexpr int64_t kPoints = 347'000;
  Numbers rows = values_of(random({kPoints, 3}));
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = std::pow(rows[i], 9) * (i % 3 < 2 ? 60 : 6);
  const Array points = floats({kPoints, 3}, rows);
  const Space space{{5, 5, 5}, {-50, -50, -5, 50, 50, 5}};
  const Value cloud = input(points);
  const VoxelFeatures most =
      dynamic_scatter(ramp(cloud, 64), dynamic_voxelize(cloud, space.sizes(), space.ends()));
  const Arrays result = run_within(kPoints * 100, {most.features, most.coors, most.inverse});

  Numbers first_channel(kPoints);
  for (int point = 0; point < kPoints; ++point) first_channel[point] = point % 1000;
  const Arrays expected =
      naive_scatter(floats({kPoints, 1}, first_channel), space.coors_of(points));
  Numbers features;
  for (const double first : values_of(expected[0])) {
    for (int channel = 0; channel < 64; ++channel) features.push_back(first + channel);
  }
  EXPECT_TRUE(holds(result[0], {expected[0].shape()[0], 64}, features));
  EXPECT_TRUE(same(result[1], expected[3]));
  EXPECT_TRUE(same(result[2], expected[4]));
}

TEST_F(LidarOnCpu, BadArgumentsAreNamed) {
  const Value points = input(random({5, 4}));
  const Value coors = input(filled({5, 3}, 0, DType::Int32));
  const std::vector<Value> size = room().sizes();
  const std::vector<Value> range = room().ends();
  EXPECT_ERROR(dynamic_voxelize(input(random({5, 2})), size, range), ShapeError,
               "dynamic_voxelize: points must be [P, F] with x, y and z first, got [5, 2]");
  EXPECT_ERROR(dynamic_voxelize(input_list({random({5, 3}), random({5, 4})}), size, range),
               ShapeError, "sizes must agree");
  EXPECT_ERROR(dynamic_voxelize(points, {1, 1}, range), ShapeError, "must have 3 entries, got 2");
  EXPECT_ERROR(dynamic_voxelize(points, {1, 0, 1}, range), ShapeError, "must be positive");
  EXPECT_ERROR(dynamic_voxelize(points, {1, 1, 20}, range), ShapeError, "voxels along z");
  EXPECT_ERROR(dynamic_voxelize(points, size, {0, kNan, 0, 9, 9, 9}), ShapeError, "voxels along y");
  EXPECT_ERROR(dynamic_voxelize(points, {1e-7, 1e-7, 1e-7}, range), ShapeError, "2^62 cells");
  EXPECT_ERROR(voxelize(points, size, range, -1, 5), ShapeError,
               "max_num_points must not be negative");
  EXPECT_ERROR(dynamic_scatter(points, coors, "min"), ArgumentError, "reduce_type must be one of");
  EXPECT_ERROR(dynamic_scatter(points, points), DTypeError, "coors must be integers");
  EXPECT_ERROR(dynamic_scatter(coors, coors), DTypeError, "feats must be floating point");
  EXPECT_ERROR(dynamic_scatter(points, input(filled({5, 2}, 0, DType::Int32))), ShapeError,
               "coors must be [N, 3] or [N, 4], got [5, 2]");
  EXPECT_ERROR(dynamic_scatter(input(random({6, 4})), coors), ShapeError,
               "a row for each of the 6 rows of feats, got [5, 3]");
  EXPECT_ERROR(voxel_to_point(points, coors), ShapeError, "inverse must be [P]");
  EXPECT_ERROR(pillar_scatter(points, coors, {4}), ShapeError, "output_shape must have 2 entries");
  EXPECT_ERROR(pillar_scatter(points, coors, {4, 4}, 2), ShapeError, "coors has no sample column");
}

}  // namespace
}  // namespace detfuse::test
