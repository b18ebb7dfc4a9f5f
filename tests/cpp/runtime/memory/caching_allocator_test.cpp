#include <algorithm>
#include <atomic>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "runtime/device/array.h"
#include "runtime/memory/caching_allocator.h"
#include "tests/cpp/runtime/helpers.h"

namespace detfuse::runtime {
namespace {

using testing::ElementsAre;

constexpr size_t kKiB = 1024;

/// The heap, up to a budget.
struct BudgetedSource final : MemorySource {
  void* acquire(size_t bytes) override {
    if (held + bytes > budget) return nullptr;
    held += bytes;
    return std::malloc(bytes);
  }
  void release(std::span<const MemoryBlock> blocks) override {
    for (const MemoryBlock& block : blocks) {
      held -= block.bytes;
      std::free(block.address);
    }
  }
  void poison(MemoryBlock block, Stream) override { std::memset(block.address, 0xFF, block.bytes); }

  size_t budget = 1024 * kKiB;
  std::atomic<size_t> held = 0;
};

class Allocator : public testing::Test {
 protected:
  void SetUp() override { poison_new_memory(false); }
  void TearDown() override {
    poison_new_memory(false);
    allocator_.empty_cache();
    EXPECT_EQ(source_.held, 0);
  }

  BudgetedSource source_;
  CachingAllocator allocator_{
      source_, {.device_name = "toy", .capacity = 2048 * kKiB, .cache_limit = 256 * kKiB}};
};

TEST(SizeClass, WastesAtMostAnEighthAndTwoMebibytes) {
  for (size_t bytes = 1; bytes < size_t{1} << 40; bytes += bytes / 7 + 1) {
    const size_t rounded = size_class(bytes);
    ASSERT_GE(rounded, bytes);
    ASSERT_EQ(rounded % 256, 0);
    ASSERT_LE(rounded - bytes, std::clamp<size_t>(bytes / 8, 256, 2048 * kKiB)) << bytes;
  }
}

TEST_F(Allocator, ReusesAFreedBlockOfAboutTheSameSize) {
  const void* const first = allocator_.allocate(64 * kKiB).get();
  EXPECT_EQ(allocator_.allocate(62 * kKiB).get(), first);
  EXPECT_NE(allocator_.allocate(32 * kKiB).get(), first);
  EXPECT_NE(allocator_.allocate(64 * kKiB + 1).get(), first);
  EXPECT_EQ(allocator_.stats().allocations, 4);
  EXPECT_EQ(allocator_.stats().cache_hits, 1);
}

TEST_F(Allocator, KeepsEachQueuesBlocksApart) {
  const void* const first = allocator_.allocate(kKiB, {.stream = {}, .id = 1}).get();
  EXPECT_NE(allocator_.allocate(kKiB, {.stream = {}, .id = 0}).get(), first);
  EXPECT_EQ(allocator_.allocate(kKiB, {.stream = {}, .id = 1}).get(), first);
}

TEST_F(Allocator, CountsBytesInUseCachedAndAtThePeak) {
  EXPECT_EQ(allocator_.allocate(0), nullptr);
  const auto kept = allocator_.allocate(8 * kKiB);
  allocator_.allocate(16 * kKiB);
  EXPECT_EQ(allocator_.stats().bytes_in_use, 8 * kKiB);
  EXPECT_EQ(allocator_.stats().bytes_cached, 16 * kKiB);
  EXPECT_EQ(allocator_.stats().peak_bytes_in_use, 24 * kKiB);
  allocator_.reset_peak();
  allocator_.empty_cache();
  EXPECT_EQ(allocator_.stats().peak_bytes_in_use, 8 * kKiB);
  EXPECT_EQ(source_.held, 8 * kKiB);
}

TEST_F(Allocator, GivesBackTheLongestUnusedWhenOverItsLimit) {
  for (const size_t size : {128, 96, 64}) allocator_.allocate(size * kKiB);
  EXPECT_EQ(source_.held, 160 * kKiB);
  allocator_.allocate(512 * kKiB);
  EXPECT_EQ(source_.held, 160 * kKiB) << "a block over the limit must not push out the others";
  allocator_.set_cache_limit(64 * kKiB);
  EXPECT_EQ(source_.held, 64 * kKiB);
}

TEST_F(Allocator, EmptiesItsCacheBeforeGivingUp) {
  allocator_.allocate(256 * kKiB);
  const auto large = allocator_.allocate(896 * kKiB);
  EXPECT_EQ(allocator_.stats().bytes_cached, 0);
  EXPECT_ERROR(allocator_.allocate(512 * kKiB), OutOfMemoryError,
               "out of memory on toy: asked for 512.0 KiB with 896.0 KiB in use");
  EXPECT_NE(allocator_.allocate(kKiB), nullptr);
}

TEST_F(Allocator, PoisonsReusedBlocksAndDoesNotRoundThem) {
  poison_new_memory(true);
  std::memset(allocator_.allocate(5).get(), 0, 5);
  const auto reused = allocator_.allocate(5);
  EXPECT_EQ(std::string(static_cast<char*>(reused.get()), 5), std::string(5, '\xFF'));
  EXPECT_EQ(source_.held, 5);
}

TEST_F(Allocator, NeverGivesOneBlockToTwoThreads) {
  const auto churn = [&](char mark) {
    std::minstd_rand random(mark);
    for (int i = 0; i < 2000; ++i) {
      const size_t bytes = 1 + random() % (48 * kKiB);
      const auto block = allocator_.allocate(bytes);
      char* const data = static_cast<char*>(block.get());
      data[0] = data[bytes - 1] = mark;
      if (i % 64 == 0) std::this_thread::yield();
      ASSERT_TRUE(data[0] == mark && data[bytes - 1] == mark);
    }
  };
  {
    std::vector<std::jthread> threads;
    for (char mark = 1; mark <= 4; ++mark) threads.emplace_back(churn, mark);
  }
  EXPECT_EQ(allocator_.stats().bytes_in_use, 0);
  EXPECT_EQ(allocator_.stats().bytes_cached, source_.held);
}

TEST(HostMemory, AlignsSmallBlocksForVectorsAndLargeOnesForHugePages) {
  for (const auto& [bytes, alignment] : {std::pair(3, 256), std::pair(5'000'001, 2 << 20)}) {
    const Array array = Array::empty(DType::UInt8, {bytes});
    EXPECT_EQ(reinterpret_cast<uintptr_t>(array.data()) % alignment, 0);
    std::memset(array.data(), 1, bytes);
  }
  EXPECT_GT(memory_stats().bytes_cached, 5'000'000);
  empty_cache();
  EXPECT_EQ(memory_stats().bytes_cached, 0);
}

TEST(HostMemory, RefusesAnImpossibleSizeAtOnce) {
  EXPECT_ERROR(Array::empty(DType::Float32, {1 << 24, 1 << 24}), OutOfMemoryError, "1.0 PiB");
  EXPECT_ERROR(Array::empty(DType::Float32, {1LL << 40, 1LL << 40}), OutOfMemoryError, "overflows");
}

TEST(Array, DescribesItsLayout) {
  float data[6] = {};
  EXPECT_THAT(Array(data, DType::Float32, {2, 3}).strides(), ElementsAre(3, 1));
  EXPECT_TRUE(Array(data, DType::Float32, {1, 6}, {99, 1}).is_contiguous());
  EXPECT_FALSE(Array(data, DType::Float32, {3, 2}, {1, 3}).is_contiguous());
  EXPECT_EQ(Array(data, DType::Float32, {}).numel(), 1);
  EXPECT_EQ(Array::empty(DType::Int64, {4, 0}).data(), nullptr);
}

TEST(Array, RefusesViewsThatMakeNoSense) {
  alignas(4) char data[8] = {};
  EXPECT_ERROR(Array(data, DType::Int32, {-1}), ShapeError, "negative, got [-1]");
  EXPECT_ERROR(Array(data, DType::Int32, {2}, {1, 1}), ShapeError, "do not match");
  EXPECT_ERROR(Array(data, DType::Int32, {3}, {1LL << 61}), ShapeError, "overflow");
  EXPECT_ERROR(Array(data + 1, DType::Int32, {1}), ArgumentError, "aligned to 4 bytes");
  EXPECT_ERROR(Array(nullptr, DType::Int32, {1}), ArgumentError, "no data");
}

}  // namespace
}  // namespace detfuse::runtime
