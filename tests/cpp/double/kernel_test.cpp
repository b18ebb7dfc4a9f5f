// How the double runs kernels, what it catches in them, and what it counts.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/cpp/double/fixture.h"

namespace cudouble {
namespace {

using testing::Each;
using testing::ElementsAre;
using Kernels = DoubleTest;
using Faults = DoubleTest;
using Profiles = DoubleTest;

constexpr const char* kStoreAt = "(int* p, long long at) { p[at] = 1; }";
constexpr const char* kReverse = R"((int* out, int barriers) {
  __shared__ __align__(16) int tile[64];
  for (int round = 0; round < 2; ++round) {
    tile[threadIdx.x] = threadIdx.x + round;
    if (barriers & 1) __syncthreads();
    out[blockIdx.x * 64 + threadIdx.x] = tile[63 - threadIdx.x];
    if (barriers & 2) __syncthreads();
  }
})";

/// Each block adds 1 to the count of the block before it, in order of tickets or of their indices.
constexpr const char* kLookBack = R"((long long* counts, int* next, int use_tickets) {
  __shared__ int ticket;
  if (threadIdx.x == 0) ticket = use_tickets ? atomicAdd(next, 1) : blockIdx.x;
  __syncthreads();
  long long before = 0;
  if (ticket > 0) do before = *(volatile const long long*)(counts + ticket - 1); while (before < 1);
  __threadfence();
  if (threadIdx.x == 0) *(volatile long long*)(counts + ticket) = before + 1;
})";

TEST_F(Kernels, RunEveryThreadOnceInAnOrderThatTheSeedShuffles) {
  const CUfunction ticket = kernel(R"((int* next, int* order) {
    order[blockIdx.x * blockDim.x + threadIdx.x] = (*next)++;
  })");
  const auto order_for = [&](uint64_t seed) {
    const CUdeviceptr next = allocate(4);
    const CUdeviceptr order = allocate(12 * 100 * 4);
    MUST(CUDOUBLE(cuMemsetD8Async)(next, 0, 4, nullptr));
    CUDOUBLE(cudouble_set_seed)(seed);
    MUST(launch(ticket, 12, 100, {next, order}));
    return read(order, 1200);
  };
  std::vector<int> order = order_for(1);
  EXPECT_EQ(order, order_for(1));
  EXPECT_NE(order, order_for(2));
  std::vector<int> block_starts;
  int first_warp_leads = 0;
  for (int start = 0; start < 1200; start += 100) {
    block_starts.push_back(order[start]);
    first_warp_leads += order[start] < order[start + 32];
  }
  EXPECT_FALSE(std::ranges::is_sorted(block_starts));
  EXPECT_GT(first_warp_leads, 0);
  EXPECT_LT(first_warp_leads, 12);

  std::vector<int> tickets(1200);
  std::iota(tickets.begin(), tickets.end(), 0);
  std::ranges::sort(order);
  EXPECT_EQ(order, tickets);
}

TEST_F(Kernels, ShareMemoryAcrossBarriers) {
  const CUdeviceptr out = allocate(3 * 64 * 4);
  MUST(launch(kernel(kReverse), 3, 64, {out, 3}));
  const std::vector<int> values = read(out, 192);
  for (int i = 0; i < 192; ++i) ASSERT_EQ(values[i], 64 - i % 64) << i;
}

TEST_F(Kernels, ShuffleValuesOfEveryWidth) {
  const CUdeviceptr out = allocate(64 * 8);
  MUST(launch(kernel(R"((double* out) {
    int a = threadIdx.x; long long b = 1LL << 40; float c = 0.5f; double d = 0.25;
    #pragma unroll
    for (int lanes = 16; lanes > 0; lanes /= 2) {
      a += __shfl_xor_sync(~0u, a, lanes); b += __shfl_xor_sync(~0u, b, lanes);
      c += __shfl_xor_sync(~0u, c, lanes); d += __shfl_xor_sync(~0u, d, lanes);
    }
    out[threadIdx.x] = a + (b >> 30) + c + d;
  })"),
              1, 64, {out}));
  const std::vector<double> sums = read<double>(out, 64);
  for (int i = 0; i < 64; ++i) ASSERT_EQ(sums[i], (i < 32 ? 496 : 1520) + 32768 + 16 + 8) << i;
}

TEST_F(Kernels, TakeABallotWithinEachWarp) {
  const CUdeviceptr out = allocate(64 * 4);
  MUST(launch(kernel(R"((unsigned* out) {
    out[threadIdx.x] = __ballot_sync(~0u, threadIdx.x % 3 == 0 ? 2 : 0);
  })"),
              1, 64, {out}));
  const std::vector<unsigned> votes = read<unsigned>(out, 64);
  for (int i = 0; i < 64; ++i) ASSERT_EQ(votes[i], i < 32 ? 0x49249249 : 0x92492492) << i;
}

