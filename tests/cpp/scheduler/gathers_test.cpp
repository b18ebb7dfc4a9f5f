#include <gmock/gmock.h>

#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

using testing::HasSubstr;
using testing::Not;

// The ways in which lanes fetch elements that lie apart, each against the interpreter and between
// guard pages.
DETFUSE_DEVICE_SUITE(Gathers);

TEST_P(Gathers, FetchWholeRecordsUpToTheLast) {
  tolerance = 0;
  for (const int fields : {3, 4, 7}) {
    reset();
    const Value records = input(random({50, fields}));
    const Value index = input(relaid(iota({50}, DType::Int64), Layout::Reversed));
    run(compute(graph, index.shape(), [&](const std::vector<Value>& at) {
      const Value row = clamp(index(at[0]), 0, records.size(0) - 1);
      Value digits = records(row, 0);
      for (int field = 1; field < fields; ++field) digits = digits * 3 + records(row, field);
      return digits;
    }));
  }
}

TEST_P(Gathers, ResampleAtAnyStepAndInEitherDirection) {
  const Array source = random({3, 21});
  const Value x = input(source);
  const Value step = real(1);
  const Value y = compute(graph, {4, 70}, [&](const std::vector<Value>& at) {
    const Value column = to(to(at[1] - 35, DType::Float32) * step + 10, DType::Int64);
    return load(x, {at[0], clamp(column, 0, x.size(1) - 1)}, at[0] < x.size(0), 7);
  });
  for (const Array& array : {source, relaid(source, Layout::Reversed), random({3, 1})}) {
    for (const double size : {0.0, 0.3, 1.0, 1.2, -0.3, kNan}) {
      arguments = {array, size};
      run(y);
    }
  }
}

TEST_P(Gathers, PickPixelsFromATileOfInterleavedChannels) {
  tolerance = 0;
  const Value photo = input(random({1, 5, 20, 3}, 0, 256, DType::UInt8));
  const Value width = integer(30);
  const Value image = permute(to(photo, DType::Float32), {0, 3, 1, 2});
  const Value y = interpolate(image, {.size = {9, width}, .mode = "bilinear"});
  EXPECT_THAT(explain({y}).to_string(), HasSubstr("keep 3 rows"));
  for (const auto& [from, target] : {std::pair{1, 40}, {20, 1}, {37, 1100}, {1599, 533}}) {
    arguments = {random({1, 5, from, 3}, 0, 256, DType::UInt8), int64_t{target}};
    run(y);
  }
}

using VisitOrder = Fixture;

TEST_F(VisitOrder, FollowsALargeSourceAndChangesNoBit) {
  std::vector<double> rows;
  for (int i = 0; i < 70; ++i) {
    const double left = i * 37 % 370 - 9;
    const double top = i % 9 == 0 ? kNan : i * 53 % 400 - 9;
    rows.insert(rows.end(), {0, left, top, left + 6, top + 5});
  }
  const Value maps = input(relaid(random({1, 16, 380, 360}), Layout::ChannelsLast));
  const Value y = roi_align(maps, input(floats({70, 5}, rows)), {5, 5});
  EXPECT_THAT(explain({y}).to_string(), HasSubstr("in the order of its source"));
  const std::vector<ir::Number> sorted = numbers_of(run(y));

  rows.resize(rows.size() / 2);
  arguments[1] = floats({35, 5}, rows);
  EXPECT_THAT(explain({y}).to_string(), Not(HasSubstr("in the order of its source")));
  const std::vector<ir::Number> plain = numbers_of(run(y));
  EXPECT_TRUE(std::equal(plain.begin(), plain.end(), sorted.begin()));
}

}  // namespace
}  // namespace detfuse::test
