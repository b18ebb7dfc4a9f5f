#include <cuda.h>

#include <numeric>
#include <thread>
#include <vector>

#include "runtime/backends.h"
#include "runtime/cuda/compiler.h"
#include "runtime/cuda/modules.h"
#include "runtime/device/array.h"
#include "runtime/memory.h"
#include "tests/cpp/runtime/application.h"
#include "tests/cpp/runtime/helpers.h"
#include "tests/double/client.h"

namespace detfuse::runtime {
namespace {

using namespace test;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

const KernelSource kAdd{"add", R"(
extern "C" __global__ void __launch_bounds__(64) add(const int* in, int* out, int count, int amount) {
  const int i = blockIdx.x * 64 + threadIdx.x;
  if (i < count) out[i] = in[i] + amount;
})"};

Backend& gpu(int index = 0) { return backend_for(Device::cuda(index)); }

Array upload(std::vector<int> values, Stream stream = {}, int device = 0) {
  return Array(values.data(), DType::Int32, {std::ssize(values)}).to(Device::cuda(device), stream);
}

std::vector<int> download(const Array& array) {
  const Array host = array.to(Device::cpu());
  const int* const values = static_cast<const int*>(host.data());
  return {values, values + host.numel()};
}

void launch_add(const LoadedKernel& kernel, const Array& in, const Array& out, int amount) {
  const uint64_t arguments[] = {reinterpret_cast<uint64_t>(in.data()),
                                reinterpret_cast<uint64_t>(out.data()),
                                static_cast<uint64_t>(in.numel()), static_cast<uint64_t>(amount)};
  backend_for(in.device()).launch(kernel, {(in.numel() + 63) / 64, 64, arguments}, out.stream());
}

/// Does what a pipeline's call does.
Array add(const Array& in, int amount, Stream stream = {}) {
  Backend& backend = backend_for(in.device());
  backend.order(in.stream(), stream);
  Array out = Array::empty(DType::Int32, in.shape(), in.device(), stream);
  launch_add(*backend.load({&kAdd, 1}).kernels.at(0), in, out, amount);
  backend.record_use(in.data(), stream);
  return out;
}

void expect_addition(int device = 0) {
  EXPECT_THAT(download(add(upload(std::vector(100, 1), {}, device), 2)), Each(3));
}

class Cuda : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_GT(cuda_device_count(), 0);
    poison_new_memory(false);
    empty_cache();
  }
  void TearDown() override {
    EXPECT_TRUE(use_falls_to(0));
    CUcontext left = nullptr;
    CUDOUBLE(cuCtxGetCurrent)(&left);
    EXPECT_EQ(left, nullptr) << "the caller's context must be restored";
  }
};

class CudaOnTheDouble : public Cuda {
 protected:
  void SetUp() override {
    Cuda::SetUp();
    if (!cudouble::double_loaded()) GTEST_SKIP() << "it needs the driver double's controls";
    CUDOUBLE(cudouble_reset_counters)();
  }
};

/// Each of these has a process to itself, with the double set up through the environment.
class CudaSetUp : public testing::Test {
 protected:
  void SetUp() override {
    if (!cudouble::double_loaded()) GTEST_SKIP() << "it needs the driver double's settings";
  }
};

TEST_F(Cuda, RunsAKernelAndSkipsAnEmptyLaunch) {
  expect_addition();
  EXPECT_THAT(download(add(upload({}), 1)), ElementsAre());
}

TEST_F(Cuda, CopiesViewsWithNegativeAndZeroStrides) {
  int values[] = {0, 1, 2, 3, 4};
  const Array view(values + 4, DType::Int32, {2, 3}, {0, -2});
  const Array back = view.to(Device::cuda()).to(Device::cpu());
  const int* const first = static_cast<const int*>(back.data());
  EXPECT_THAT(back.strides(), ElementsAre(0, -2));
  EXPECT_THAT((std::vector{first[0], first[-2], first[-4]}), ElementsAre(4, 2, 0));
}

