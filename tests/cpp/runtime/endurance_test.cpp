// Many calls, from many threads and for a long time.

#include <malloc.h>

#include <algorithm>
#include <latch>
#include <random>
#include <thread>

#include "runtime/deferred.h"
#include "tests/cpp/runtime/application.h"
#include "tests/cpp/runtime/pipelines.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Endurance);

TEST_P(Endurance, ThreadsBuildLoadAndCallAtOnceWhileAnotherEmptiesTheCache) {
  constexpr int kThreads = 8;
  const Pipeline shared = positives();
  std::latch start(kThreads);
  const auto work = [&](int64_t id) {
    const Stream stream{device().is_cuda() && id % 2 == 1 ? CU_STREAM_PER_THREAD : nullptr};
    start.arrive_and_wait();
    for (int64_t round = 1; round <= 10; ++round) {
      const std::vector<int64_t> at(id + round, 1 + id % 2);
      const Pipeline pipeline = round % 5 == 0 ? look_up() : shared;
      const Array values = pipeline(frame(at, device(), stream), {.stream = stream}).back();
      EXPECT_TRUE(same(host(values), filled({id + round}, 10.0 * at[0])));
      EXPECT_ERROR(pipeline(frame({90 + id}, device(), stream), {.stream = stream}), BoundsError,
                   std::to_string(90 + id));
      if (id == 0) empty_cache();
    }
  };
  std::vector<std::jthread> threads;
  for (int id = 0; id < kThreads; ++id) threads.emplace_back(work, id);
}

TEST_P(Endurance, AHundredThousandCallsOfChangingSizesLeaveMemoryFlat) {
  poison_new_memory(false);
  const Pipeline pipeline = joined();
  const Array source = iota({300}).to(device());
  std::minstd_rand random;
  const auto item = [&] {
    return Array(source.data(), DType::Float32, {static_cast<int64_t>(random() % 100)}, {},
                 device());
  };
  // The double's own queue grows with the launches between two waits, so rounds are equally long.
  const auto round = [&] {
    for (int i = 0; i < 10'000; ++i) {
      // Some lists are long enough to be uploaded.
      std::vector<Array> items(i % 8 == 0 ? 17 : 1 + random() % 12);
      std::ranges::generate(items, item);
      pipeline({std::move(items)});
    }
    synchronize(device());
  };
  const auto heap = [] { return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd); };

  round();
  const double heap_before = heap();
  const uint64_t compilations = stats().compilations;
  for (int i = 0; i < 9; ++i) round();
  EXPECT_EQ(stats().compilations, compilations);
  // One leaked allocation of the smallest size for each call would be 2.7 MiB.
  EXPECT_LE(heap() - heap_before, 64 << 10);
  // At most one block of each size class up to 6,800 bytes, and the tables.
  EXPECT_LE(memory_stats(device()).bytes_cached, 64 << 10);
}

}  // namespace
}  // namespace detfuse::test
