#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Pad);
DETFUSE_DEVICE_SUITE(Interpolate);
DETFUSE_DEVICE_SUITE(GridSample);
using Resampling = Fixture;

/// A [1, 1, 1, n] image.
Array row(const std::vector<double>& values, DType dtype = DType::Float32) {
  return array_of(dtype, {1, 1, 1, static_cast<int64_t>(values.size())}, values);
}

/// A grid that visits `xs` along the middle of an image.
Array along_x(const std::vector<double>& xs) {
  std::vector<double> points;
  for (const double x : xs) points.insert(points.end(), {x, 0});
  return floats({1, 1, static_cast<int64_t>(xs.size()), 2}, points);
}

TEST_P(Pad, ConstantFillsAndCrops) {
  const Value x = input(iota({2, 7}));
  EXPECT_TRUE(
      holds(run(pad(x, {-5, 1, 1, 0}, "constant", 9)), {3, 3}, {9, 9, 9, 5, 6, 9, 12, 13, 9}));
}

TEST_P(Pad, ConstantPadsAnEmptyInputAndMayLeaveNothing) {
  const Value x = input(iota({0}));
  const ir::Program program = graph.program({pad(x, {integer(1), 1})});
  EXPECT_TRUE(holds(run(program, arguments)[0], {2}, {0, 0}));
  EXPECT_TRUE(holds(run(program, {iota({3}), int64_t{-4}})[0], {0}, {}));
  EXPECT_ERROR(run(program, {iota({3}), int64_t{-5}}), ShapeError,
               "pad: [-5, 1] crops more than there is of [3]");
}

TEST_P(Pad, OtherModesRepeatTheInput) {
  const Value x = input(iota({4}));
  const auto out =
      run_all({pad(x, {3, 2}, "reflect"), pad(x, {3, 2}, "replicate"), pad(x, {3, 2}, "circular")});
  EXPECT_TRUE(holds(out[0], {9}, {3, 2, 1, 0, 1, 2, 3, 2, 1}));
  EXPECT_TRUE(holds(out[1], {9}, {0, 0, 0, 0, 1, 2, 3, 3, 3}));
  EXPECT_TRUE(holds(out[2], {9}, {1, 2, 3, 0, 1, 2, 3, 0, 1}));
}

TEST_P(Pad, OnlyCircularCropsBeforeItRepeats) {
  const Value x = input(iota({5}));
  const auto out = run_all(
      {pad(x, {-2, 3}, "reflect"), pad(x, {3, -2}, "replicate"), pad(x, {-2, 3}, "circular")});
  EXPECT_TRUE(holds(out[0], {6}, {2, 3, 4, 3, 2, 1}));
  EXPECT_TRUE(holds(out[1], {6}, {0, 0, 0, 0, 1, 2}));
  EXPECT_TRUE(holds(out[2], {6}, {2, 3, 4, 2, 3, 4}));
}

TEST_P(Pad, AmountsMayFollowTheInputsSize) {
  const Value x = input(filled({1, 1}, 1));
  const ir::Program program = graph.program({pad(x, {0, -x.size(1) % 4, 0, -x.size(0) % 4})});
  EXPECT_EQ(run(program, {filled({5, 39}, 1)})[0].shape(), (Sizes{8, 40}));
  EXPECT_TRUE(same(run(program, {filled({4, 8}, 1)})[0], filled({4, 8}, 1)));
}

TEST_P(Interpolate, NearestFindsItsSourceInFloat32) {
  const Value x = input(iota({1, 1, 39}, DType::Int32));
  const auto out = run_all(
      {interpolate(x, {.size = {33}}), interpolate(x, {.size = {33}, .mode = "nearest-exact"})});
  // 11 * 39 / 33 is 13, and just under that in float32.
  EXPECT_EQ(values_of(out[0])[11], 12);
  EXPECT_EQ(values_of(out[0]).back(), 37);
  EXPECT_EQ(values_of(out[1])[11], 13);
  EXPECT_EQ(values_of(out[1]).back(), 38);
}

