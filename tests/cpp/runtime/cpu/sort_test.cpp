#include "runtime/cpu/sort.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "scheduler/kernel/kernel.h"

namespace detfuse::runtime::cpu {
namespace {

struct Column {
  int bytes;
  /// From an element's position and 64 random bits.
  std::function<int64_t(int64_t, uint64_t)> make;
};

const Column kAny64{8, [](int64_t, uint64_t bits) { return bits; }};
const Column kAny32{4, [](int64_t, uint64_t bits) { return static_cast<int32_t>(bits); }};
const Column kFlag{4, [](int64_t, uint64_t bits) { return bits % 2; }};
const Column kConstant{8, [](int64_t, uint64_t) { return -7; }};
const Column kCell{4, [](int64_t, uint64_t bits) { return static_cast<int64_t>(bits % 9000) - 1; }};
const Column kScore{4, [](int64_t, uint64_t bits) {
                      return ~std::bit_cast<int32_t>(static_cast<float>(bits % 999983) / 999983);
                    }};
const Column kMostlyInvalid{4, [](int64_t, uint64_t bits) {
                              return bits % 200 ? std::numeric_limits<int32_t>::max() : bits >> 40;
                            }};
const Column kGaps{8, [](int64_t, uint64_t bits) { return bits & 0x4000'0A53'0000'F101; }};
const Column kExtremes{8, [](int64_t, uint64_t bits) {
                         return (bits % 2 ? std::numeric_limits<int64_t>::min() : INT64_MAX - 2) +
                                static_cast<int64_t>(bits % 3);
                       }};
const Column kEveryMagnitude{
    8, [](int64_t, uint64_t bits) { return static_cast<int64_t>(bits) >> bits % 64; }};
const Column kRising{4, [](int64_t position, uint64_t) { return position / 3; }};
const Column kReversed{8, [](int64_t position, uint64_t) { return -position; }};
const Column kLowest{4,
                     [](int64_t, uint64_t bits) { return int64_t{INT32_MIN} + (bits % 3 == 0); }};
const Column kFalling{4, [](int64_t position, uint64_t) { return -position / 3; }};

void expect_stable_order(const std::vector<Column>& columns, int64_t segments, int64_t count,
                         const std::vector<int64_t>& limits) {
  std::mt19937_64 random(count);
  std::vector<std::vector<int64_t>> wide;
  std::vector<std::vector<int32_t>> narrow;
  std::vector<SortJob::Word> words;
  for (const Column& column : columns) {
    std::vector<int64_t>& values = wide.emplace_back(segments * count);
    for (int64_t i = 0; i < segments * count; ++i) values[i] = column.make(i % count, random());
    narrow.emplace_back(values.begin(), values.end());
    words.push_back({values.data(), column.bytes});
    if (column.bytes == 4) words.back().data = narrow.back().data();
  }
  std::vector<int64_t> expected(segments * count);
  for (int64_t start = 0; start < segments * count; start += count) {
    int64_t* const first = &expected[start];
    std::iota(first, first + count, 0);
    for (size_t word = wide.size(); word-- > 0;) {
      const int64_t* const keys = &wide[word][start];
      std::stable_sort(first, first + count,
                       [=](int64_t a, int64_t b) { return keys[a] < keys[b]; });
    }
  }

  constexpr int64_t kGuard = -99;
  for (size_t run = 0; run < limits.size() * (words.size() == 1 ? 2 : 1); ++run) {
    const int64_t limit = limits[run % limits.size()];
    const bool computes_keys = run >= limits.size();
    if (limit > count) continue;
    SortJob job{words, segments, count, limit};
    job.room = std::min<int64_t>(segments, 3) * count;
    if (words.size() == 1)
      job.room = std::min(job.room, 3 * scheduler::RadixSort::selection_room(limit));
    std::vector<int64_t> scratch(4 * job.room + 1, kGuard);
    std::vector<int64_t> order(segments * limit + 1, kGuard);
    job.order = order.data();
    job.scratch = scratch.data();
    const auto copy_piece = [&](int64_t segment, int64_t piece, void* keys) {
      const int64_t first = piece * scheduler::RadixSort::kPieceKeys;
      const int64_t bytes = words[0].bytes;
      std::memcpy(keys, static_cast<const char*>(words[0].data) + (segment * count + first) * bytes,
                  std::min(count - first, scheduler::RadixSort::kPieceKeys) * bytes);
    };
    if (computes_keys) job.compute_keys = copy_piece;
    sort(job);
    EXPECT_EQ(scratch.back(), kGuard);
    EXPECT_EQ(order.back(), kGuard);
    for (int64_t segment = 0; segment < segments; ++segment) {
      const int64_t* const got = order.data() + segment * limit;
      ASSERT_TRUE(std::equal(got, got + limit, expected.data() + segment * count))
          << "the least " << limit << " of " << count << " in segment " << segment;
    }
  }
}

TEST(CpuSort, IsStableForEveryKindOfKeyAtEveryLengthAndLimit) {
  const std::vector<std::vector<Column>> keys = {{},
                                                 {kAny64},
                                                 {kAny32},
                                                 {kFlag},
                                                 {kConstant},
                                                 {kCell},
                                                 {kScore},
                                                 {kMostlyInvalid},
                                                 {kGaps},
                                                 {kExtremes},
                                                 {kFalling},
                                                 {kRising},
                                                 {kReversed},
                                                 {kLowest},
                                                 {kEveryMagnitude},
                                                 {kFlag, kScore},
                                                 {kCell, kAny64},
                                                 {kConstant, kFlag},
                                                 {kExtremes, kMostlyInvalid, kGaps}};
  for (size_t i = 0; i < keys.size(); ++i) {
    SCOPED_TRACE(i);
    for (const int64_t count : {0, 1, 2, 31, 32, 33, 36, 96, 97, 192, 193, 511, 9003}) {
      expect_stable_order(keys[i], 2, count,
                          {0, 1, 8, 9, 40, std::max<int64_t>(count / 4 - 8, 0), count / 2, count});
    }
  }
}

TEST(CpuSort, SharesOneLongSegmentAmongThreads) {
  expect_stable_order({kScore}, 1, 182'003, {5, 6000, 60'000, 182'003});
  expect_stable_order({kFalling}, 1, 70'001, {7, 2000});
  expect_stable_order({kCell}, 1, 50'001, {50'001});
  expect_stable_order({kFlag}, 1, 50'001, {50'001});
  expect_stable_order({kCell}, 1, 530'001, {530'001});
  expect_stable_order({kMostlyInvalid}, 1, 140'001, {300, 6000});
  expect_stable_order({kFlag, kEveryMagnitude}, 1, 70'001, {1000, 70'001});
}

TEST(CpuSort, TakesVeryManySegments) {
  expect_stable_order({kScore}, 20'000, 3, {1, 3});
  expect_stable_order({kFlag, kCell}, 500, 80, {5, 80});
  expect_stable_order({kScore}, 0, 80, {5});
}

TEST(CpuSort, FindsTheLeastWhenTheyAllFallInOneGroup) {
  for (int64_t period = 16; period < 42; ++period) {
    const Column periodic{4, [=](int64_t position, uint64_t bits) {
                            return bits % 1000 + (position % period == 0 ? 0 : 1000);
                          }};
    expect_stable_order({periodic}, 1, 3000, {5, 10});
  }
}

}  // namespace
}  // namespace detfuse::runtime::cpu
