#include <gmock/gmock.h>

#include "runtime/backends.h"
#include "runtime/device/backend.h"
#include "scheduler/kernel/printer.h"
#include "scheduler/short_axes.h"
#include "tests/cpp/scheduler/scheduling.h"
#include "tests/double/client.h"

namespace detfuse::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Which schedules a group gets, why the others decline, and what the target has to do with that.
class Choices : public Scheduling {
 protected:
  std::vector<std::string> schedules_of(const Value& y, const Target& target) {
    std::vector<std::string> names;
    for (const scheduler::Kernel& kernel : schedule({y}, target).kernels) {
      for (const scheduler::Kernel* part : parts_of(kernel)) names.push_back(part->schedule);
    }
    return names;
  }
  /// The last kernel, or all of them, as DETFUSE_DUMP writes them.
  std::string last_kernel(const Value& y, const Target& target) {
    return to_string(schedule({y}, target).kernels.back());
  }
  std::string all_kernels(const Value& y, const Target& target) {
    std::string text;
    for (const scheduler::Kernel& kernel : schedule({y}, target).kernels) text += to_string(kernel);
    return text;
  }
};

TEST_F(Choices, EachBackEndTriesItsOwnListInOrder) {
  const Value y = input(random({5})) * 2;
  const auto declined = [&](const Target& target) {
    const scheduler::ScheduledProgram scheduled = schedule({y}, target);
    std::vector<std::string> names;
    for (const scheduler::Declined& other : scheduled.kernels.at(0).declined) {
      EXPECT_STRNE(other.reason, "") << other.schedule;
      names.emplace_back(other.schedule);
    }
    return names;
  };
  EXPECT_THAT(declined(cpu),
              ElementsAre("split", "rows", "repack", "separable", "transposed gather", "transposed",
                          "tiled", "across rows"));
  EXPECT_THAT(declined(gpu), ElementsAre("split", "rows", "repack", "separable", "transposed",
                                         "coalesced records", "coalesced rows", "tiled"));
  EXPECT_THAT(last_kernel(y, gpu), HasSubstr("\nscheduled as \"elementwise\""));
}

TEST_F(Choices, AScheduleThatTakesSomeSizesSaysWhyItLeavesTheOthers) {
  const Value y = sum(input(random({5, 9})), {1});
  for (const Target& target : {cpu, gpu}) {
    EXPECT_THAT(schedules_of(y, target), ElementsAre("split", "split", "rows"));
    EXPECT_THAT(last_kernel(y, target),
                HasSubstr("not scheduled as \"split\", since the reductions are short"));
  }
}

TEST_F(Choices, TheCpuStoresKeysUnlessALimitDropsThemAndTheyLieAlongMemory) {
  const Value x = input(random({9, 9}));
  const auto stores_keys = [&](const Value& y) {
    return !testing::Value(all_kernels(y, cpu), HasSubstr("computes keys as it needs them"));
  };
  EXPECT_FALSE(stores_keys(topk(x * 2, 3, 1).indices));
  EXPECT_TRUE(stores_keys(topk(x * 2, 3, 0).indices));
  EXPECT_TRUE(stores_keys(argsort(x * 2, 1)));
}

TEST_F(Choices, TheCpuScansShortRowsOneTermAtATime) {
  const Value x = input(random({9, 1000}));
  const auto scans_of = [&](int64_t length) {
    return schedules_of(cumsum(reshape(x, {-1, length}), 1), cpu);
  };
  EXPECT_THAT(scans_of(125), ElementsAre("serial scan"));
  EXPECT_THAT(scans_of(250), ElementsAre("scan"));
}

TEST_F(Choices, TheReasonFollowsTheGroup) {
  const Value x = input(random({9, 9}));
  EXPECT_THAT(last_kernel(x * 2, cpu),
              HasSubstr("\"transposed\", since no outer axis has more contiguous loads"));
  EXPECT_THAT(last_kernel(permute(x, {1, 0}) * 2, cpu),
              HasSubstr("\"transposed\", since the contiguous axis is too short"));
  const Value gathered = index_select(x, 1, input(random({4}, 0, 9, DType::Int64)));
  EXPECT_THAT(all_kernels(gathered, cpu),
              HasSubstr("\"repack\", since the gather reads less than a copy would"));
}