TEST_F(Cuda, UploadsInPiecesAndLetsTheSourceBeReusedAtOnce) {
  std::vector<int> large(2'500'000);
  std::iota(large.begin(), large.end(), 0);
  std::vector<Array> small;
  for (int i = 0; i < 50; ++i) small.push_back(upload({i}));
  EXPECT_TRUE(download(upload(large)) == large);
  for (int i = 0; i < 50; ++i) EXPECT_THAT(download(small[i]), ElementsAre(i));
}

TEST_F(Cuda, TakesCallsFromSeveralNewThreadsAtOnce) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([i] {
      const Stream stream{CU_STREAM_PER_THREAD};
      for (int round = 0; round < 20; ++round) {
        EXPECT_THAT(download(add(upload({i}, stream), round, stream)), ElementsAre(i + round));
      }
    });
  }
}

TEST_F(Cuda, UsesTheDatasDeviceWhicheverIsCurrent) {
  if (cuda_device_count() < 2) GTEST_SKIP() << "it needs two devices";
  as_application([] {
    expect_addition(1);
    EXPECT_THAT(download(add(upload({5}).to(Device::cuda(1)), 1)), ElementsAre(6));
    return CUDA_SUCCESS;
  });
  EXPECT_ERROR(gpu(99), DeviceError, "there is no cuda:99");
}

TEST_F(Cuda, DoesNotOverwriteAFreedBlockThatAnotherStreamStillReads) {
  const Stream owner = make_stream();
  const Stream reader = make_stream();
  Array in = upload({1}, owner);
  const void* const block = in.data();
  const Array out = add(in, 1, reader);
  in = {};
  const Array next = upload({100}, owner);
  EXPECT_EQ(next.data(), block);
  gpu().synchronize(owner);
  EXPECT_THAT(download(out), ElementsAre(2));
}

TEST_F(Cuda, ArraysMayOutliveTheStreamsThatUsedThem) {
  const Stream first = make_stream();
  Array in = upload({1});
  Array out = add(in, 1, first);
  const void* const block = out.data();
  destroy(first);
  in = out = {};
  // The new stream may have the old one's handle, but does not follow its work.
  EXPECT_NE(upload({1}, make_stream()).data(), block);
  expect_addition();
}

TEST_F(Cuda, DoesNotReuseABlockThatWasLentToAnotherStream) {
  const auto lend_and_free = [](Stream borrower) {
    const Array array = upload({1});
    gpu().lend(array.data(), borrower);
    return array.data();
  };
  const void* const block = lend_and_free({});
  EXPECT_EQ(lend_and_free(make_stream()), block);
  EXPECT_NE(upload({1}).data(), block);
  empty_cache();
  EXPECT_EQ(memory_stats(Device::cuda()).bytes_cached, 0);
}

TEST_F(Cuda, RefusesALaunchPastTheLimitsByName) {
  const auto kernel = gpu().load({&kAdd, 1}).kernels.at(0);
  const std::vector<uint64_t> words(513);
  EXPECT_ERROR(gpu().launch(*kernel, {1LL << 31, 1, {}}, {}), ArgumentError, "2147483648 blocks");
  EXPECT_ERROR(gpu().launch(*kernel, {1, 65, {}}, {}), ArgumentError, "add needs 65 threads");
  EXPECT_ERROR(gpu().launch(*kernel, {1, 1, words}, {}), ArgumentError, "513 parameters");
  expect_addition();
}

TEST_F(Cuda, RefusesWhatACaptureForbidsAndLeavesItIntact) {
  const Stream stream = make_stream();
  Array array = upload({1}, stream);
  Array sum = add(array, 1, stream);
  const CudaGraph graph(stream, [&] {
    sum = add(array, 2, stream);
    EXPECT_ERROR(download(sum), DeviceError, "captured into a CUDA graph");
    EXPECT_ERROR(gpu().synchronize(stream), DeviceError, "captured into a CUDA graph");
    EXPECT_ERROR(add(sum, 1), DeviceError, "use a result outside its capture");
    std::thread([] { expect_addition(); }).join();
  });
  graph.replay(stream);
  EXPECT_THAT(download(sum), ElementsAre(3));
}