TEST_P(Interpolate, BilinearSamplesAtPixelCentres) {
  const Value x = input(floats({1, 1, 2, 2}, {0, 4, 8, 12}));
  EXPECT_TRUE(holds(run(interpolate(x, {.scale_factor = {2}, .mode = "bilinear"})), {1, 1, 4, 4},
                    {0, 1, 3, 4, 2, 3, 5, 6, 6, 7, 9, 10, 8, 9, 11, 12}));
}

TEST_P(Interpolate, AlignedCornersMapOntoEachOther) {
  const Value x = input(floats({1, 1, 2, 2}, {0, 4, 8, 12}));
  const Value y = interpolate(x, {.size = {1, 5}, .mode = "bilinear", .align_corners = true});
  EXPECT_TRUE(same(run(y), row({0, 1, 2, 3, 4})));
}

TEST_P(Interpolate, OneGraphResizesBetweenAnySizes) {
  const Value x = input(iota({1, 1, 1, 1}));
  const Value height = integer(1);
  const ir::Program program =
      graph.program({interpolate(x, {.size = {height, integer(1)}, .mode = "bilinear"})});
  for (const Sizes& s : {Sizes{1, 1, 5, 3}, {37, 301, 2, 1}, {9, 1500, 4, 13}, {5, 7, 67, 259}}) {
    EXPECT_EQ(run(program, {random({2, 3, s[0], s[1]}), s[2], s[3]})[0].shape(),
              (Sizes{2, 3, s[2], s[3]}));
  }
  EXPECT_TRUE(
      holds(run(program, {iota({0, 3, 4, 4}), int64_t{2}, int64_t{2}})[0], {0, 3, 2, 2}, {}));
}

TEST_P(Interpolate, BicubicOvershootsAStep) {
  // At a quarter, Keys' weights for a = -0.75 are (-27, 225, 67, -9) / 256.
  const Value x = input(row({0, 0, 256, 256}));
  EXPECT_TRUE(same(run(interpolate(x, {.size = {1, 8}, .mode = "bicubic"})),
                   row({0, -9, -27, 58, 198, 283, 265, 256})));
}

TEST_P(Interpolate, BytesAreRoundedAndSaturate) {
  const Value x = input(row({0, 0, 255, 255}, DType::UInt8));
  EXPECT_TRUE(same(run(interpolate(x, {.size = {1, 8}, .mode = "bicubic"})),
                   row({0, 0, 0, 58, 197, 255, 255, 255}, DType::UInt8)));
}

TEST_P(Interpolate, AntialiasWidensTheFilterAndRenormalisesAtTheEdges) {
  // Halving weighs four pixels by (1, 3, 3, 1) / 8, and three at an edge by (3, 3, 1) / 7.
  const Value x = input(row({7, 0, 56, 0, 0, 14}));
  const Value y = interpolate(x, {.size = {1, 3}, .mode = "bilinear", .antialias = true});
  EXPECT_TRUE(same(run(y), row({11, 21, 6}), 1e-6));
}

TEST_P(Interpolate, CubicAntialiasKeepsARampAwayFromTheEdges) {
  const Value x = input(iota({1, 1, 30, 60}));
  const Array y = run(interpolate(x, {.size = {10, 20}, .mode = "bicubic", .antialias = true}));
  // Output (4, 7) is centred on input (13, 22).
  EXPECT_NEAR(values_of(y)[4 * 20 + 7], 13 * 60 + 22, 1e-3);
}