TEST_F(Kernels, ComputeAsCudaDoesWithNoContraction) {
  const CUdeviceptr out = allocate(8 * 4);
  const uint64_t high_garbage = uint64_t{0xABCD} << 32;
  MUST(launch(kernel(R"((float* out, float x, unsigned char small) {
    const float square = x * x;
    out[0] = x * x - square;
    out[1] = fmaf(x, x, -square);
    out[2] = __int_as_float(__float_as_int(2.0f) + (1 << 23)) + small;
    out[3] = __umulhi(0x80000000u, 6) + rintf(2.5f) + floorf(-0.5f) + (float)pow(2.0, 3.0);
    const uint4 words = make_uint4(0, 0, __float_as_uint(1.5f), 0);
    float lanes[4];
    memcpy(lanes, &words, 16);
    out[4] = lanes[2];
    unsigned short half;
  #ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  #else
    const _Float16 rounded = x;
    memcpy(&half, &rounded, 2);
  #endif
    out[5] = half;
  })"),
              1, 1, {out, high_garbage | 0x3F800001, 0x7703}));
  EXPECT_THAT(read<float>(out, 6), ElementsAre(0, std::ldexp(1.0F, -46), 7, 12, 1.5, 0x3C00));
}

TEST_F(Kernels, FindNewGlobalAndSharedMemoryPoisoned) {
  const CUdeviceptr out = allocate(5 * 4);
  MUST(launch(kernel(R"((unsigned* out) {
    __shared__ unsigned left_over[1];
    out[blockIdx.x] = left_over[0];
    left_over[0] = 0;
  })"),
              4, 1, {out}));
  EXPECT_THAT(read<unsigned>(out, 5), Each(0xFEFEFEFE));
}

TEST_F(Kernels, UpdateAtomicallyWithinBoundsAndAfterABarrier) {
  const CUfunction update = kernel(R"((long long* wide, int* narrow, int barrier) {
    __shared__ unsigned arrivals;
    if (threadIdx.x == 0) arrivals = 0;
    if (barrier) __syncthreads();
    const int turn = atomicAdd(&arrivals, 1u);
    atomicAdd((unsigned long long*)wide, 1ULL << 32);
    atomicMin(wide + 1, -(long long)turn << 32);
    atomicMax(wide + 2, (long long)turn << 32);
    atomicAdd(narrow, 0x7FFFFFFF);
    atomicMin(narrow + 1, -turn);
    atomicMax(narrow + 2, turn);
  })");
  const CUdeviceptr wide = allocate(24);
  const CUdeviceptr narrow = allocate(12);
  MUST(CUDOUBLE(cuMemsetD8Async)(wide, 0, 24, nullptr));
  MUST(CUDOUBLE(cuMemsetD8Async)(narrow, 0, 12, nullptr));
  const auto profiles = profile_launches([&] { MUST(launch(update, 2, 40, {wide, narrow, 1})); });
  EXPECT_THAT(read<int64_t>(wide, 3), ElementsAre(80L << 32, -(39L << 32), 39L << 32));
  EXPECT_THAT(read(narrow, 3), ElementsAre(-80, -39, 39));
  EXPECT_THAT(profiles.at(0).stores_by_width, ElementsAre(0, 0, 240, 240, 0));
  EXPECT_EQ(profiles.at(0).accesses, 480);

  MUST(launch(update, 1, 40, {wide, narrow + 4, 1}));
  expect_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "an atomic of 4 bytes at offset 12");
  MUST(launch(update, 8, 40, {wide, narrow, 0}));
  expect_fault(CUDA_ERROR_LAUNCH_FAILED, "a barrier is missing");
  void* pinned = nullptr;
  MUST(CUDOUBLE(cuMemHostAlloc)(&pinned, 24, 0));
  MUST(launch(update, 1, 1, {reinterpret_cast<CUdeviceptr>(pinned), narrow, 1}));
  expect_fault(CUDA_ERROR_INVALID_ADDRESS_SPACE, "an atomic of 8 bytes in host memory");
}

TEST_F(Faults, ASpinMayWaitOnlyForAnEarlierTicket) {
  const CUfunction look_back = kernel(kLookBack);
  const auto run = [&](size_t room, uint64_t use_tickets) {
    const CUdeviceptr counts = allocate(room * 8);
    const CUdeviceptr next = allocate(4);
    MUST(CUDOUBLE(cuMemsetD8Async)(next, 0, 4, nullptr));
    MUST(launch(look_back, 20, 64, {counts, next, use_tickets}));
    return counts;
  };
  CUDOUBLE(cudouble_set_seed)(1);
  EXPECT_EQ(read<int64_t>(run(20, 1), 20).back(), 20);
  run(20, 0);
  expect_fault(CUDA_ERROR_LAUNCH_TIMEOUT, "a spin that never ends");
  run(19, 1);
  expect_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "at offset 152");
}