TEST_F(Cuda, RefusesTheLegacyStreamRatherThanBreakABlockingStreamsCapture) {
  const Stream stream = make_stream(CU_STREAM_DEFAULT);
  const auto kernel = gpu().load({&kAdd, 1}).kernels.at(0);
  const Array array = upload({1});
  const int word = 5;
  Array sum;
  const CudaGraph graph(stream, [&] {
    EXPECT_ERROR(upload({1}), DeviceError, "CAPTURE_IMPLICIT");
    EXPECT_ERROR(gpu().upload(array.data(), &word, 4, {}), DeviceError, "CAPTURE_IMPLICIT");
    EXPECT_ERROR(launch_add(*kernel, array, array, 1), DeviceError, "CAPTURE_IMPLICIT");
    sum = add(array, 2, stream);
  });
  graph.replay(stream);
  EXPECT_THAT(download(sum), ElementsAre(3));
}

TEST_F(Cuda, AGraphOwnsTheMemoryAndTheUploadsOfItsCapture) {
  const Stream stream = make_stream();
  add(upload({1}, stream), 1, stream);
  Array sum;
  {
    const CudaGraph graph(stream,
                          [&] { sum = add(add(upload({1}, stream), 10, stream), 100, stream); });
    for (int round = 0; round < 2; ++round) {
      const Array later[] = {upload({7}, stream), upload({8}, stream), upload({9}, stream)};
      graph.replay(stream);
      EXPECT_THAT(download(sum), ElementsAre(111));
      for (int i = 0; i < 3; ++i) EXPECT_THAT(download(later[i]), ElementsAre(7 + i));
      empty_cache();
    }
    graph.replay(stream);
  }
  empty_cache();
  EXPECT_THAT(download(sum), ElementsAre(111));
  EXPECT_TRUE(use_falls_to(256));
}

TEST_F(Cuda, CapturesArgumentsOfOtherStreamsAndForkedStreams) {
  const Stream stream = make_stream(CU_STREAM_DEFAULT);
  const Stream side = make_stream();
  const Array input = upload({1});
  Array sum = add(input, 0);
  const CudaGraph graph(stream, [&] {
    CUevent fork = nullptr;
    CUDOUBLE(cuEventCreate)(&fork, 0);
    CUDOUBLE(cuEventRecord)(fork, handle_of(stream));
    CUDOUBLE(cuStreamWaitEvent)(handle_of(side), fork, 0);
    sum = add(add(add(input, 10, stream), 100, side), 1000, stream);
  });
  gpu().copy(input.data(), upload({2}).data(), sizeof(int), {});
  graph.replay(stream);
  EXPECT_THAT(download(sum), ElementsAre(1112));
}

TEST_F(CudaOnTheDouble, ACaptureNeverWaitsEvenWhenMemoryRunsOut) {
  const Stream stream = make_stream();
  const size_t limit = memory_stats(Device::cuda()).cache_limit;
  set_cache_limit(0, Device::cuda());
  add(upload({1}, stream), 1, stream);
  CUDOUBLE(cudouble_reset_counters)();
  Array sum;
  const CudaGraph graph(stream, [&] {
    CUDOUBLE(cudouble_fail)(kCudoubleDeviceAllocation, 0, 1);
    EXPECT_ERROR(upload({1}, stream), OutOfMemoryError, "before the capture");
    CUDOUBLE(cudouble_fail)(kCudoublePinnedAllocation, 0, 1);
    EXPECT_ERROR(upload({1}, stream), OutOfMemoryError, "pinned memory");
    sum = add(upload({1}, stream), 1, stream);
  });
  EXPECT_EQ(cudouble::counters().host_waits, 0);
  set_cache_limit(limit, Device::cuda());
  graph.replay(stream);
  EXPECT_THAT(download(sum), ElementsAre(2));
}

void launch_one(const cuda::Modules& modules, const LoadedKernel& kernel, const Launch& launch,
                Stream stream) {
  modules.launch_many(stream, [&](const Backend::Launcher& launcher) { launcher(kernel, launch); });
}

