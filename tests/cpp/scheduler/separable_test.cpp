#include <gmock/gmock.h>

#include <cmath>

#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

using testing::HasSubstr;
using testing::Not;
using Values = std::vector<Value>;

/// Boxes of image 0, from their corners.
Array rois(const std::vector<std::array<double, 4>>& boxes) {
  std::vector<double> rows;
  for (const auto& [x1, y1, x2, y2] : boxes) rows.insert(rows.end(), {0, x1, y1, x2, y2});
  return floats({std::ssize(boxes), 5}, rows);
}

/// Those that are small, inverted, partly or wholly off the map, huge, and not finite.
Array odd_rois() {
  return rois({{2, 3, 17, 12},
               {5, 5, 5.2, 5.1},
               {17, 12, 2, 3},
               {-9, -4, 8, 50},
               {90, 2, 99, 9},
               {-1e6, -3e5, 2e6, 1e6},
               {1, kNan, 4, 6},
               {0, 0, kInf, 5}});
}

class Separable : public OnEachDevice {
 protected:
  std::string plan_of(const Value& y) { return explain({y}).to_string(); }

  using Sample = std::function<Value(const Value& low, const Value& high, const Value& part)>;

  /// The mean of `sample` at about one place for each cell of bin `number`, as a user writes it.
  Value bin_mean(const Value& from, const Value& length, const Value& number, const Value& size,
                 const Sample& sample) {
    const Value samples = ceil(length);
    const auto term = [&](const Value& i) {
      const Value at = from + number * length + (i + 0.5) * length / samples;
      const Value low = clamp(to(at, DType::Int64), 0, size - 1);
      return where(at >= 0, sample(low, minimum(low + 1, size - 1), at - floor(at)), 0);
    };
    return reduce(graph, 0, to(samples, DType::Int64), term) / maximum(samples, 1);
  }

  /// x is [C, H, W], and `spans` has each region's first row and column, and its bins' two sides.
  /// `blend` mixes two taps by a fraction.
  Value pooled(const Value& x, const Value& spans, bool channels_last,
               const std::function<Value(const Value&, const Value&, const Value&)>& blend) {
    const Shape shape = channels_last ? Shape{spans.size(0), 2, 3, x.size(0)}
                                      : Shape{spans.size(0), x.size(0), 2, 3};
    return compute(graph, shape, [&](const Values& at) {
      const Value& k = at[0];
      const Value& c = at[channels_last ? 3 : 1];
      const auto along_row = [&](const Value& y) {
        return bin_mean(spans(k, 1), spans(k, 3), at[channels_last ? 2 : 3], x.size(2),
                        [&](const Value& low, const Value& high, const Value& part) {
                          return blend(load(x, {c, y, low}), load(x, {c, y, high}), part);
                        });
      };
      return bin_mean(spans(k, 0), spans(k, 2), at[channels_last ? 1 : 2], x.size(1),
                      [&](const Value& low, const Value& high, const Value& part) {
                        return blend(along_row(low), along_row(high), part);
                      });
    });
  }
};
DETFUSE_ON_EACH_DEVICE(Separable);

Value weighted(const Value& a, const Value& b, const Value& t) { return (1 - t) * a + t * b; }

TEST_P(Separable, PoolsOddBoxesOfAnyChannelsWithTheSameBitsInEveryLayout) {
  const Value x = input(random({1, 9, 20, 24}));
  const Value y = roi_align(x, input(odd_rois()), {3, 2}, 1, -1, true);
  EXPECT_THAT(plan_of(y), HasSubstr("separable: lists of cells for 3 x 2 bins"));
  for (const int64_t channels : {1, 21, 262}) {
    const Array maps = random({1, channels, 20, 24});
    arguments[0] = maps;
    const Array expected = run(y);
    if (channels == 1) continue;
    arguments[0] = relaid(maps, Layout::ChannelsLast);
    EXPECT_THAT(plan_of(y), HasSubstr("adjacent channels"));
    EXPECT_TRUE(same(run(y), expected));
  }
  arguments[0] = random({1, 9, 0, 24});
  run(y);
}