TEST_F(Faults, TheReadOnlyCacheMustNotReadWhatTheLaunchWrites) {
  const CUfunction move = kernel(R"((unsigned char* p, int before, int after) {
    p[1] = __ldg(p + before);
    p[2] = __ldg(p + after);
  })");
  const CUdeviceptr bytes = allocate(4);
  MUST(launch(move, 1, 1, {bytes, 0, 3}));
  MUST(wait());
  MUST(launch(move, 1, 1, {bytes, 2, 3}));
  expect_fault(CUDA_ERROR_LAUNCH_FAILED, "the same launch reads with __ldg");
  MUST(launch(move, 1, 1, {bytes, 0, 1}));
  expect_fault(CUDA_ERROR_LAUNCH_FAILED, "an __ldg of memory that the same launch writes");
}

TEST_F(Faults, APlantedOverrunIsCaughtOnEitherSide) {
  const CUfunction store = kernel(kStoreAt);
  const CUdeviceptr buffer = allocate(10 * 4);
  MUST(launch(store, 1, 1, {buffer, 9}));
  MUST(wait());
  MUST(launch(store, 1, 1, {buffer, 10}));
  expect_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "store of 4 bytes at offset 40 of an allocation of 40");
  MUST(launch(store, 1, 1, {buffer, ~uint64_t{0}}));
  expect_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "at offset -4");
}

TEST_F(Faults, AVectorLoadMustBeAlignedAndWhollyInside) {
  const CUfunction load = kernel("(const uint4* p, unsigned* out) { *out = __ldg(p).x; }");
  const CUdeviceptr buffer = allocate(28);
  MUST(launch(load, 1, 1, {buffer + 8, buffer}));
  expect_fault(CUDA_ERROR_MISALIGNED_ADDRESS, "load of 16 bytes");
  MUST(launch(load, 1, 1, {buffer + 16, buffer}));
  expect_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "load of 16 bytes at offset 16");
}

TEST_F(Faults, OnlyLiveMemoryOfTheSameDeviceCanBeReached) {
  const CUfunction store = kernel(kStoreAt);
  const CUdeviceptr freed = allocate(4);
  MUST(launch(store, 1, 1, {freed, 0}));
  MUST(CUDOUBLE(cuMemFree)(freed));
  expect_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a freed allocation");

  push(1);
  const CUdeviceptr foreign = allocate(4);
  pop();
  MUST(launch(store, 1, 1, {foreign, 0}));
  expect_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "another device's");

  int on_host = 0;
  MUST(launch(store, 1, 1, {reinterpret_cast<uint64_t>(&on_host), 0}));
  expect_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "outside device memory");
  EXPECT_EQ(on_host, 0);
}

TEST_F(Faults, APlantedMissingBarrierIsCaughtBeforeALoadAndBeforeAStore) {
  const CUfunction reverse = kernel(kReverse);
  const CUdeviceptr out = allocate(64 * 4);
  for (const uint64_t barriers : {1, 2}) {
    MUST(launch(reverse, 1, 64, {out, barriers}));
    expect_fault(CUDA_ERROR_LAUNCH_FAILED, "a barrier is missing");
  }
  MUST(launch(reverse, 1, 64, {out, 3}));
  EXPECT_EQ(read(out, 1)[0], 64);
}

TEST_F(Faults, DivergentBarriersAndShufflesAreCaught) {
  const CUfunction diverge = kernel(R"((int* out, int how) {
    const bool odd = threadIdx.x & 1;
    if (how == 0) { if (odd) __syncthreads(); else __syncthreads(); }
    if (how == 1 && odd) __syncthreads();
    if (how == 2 && odd) return;
    out[threadIdx.x] = __shfl_xor_sync(~0u, how, 1);
  })");
  const CUdeviceptr out = allocate(32 * 4);
  uint64_t how = 0;
  for (const char* words : {"different barriers", "skips a shuffle", "lane that is not running"}) {
    MUST(launch(diverge, 1, 32, {out, how++}));
    expect_fault(CUDA_ERROR_LAUNCH_FAILED, words);
  }
}

TEST_F(Faults, UndefinedArithmeticAndArrayIndicesAreCaught) {
  const CUfunction undefined = kernel(R"((int* out, int a, int b, int c, int d) {
    int local[4] = {};
    out[0] = a * a + 1 / b + (1 << c) + local[d];
  })");
  const CUdeviceptr out = allocate(4);
  MUST(launch(undefined, 1, 1, {out, 65536, 1, 0, 0}));
  expect_fault(CUDA_ERROR_LAUNCH_FAILED, "signed overflow in * on line 3");
  MUST(launch(undefined, 1, 1, {out, 0, 0, 0, 0}));
  expect_fault(CUDA_ERROR_LAUNCH_FAILED, "division");
  MUST(launch(undefined, 1, 1, {out, 0, 1, 32, 0}));
  expect_fault(CUDA_ERROR_LAUNCH_FAILED, "shift");
  MUST(launch(undefined, 1, 1, {out, 0, 1, 0, 4}));
  expect_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "outside its array");
}