TEST_F(Cuda, KeepsACapturedKernelLoadedForItsGraph) {
  // The driver may drop the graph's kernel at any later time.
  static cuda::Modules& modules = *new cuda::Modules(*new cuda::Context(0, [] {}));
  const Stream stream = make_stream();
  const Array array = upload({1}, stream);
  auto kernel = modules.link(kAdd.name, modules.compile(kAdd));
  const auto address = reinterpret_cast<uint64_t>(array.data());
  const uint64_t arguments[] = {address, address, 1, 10};
  const CudaGraph graph(stream, [&] { launch_one(modules, *kernel, {1, 1, arguments}, stream); });
  kernel.reset();
  modules.unload_dropped();
  graph.replay(stream);
  EXPECT_THAT(download(array), ElementsAre(11));
}

TEST_F(Cuda, AdvisesSpawnInAForkedChildWhereArraysCanStillBeDropped) {
  Array array = upload({1});
  EXPECT_TRUE(child_passed(start_child([&] {
    EXPECT_ERROR(download(array), DeviceError, "'spawn'");
    array = {};
    empty_cache();
  })));
  expect_addition();
}

TEST_F(CudaOnTheDouble, RepeatedCallsMakeNoWaitAllocationOrLoad) {
  const Stream stream = make_stream();
  const Array weights = upload({1});
  const auto calls = [&](int count) {
    for (int i = 0; i < count; ++i) add(upload({i}, stream), 1, stream), add(weights, 1, stream);
  };
  calls(20);
  CUDOUBLE(cudouble_reset_counters)();
  const uint64_t events = cudouble::counters().live_events;
  calls(100);
  const CudoubleCounters counts = cudouble::counters();
  EXPECT_EQ(counts.launches, 200);
  EXPECT_EQ(counts.host_waits, 0);
  EXPECT_EQ(counts.device_allocations + counts.pinned_allocations + counts.module_loads, 0);
  EXPECT_EQ(counts.live_events, events);
}

TEST_F(CudaOnTheDouble, EmptyingTheCacheWaitsForWorkThatUsesIt) {
  const Array out = add(upload({1}), 1);
  empty_cache();
  EXPECT_EQ(cudouble::counters().live_device_bytes, 256);
  EXPECT_THAT(download(out), ElementsAre(2));
}

TEST_F(CudaOnTheDouble, UnloadsADroppedKernelAfterItsLastLaunch) {
  const cuda::Context context(0, [] {});
  cuda::Modules modules(context);
  const Array array = upload({1});
  const auto address = reinterpret_cast<uint64_t>(array.data());
  const uint64_t arguments[] = {address, address, 1, 10};
  const uint64_t before = cudouble::counters().live_modules;
  launch_one(modules, *modules.link(kAdd.name, modules.compile(kAdd)), {1, 1, arguments}, {});
  modules.unload_dropped();
  EXPECT_EQ(cudouble::counters().live_modules, before);
  EXPECT_THAT(download(array), ElementsAre(11));
}

TEST_F(CudaOnTheDouble, UnloadsACapturedKernelOnceItsGraphIsGone) {
  const cuda::Context context(0, [] {});
  cuda::Modules modules(context);
  const Stream stream = make_stream();
  const uint64_t arguments[4] = {};
  const uint64_t before = cudouble::counters().live_modules;
  {
    auto kernel = modules.link(kAdd.name, modules.compile(kAdd));
    const CudaGraph graph(stream, [&] { launch_one(modules, *kernel, {1, 1, arguments}, stream); });
  }
  modules.unload_dropped();
  EXPECT_EQ(cudouble::counters().live_modules, before);
}

TEST_F(CudaOnTheDouble, KernelsThatNoOneHoldsAreCapped) {
  const ScopedVariable no_disk("DETFUSE_CACHE_MB", "0");
  const cuda::Context context(0, [] {});
  cuda::Modules modules(context);
  OneImage toolchain(modules, kAdd);
  const uint64_t before = cudouble::counters().live_modules;
  {
    KernelCache cache(toolchain, 8);
    for (int i = 0; i < 300; ++i) {
      cache.load(std::vector<KernelSource>{{kAdd.name, std::to_string(i)}});
      ASSERT_LE(cudouble::counters().live_modules - before, 8 + 64);
    }
  }
  modules.unload_dropped();
  EXPECT_EQ(cudouble::counters().module_loads, 300);
  EXPECT_EQ(cudouble::counters().live_modules, before);
}