TEST_F(Resampling, AFactorSetsTheStepUnlessItIsRecomputed) {
  const Value x = input(iota({1, 1, 5}));
  const auto out = run_all(
      {interpolate(x, {.scale_factor = {0.5}, .mode = "linear"}),
       interpolate(x, {.scale_factor = {0.5}, .mode = "linear", .recompute_scale_factor = true}),
       interpolate(x, {.scale_factor = {1.09}, .mode = "linear"})});
  EXPECT_TRUE(holds(out[0], {1, 1, 2}, {0.5, 2.5}));
  EXPECT_TRUE(holds(out[1], {1, 1, 2}, {0.75, 3.25}));
  EXPECT_TRUE(same(out[2], iota({1, 1, 5})));
}

TEST_F(Resampling, AFactorThatKeepsTheSizeMovesOnlyPlainBicubic) {
  const Array pixels = row({0, 0, 0, 8, 0});
  const Value x = input(pixels);
  InterpolateOptions options{.scale_factor = {1.09}, .mode = "bicubic"};
  EXPECT_FALSE(same(run(interpolate(x, options)), pixels, 0.01));
  options.antialias = true;
  EXPECT_TRUE(same(run(interpolate(x, options)), pixels));
}

TEST_F(Resampling, TrilinearBlendsThreeAxes) {
  const Value x = input(iota({1, 1, 2, 2, 2}, DType::Float16));
  EXPECT_TRUE(same(run(interpolate(x, {.size = {1}, .mode = "trilinear"})),
                   filled({1, 1, 1, 1, 1}, 3.5, DType::Float16)));
}

TEST_P(GridSample, BilinearBlendsFourPixels) {
  const Value x = input(floats({1, 2, 2, 2}, {0, 4, 8, 12, 1, 1, 1, 1}));
  const Value grid = input(floats({1, 1, 3, 2}, {0, 0, 0.5, -0.5, -0.25, 0.5}));
  EXPECT_TRUE(holds(run(grid_sample(x, grid)), {1, 2, 1, 3}, {6, 4, 9, 1, 1, 1}));
}

TEST_P(GridSample, PaddingModesDifferOutsideTheImage) {
  const Value x = input(row({10, 20, 30, 40}));
  // Pixels -0.5, -2, 4.5, and two that are not finite.
  const Value grid = input(along_x({-1, -1.75, 1.5, kNan, kInf}));
  const auto out = run_all({grid_sample(x, grid), grid_sample(x, grid, "bilinear", "border"),
                            grid_sample(x, grid, "bilinear", "reflection")});
  EXPECT_TRUE(same(out[0], row({5, 0, 0, kNan, kNan})));
  EXPECT_TRUE(same(out[1], row({10, 10, 40, 10, 40})));
  EXPECT_TRUE(same(out[2], row({10, 20, 35, 10, 10})));
}

TEST_P(GridSample, NearestRoundsHalvesToEven) {
  const Value x = input(row({10, 20, 30, 40, 50}));
  // Pixels 0.5, 1.5, 2.5, 4.5, 5 and one far away.
  const Value grid = input(along_x({-0.75, -0.25, 0.25, 1.25, 1.5, -1e30}));
  EXPECT_TRUE(
      same(run(grid_sample(x, grid, "nearest", "zeros", true)), row({10, 30, 30, 50, 0, 0})));
}

TEST_P(GridSample, BicubicPadsEachTap) {
  const Value x = input(row({0, 0, 256, 256}));
  // Pixels 1.25 and 2.25; the last tap of the second is outside.
  const Value grid = input(along_x({-0.125, 0.375}));
  const auto out =
      run_all({grid_sample(x, grid, "bicubic"), grid_sample(x, grid, "bicubic", "border")});
  EXPECT_TRUE(same(out[0], row({58, 292})));
  EXPECT_TRUE(same(out[1], row({58, 283})));
}

TEST_F(Resampling, AVolumesGridHoldsXFirst) {
  const Value x = input(iota({1, 1, 2, 2, 2}));
  const Value grid = input(floats({1, 1, 1, 3, 3}, {1, -1, -1, -1, -1, 1, 0, 0, 0}));
  EXPECT_TRUE(
      holds(run(grid_sample(x, grid, "bilinear", "zeros", true)), {1, 1, 1, 1, 3}, {1, 4, 3.5}));
}