TEST_F(Faults, AreReportedLateAndThenByEveryCallOnThatDevice) {
  MUST(launch(kernel(kStoreAt), 1, 1, {0, 0}));
  allocate(4);
  EXPECT_EQ(wait(), CUDA_ERROR_ILLEGAL_ADDRESS);
  CUdeviceptr address = 0;
  EXPECT_EQ(CUDOUBLE(cuMemAlloc)(&address, 4), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(wait(), CUDA_ERROR_ILLEGAL_ADDRESS);
  push(1);
  MUST(wait());
  pop();
}

TEST_F(Profiles, TellCoalescedFromStridedAndBroadcastAccess) {
  const CUfunction copy = kernel(R"((const float* in, float* out, int stride) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = __ldg(in + i * stride);
  })");
  const CUdeviceptr in = allocate(256 * 8 * 4);
  const CUdeviceptr out = allocate(256 * 4);
  const auto profiles = profile_launches([&] {
    for (const uint64_t stride : {1, 8, 0}) MUST(launch(copy, 4, 64, {in, out, stride}));
  });
  ASSERT_EQ(profiles.size(), 3);
  const auto loads = [&](int i) {
    return std::vector{profiles[i].load_sectors, profiles[i].ideal_load_sectors,
                       profiles[i].distinct_load_sectors};
  };
  EXPECT_THAT(loads(0), ElementsAre(32, 32, 32));
  EXPECT_THAT(loads(1), ElementsAre(256, 32, 256));
  EXPECT_THAT(loads(2), ElementsAre(8, 8, 1));
  EXPECT_STREQ(profiles[1].name, "kernel");
  EXPECT_EQ(profiles[1].blocks, 4);
  EXPECT_EQ(profiles[1].store_sectors, 32);
  EXPECT_EQ(profiles[1].accesses, 512);
  EXPECT_EQ(counters().launches, 3);
  EXPECT_EQ(counters().host_waits, 0);
}

TEST_F(Profiles, CountGlobalAccessesByWidthAndFindTheBusiestThread) {
  const CUfunction mixed = kernel(R"((const uint4* in, uint4* out) {
    __shared__ uint4 tile[32];
    tile[threadIdx.x] = __ldg(in + threadIdx.x);
    const uint4 v = tile[threadIdx.x];
    out[threadIdx.x] = make_uint4(v.w, v.z, v.y, v.x);
    ((uint2*)out)[64 + threadIdx.x] = make_uint2(v.x, v.y);
    if (threadIdx.x == 7) for (int i = 0; i < 10; ++i) ((unsigned char*)out)[768 + i] = i;
  })");
  const CUdeviceptr in = allocate(1024);
  const CUdeviceptr out = allocate(1024);
  const auto profile = profile_launches([&] { MUST(launch(mixed, 1, 32, {in, out})); }).at(0);
  EXPECT_THAT(profile.loads_by_width, ElementsAre(0, 0, 0, 0, 32));
  EXPECT_THAT(profile.stores_by_width, ElementsAre(10, 0, 0, 32, 32));
  EXPECT_THAT(profile.store_bytes_by_width, ElementsAre(10, 0, 0, 256, 512));
  EXPECT_EQ(profile.busiest_thread_accesses, 13);
  EXPECT_EQ(profile.distinct_store_sectors, 16 + 8 + 1);
}

TEST_F(Profiles, KeepLanesInStepThroughMasksAndUnevenLoops) {
  // In each round the lanes of a warp read one row together, though each sits some rounds out.
  const CUfunction masked = kernel(R"((const unsigned char* rows, int* out) {
    int sum = 0;
    for (int round = 0; round < 8; ++round) {
      for (int spin = 0; spin < threadIdx.x % 3; ++spin) ++sum;
      if ((threadIdx.x + round) % 4 != 0) sum += __ldg(rows + 32 * round + threadIdx.x);
    }
    out[threadIdx.x] = sum;
  })");
  const CUdeviceptr rows = allocate(8 * 32);
  const CUdeviceptr out = allocate(32 * 4);
  const auto profile = profile_launches([&] { MUST(launch(masked, 1, 32, {rows, out})); }).at(0);
  EXPECT_EQ(profile.load_sectors, 8);
  EXPECT_EQ(profile.store_sectors, 4);
  EXPECT_EQ(profile.ideal_store_sectors, 4);
}

}  // namespace
}  // namespace cudouble