TEST_P(Separable, TakesSeveralPassesOverLongBinsAndSeveralTilesOverMany) {
  const Value x = input(random({1, 9, 70, 90}, -1, 1, DType::Float16));
  const Value boxes = input(rois({{1, 2, 88, 69}, {3, 3, 9, 60}, {-20, 30, 80, 33}}));
  run(roi_align(x, boxes, {1, 2}));
  run(roi_align(x, boxes, {2, 35}, 1, 20));
  const Value y = roi_align(x, boxes, {13, 9}, 1, 2);
  EXPECT_THAT(plan_of(y), HasSubstr("7 x 9 bins"));
  run_all({y, to(y, DType::Float32) > 0});
}

TEST_P(Separable, NeverReadsACellBetweenSamples) {
  // The samples lie at 2.5, 7.5 and so on.
  std::vector<double> cells;
  for (int i = 0; i < 8 * 10 * 20; ++i) {
    const auto is_read = [](int at) { return at % 5 == 2 || at % 5 == 3; };
    cells.push_back(is_read(i % 20) && is_read(i / 20 % 10) ? 3 : i % 2 == 0 ? kNan : kInf);
  }
  const Value x = input(floats({1, 8, 10, 20}, cells));
  const Value y = roi_align(x, input(rois({{0, 0, 20, 10}})), {1, 2}, 1, 2);
  EXPECT_THAT(plan_of(y), HasSubstr("separable"));
  EXPECT_TRUE(holds(run(y), {1, 8, 1, 2}, std::vector<double>(16, 3)));
}

TEST_P(Separable, TakesAUsersOwnSumsInEitherOrderOfAxes) {
  const Value x = input(random({10, 30, 50}));
  // The last has no columns of samples, and divides their empty sum by NaN.
  const Value spans =
      input(floats({4, 4}, {1, 2, 3.3, 2.1, -4, -3, 2.5, 17.2, 28, 40, 0.4, 6, 1, 2, 3, kNan}));
  const auto lerp = [](const Value& a, const Value& b, const Value& t) { return a + t * (b - a); };
  const Value first = pooled(x, spans, false, weighted);
  EXPECT_THAT(plan_of(first), HasSubstr("separable"));
  EXPECT_TRUE(std::isnan(values_of(run(first)).back()));
  const Value last = pooled(x, spans, true, lerp);
  EXPECT_THAT(plan_of(last), HasSubstr("separable"));
  run(last);
}

TEST_P(Separable, LeavesSumsThatAreNotLinearOrNotOnAGrid) {
  const Value x = input(random({10, 30, 50}));
  const Value spans = input(floats({1, 4}, {1, 2, 3.3, 2.1}));
  const auto greatest = [](const Value& a, const Value& b, const Value&) { return maximum(a, b); };
  const auto offset = [](const Value& a, const Value& b, const Value& t) { return a + b + t; };
  EXPECT_THAT(plan_of(pooled(x, spans, false, greatest)), Not(HasSubstr("separable")));
  EXPECT_THAT(plan_of(pooled(x, spans, false, offset)), Not(HasSubstr("separable")));
  const auto slope = [](const Value& a, const Value& b, const Value& t) { return t * (b - a); };
  EXPECT_THAT(plan_of(pooled(x, spans, false, slope)), Not(HasSubstr("separable")));

  const Value turned = input(floats({1, 6}, {0, 9, 9, 8, 6, 30}));
  EXPECT_THAT(plan_of(roi_align_rotated(unsqueeze(x, 0), turned, {2, 2})),
              Not(HasSubstr("separable")));
  // So many samples need a compensated sum.
  EXPECT_THAT(plan_of(roi_align(unsqueeze(x, 0), input(odd_rois()), {2, 2}, 1, 100)),
              Not(HasSubstr("separable")));
}

TEST_P(Separable, FindsItsBoxInAListWithoutALaunchOnAGpu) {
  const Value x = input(random({3, 8, 20, 24}));
  const List boxes = input_list({floats({1, 4}, {2, 3, 17, 12}), floats({0, 4}, {}),
                                 floats({2, 4}, {1, 1, 9, 9, 4, 0, 23, 8})});
  const Value y = roi_align(x, boxes, {2, 2});
  EXPECT_EQ(explain({y}).kernels.size(), device().is_cuda() ? 1 : 3);
  run(y);
  const Value greatest = roi_pool(x, boxes, {2, 2});
  EXPECT_EQ(explain({greatest}).kernels.size(), device().is_cuda() ? 1 : 3);
  run(greatest);
}

}  // namespace
}  // namespace detfuse::test