TEST_F(Choices, ACpuScattersInLanesOnlyIfItHasTheInstruction) {
  const Value x = input(random({9}));
  const Value y = nonzero(x > 0);
  EXPECT_THAT(schedules_of(y, {.vector_bytes = 64}), testing::Contains("vector scatter"));
  EXPECT_THAT(all_kernels(y, cpu),
              HasSubstr("\"vector scatter\", since this CPU has no instruction"));
}

TEST_F(Choices, ALargerGpuSplitsOnlyWhatKeepsItsBits) {
  Target larger = gpu;
  larger.gpu.multiprocessors *= 2;
  const Value reals = sum(input(random({5, 9})), {1});
  const Value integers = sum(input(random({5, 9}, 0, 9, DType::Int64)), {1});
  EXPECT_EQ(all_kernels(reals, larger), all_kernels(reals, gpu));
  EXPECT_NE(all_kernels(integers, larger), all_kernels(integers, gpu));
}

TEST_F(Choices, TilesFitTheSharedMemoryOfABlock) {
  const Value y = permute(input(random({9, 9})), {1, 0}) * 2;
  Target small = gpu;
  small.gpu.shared_bytes_per_block = 16 << 10;
  EXPECT_GT(local_bytes(schedule({y}, gpu).kernels.at(0)), 16 << 10);
  EXPECT_LE(local_bytes(schedule({y}, small).kernels.at(0)), 16 << 10);
}

TEST_F(Choices, StoresPassTheCacheFromAQuarterOfItsSize) {
  const Value y = input(random({9})) * 2;
  const auto with_last_cache = [&](int64_t mebibytes) {
    return last_kernel(y, {.caches = {.last_bytes = mebibytes << 20}});
  };
  // The limit is in elements of 4 bytes, and no cache counts as more than 32 MiB.
  EXPECT_THAT(with_last_cache(16), HasSubstr(std::to_string(1 << 20)));
  EXPECT_THAT(with_last_cache(32), HasSubstr(std::to_string(2 << 20)));
  EXPECT_EQ(with_last_cache(300), with_last_cache(32));
}

TEST(Targets, AnUnknownArchitectureIsLikeTheNearestOlderOne) {
  EXPECT_EQ(Target::named_gpu(75).gpu.multiprocessors, 40);
  EXPECT_EQ(Target::named_gpu(103).name(), "sm_103");
  EXPECT_EQ(Target::named_gpu(103).gpu, Target::named_gpu(100).gpu);
  EXPECT_EQ(Target::named_gpu(50).gpu, Target::named_gpu(60).gpu);
}

TEST(Targets, ADeviceHasThePropertiesThatItsDriverReports) {
  const Target::Gpu found = runtime::backend_for(Device::cuda()).target().gpu;
  EXPECT_GT(found.multiprocessors, 0);
  EXPECT_GE(found.threads_per_multiprocessor, 1024);
  EXPECT_GT(found.l2_bytes, 0);
  EXPECT_GE(found.shared_bytes_per_block, 48 << 10);
  if (cudouble::double_loaded()) {
    EXPECT_EQ(found, Target::named_gpu(90).gpu);
  }
}

TEST(ShortAxes, AreTheChannelsThatCanBeUnrolled) {
  using scheduler::short_channel_axis;
  for (const int64_t channels : {0, 1, 2, 3, 4, 5}) {
    const bool few = channels >= 2 && channels <= 4;
    EXPECT_EQ(short_channel_axis(DType::UInt8, {9, 9, channels}), few ? 2 : -1);
    EXPECT_EQ(short_channel_axis(DType::UInt8, {channels, 9, 9}), few ? 0 : -1);
    EXPECT_EQ(short_channel_axis(DType::Float32, {2, channels, 9, 9}), few ? 1 : -1);
    EXPECT_EQ(short_channel_axis(DType::Float32, {channels, 9, channels}), -1);
    EXPECT_EQ(short_channel_axis(DType::UInt8, {9, channels}), -1);
  }
}

}  // namespace
}  // namespace detfuse::test