TEST_F(Resampling, NoneNeedsARunTimeCheck) {
  const Value x = input(iota({1, 2, 5, 6}));
  const Value grid = input(along_x({0}));
  const Value n = integer(2);
  std::vector<Value> results;
  for (const char* mode : {"constant", "reflect", "replicate", "circular"}) {
    results.push_back(pad(x, {n, -1, -n, 2}, mode));
  }
  for (const char* mode : {"nearest", "nearest-exact", "bilinear", "bicubic"}) {
    results.push_back(interpolate(x, {.scale_factor = {real(1.5)}, .mode = mode}));
  }
  results.push_back(interpolate(x, {.size = {n}, .mode = "bicubic", .antialias = true}));
  for (const char* mode : {"nearest", "bilinear", "bicubic"}) {
    results.push_back(grid_sample(x, grid, mode, "reflection"));
  }
  EXPECT_EQ(explain(results).checks, std::vector<std::string>{});
}

TEST_F(Resampling, ErrorsNameTheOpAndWhatWasGiven) {
  const Value x = input(iota({1, 1, 3, 4}));
  const Value grid = input(along_x({0}));
  EXPECT_ERROR(pad(x, {1, 2, 3}), ShapeError, "for each axis of [1, 1, 3, 4], got [1, 2, 3]");
  EXPECT_ERROR(pad(x, {4, 0}, "reflect"), ShapeError, "pad: reflect needs amounts less than");
  EXPECT_ERROR(pad(x, {0, 5}, "circular"), ShapeError, "at most once, got [0, 5]");
  EXPECT_ERROR(pad(x(Ellipsis{}, Slice{4}), {1, 1}, "replicate"), ShapeError, "nothing to repeat");
  EXPECT_ERROR(pad(x, {1, 1}, "reflect", 3), ArgumentError, "takes a value");
  EXPECT_ERROR(pad(to(x, DType::UInt8), {1, 1}, "constant", -1), ArgumentError,
               "pad: value is -1, which does not fit in uint8");
  EXPECT_ERROR(interpolate(x, {}), ArgumentError, "interpolate: give either size or scale_factor");
  EXPECT_ERROR(interpolate(x, {.size = {2, 2, 2}}), ShapeError, "size needs 1 or 2 entries");
  EXPECT_ERROR(interpolate(x, {.scale_factor = {0.3}}), ShapeError,
               "must be positive, got input [1, 1, 3, 4] and output size [0, 1]");
  EXPECT_ERROR(interpolate(x, {.scale_factor = {kNan}}), ShapeError, "must be positive");
  EXPECT_ERROR(interpolate(x, {.scale_factor = {1e12}}), ShapeError, "must be below 2^31");
  EXPECT_ERROR(interpolate(x(0), {.size = {2}, .mode = "bilinear"}), ShapeError, "got [1, 3, 4]");
  EXPECT_ERROR(interpolate(x, {.size = {2}, .mode = "area"}), ArgumentError, R"(got "area")");
  EXPECT_ERROR(interpolate(x, {.size = {2}, .align_corners = true}), ArgumentError,
               "align_corners");
  EXPECT_ERROR(interpolate(x, {.size = {2}, .antialias = true}), ArgumentError, "antialias needs");
  EXPECT_ERROR(interpolate(x > 0, {.size = {2}, .mode = "bicubic"}), DTypeError, "got bool");
  EXPECT_ERROR(grid_sample(x, x), ShapeError,
               "grid_sample: grid must be [N, Ho, Wo, 2] for input [1, 1, 3, 4], got [1, 1, 3, 4]");
  EXPECT_ERROR(grid_sample(x > 0, grid), DTypeError, "input must be floating point, got bool");
}

}  // namespace
}  // namespace detfuse::test