TEST_F(CudaOnTheDouble, ALoadOrUnloadThatFailsAtAnyCallLeavesNoModuleBehind) {
  const cuda::Context context(0, [] {});
  cuda::Modules modules(context);
  const std::string image = modules.compile(kAdd);
  const uint64_t before = cudouble::counters().live_modules;
  const auto load_and_unload = [&] {
    modules.link(kAdd.name, image);
    modules.unload_dropped();
  };
  const auto check = [&] {
    modules.unload_dropped();
    EXPECT_EQ(cudouble::counters().live_modules, before);
  };
  EXPECT_GE(fail_each_call(2, load_and_unload, check), 7);
}

TEST_F(CudaOnTheDouble, CachedBlocksGiveWayToANewAllocation) {
  CUDOUBLE(cudouble_set_memory_limit)(1 << 20);
  gpu().allocate(768 << 10, {});
  const auto kept = gpu().allocate(512 << 10, {});
  EXPECT_ERROR(gpu().allocate(768 << 10, {}), OutOfMemoryError, "out of memory on cuda:0");
  expect_addition();
  CUDOUBLE(cudouble_set_memory_limit)(0);
}

TEST_F(CudaOnTheDouble, TheCacheComesBackUnderItsLimitAtTheNextMiss) {
  const size_t limit = memory_stats(Device::cuda()).cache_limit;
  set_cache_limit(1 << 20, Device::cuda());
  for (int i = 1; i <= 40; ++i) {
    const auto block = gpu().allocate(i * 20'000, {});
    EXPECT_LE(cudouble::counters().live_device_bytes, 2 << 20);
  }
  set_cache_limit(limit, Device::cuda());
}

TEST_F(CudaOnTheDouble, EveryCallThatCanRunOutOfMemoryTrimsAndRetriesOnce) {
  const Array array = upload({1});
  const auto kernel = gpu().load({&kAdd, 1}).kernels.at(0);
  // The text changes, so that it is not in the memory cache when the test is repeated.
  static std::string text = R"(extern "C" __global__ void unseen() {})";
  const KernelSource unseen{"unseen", text += ' '};
  const int word = 0;
  const std::pair<CudoubleSite, std::function<void()>> calls[] = {
      {kCudoubleDeviceAllocation, [&] { gpu().allocate(1, {}); }},
      {kCudoublePinnedAllocation, [&] { gpu().upload(array.data(), &word, 4, {}); }},
      {kCudoubleModuleLoad,
       [&] {
         gpu().load({&unseen, 1});
       }},
      {kCudoubleLaunch, [&] { launch_add(*kernel, array, array, 1); }}};
  for (const auto& [site, call] : calls) {
    SCOPED_TRACE(site);
    gpu().synchronize({});
    empty_cache();
    CUDOUBLE(cudouble_fail)(site, 0, 2);
    EXPECT_THROW(call(), OutOfMemoryError);

    gpu().allocate(1 << 20, {});
    CUDOUBLE(cudouble_fail)(site, 0, 1);
    call();
    EXPECT_LT(memory_stats(Device::cuda()).bytes_cached, 1 << 20);
  }
}

TEST_F(CudaOnTheDouble, AFaultIsReportedAsTheLossOfTheDevice) {
  {
    const Array in = upload(std::vector(100, 1));
    const Array too_small = upload({1});
    launch_add(*gpu().load({&kAdd, 1}).kernels.at(0), in, too_small, 1);
    EXPECT_ERROR(download(too_small), DeviceError, "CUDA_ERROR_ILLEGAL_ADDRESS (700)");
    EXPECT_ERROR(upload({1}), DeviceError, "the device is lost");
  }
  CUDOUBLE(cudouble_clear_fault)();
}

TEST_F(CudaSetUp, TheCpuNeverInitialisesTheDriver) {
  const auto check = [] {
    Array::empty(DType::Float32, {10});
    empty_cache();
    EXPECT_TRUE(child_passed(start_child([] { expect_addition(); })));
  };
  EXPECT_PASSES_AFRESH(check());
}

TEST_F(CudaSetUp, ArraysMayBeDroppedAfterTheDriverHasShutDown) {
  const auto check = [] {
    static Array late;
    late = upload({1});
    add(late, 1, make_stream());
  };
  EXPECT_PASSES_AFRESH(check());
}

TEST_F(CudaSetUp, AContextThatCouldNotBeMadeIsTriedAgain) {
  const auto check = [] {
    CUDOUBLE(cudouble_fail)(kCudoubleContextRetain, 0, 1);
    EXPECT_ERROR(gpu(), OutOfMemoryError, "creating a context");
    expect_addition();
  };
  EXPECT_PASSES_AFRESH(check());
}

TEST_F(CudaSetUp, AGpuThatNvrtcDoesNotKnowRunsPtx) {
  const ScopedVariable sm("CUDOUBLE_SM", "990");
  const ScopedVariable driver("CUDOUBLE_DRIVER_VERSION", "20000");
  EXPECT_PASSES_AFRESH(expect_addition());
}

void expect_refusal(const char* words) { EXPECT_ERROR(expect_addition(), DeviceError, words); }

TEST_F(CudaSetUp, AGpuThatIsTooOldIsNamed) {
  const ScopedVariable sm("CUDOUBLE_SM", "35");
  EXPECT_PASSES_AFRESH(expect_refusal("cuda:0 is sm_35, which is too old"));
}

TEST_F(CudaSetUp, ADriverThatIsTooOldIsNamed) {
  const ScopedVariable driver("CUDOUBLE_DRIVER_VERSION", "11080");
  EXPECT_PASSES_AFRESH(expect_refusal("needs driver 525 or newer"));
}

TEST_F(CudaSetUp, NvrtcThatIsNewerThanTheDriverIsRefused) {
  if (nvrtc_version().starts_with("12.")) GTEST_SKIP() << "every usable driver runs NVRTC 12";
  const ScopedVariable driver("CUDOUBLE_DRIVER_VERSION", "12040");
  EXPECT_PASSES_AFRESH(expect_refusal("too new for a driver of CUDA 12"));
}

TEST_F(CudaSetUp, AMissingSymbolIsNamed) {
  const ScopedVariable hidden("CUDOUBLE_HIDE", "cuStreamGetId");
  EXPECT_PASSES_AFRESH(expect_refusal("has no cuStreamGetId"));
}

TEST_F(CudaSetUp, NoDeviceCountsAsZero) {
  const ScopedVariable devices("CUDOUBLE_DEVICES", "0");
  const auto check = [] {
    EXPECT_EQ(cuda_device_count(), 0);
    expect_refusal("CUDA_ERROR_NO_DEVICE");
  };
  EXPECT_PASSES_AFRESH(check());
}

TEST(CudaCompiler, ReportsResourcesAndNeverContracts) {
  const ScopedVariable optimised("CUDOUBLE_NVRTC_OPTION", "");
  const CompiledCuda compiled = compile_cuda(R"(
extern "C" __global__ void kernel(float* p, int i) {
  __shared__ float tile[100];
  float local[64];
  for (int j = 0; j < i; ++j) local[j] = p[j];
  tile[threadIdx.x] = local[i / 2];
  __syncthreads();
  p[0] = tile[i] * p[1] + p[2];
})",
                                             "sm_75");
  EXPECT_TRUE(compiled.cubin.starts_with("\177ELF"));
  EXPECT_GT(compiled.registers, 0);
  EXPECT_EQ(compiled.shared_bytes, 400);
  EXPECT_EQ(compiled.stack_bytes, 256);
  EXPECT_EQ(compiled.spill_store_bytes, 0);
  EXPECT_THAT(compiled.ptx, HasSubstr("mul.rn.f32"));
  EXPECT_THAT(compiled.ptx, testing::Not(HasSubstr("fma.")));
}

TEST(CudaCompiler, NamesAnUnknownTargetAndQuotesErrors) {
  EXPECT_ERROR(compile_cuda("", "sm_1"), ArgumentError, "no target 'sm_1' (valid: ");
  EXPECT_ERROR(compile_cuda("int x = absent;", "sm_90"), DeviceError, "\"absent\" is undefined");
}

}  // namespace
}  // namespace detfuse::runtime
