// The rules of the CUDA driver that the double enforces.

#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "tests/cpp/double/fixture.h"

namespace cudouble {
namespace {

using Driver = DoubleTest;
using Streams = DoubleTest;
using Capture = DoubleTest;

constexpr const char* kStore = "(int* p, int value) { *p = value; }";
constexpr int kPoison = static_cast<int>(0xFEFEFEFE);
constexpr int kFilled = 0x01010101;

CUresult fill(CUdeviceptr address, CUstream stream) {
  return CUDOUBLE(cuMemsetD8Async)(address, 1, 4, stream);
}

CUresult try_to_allocate(size_t bytes = 4) {
  CUdeviceptr address = 0;
  return CUDOUBLE(cuMemAlloc)(&address, bytes);
}

TEST_F(Driver, GivesNullForAnUnknownSymbolAndRefusesANewerVersion) {
  const auto look_up = CUDOUBLE(cuGetProcAddress);
  void* address = nullptr;
  MUST(look_up("cuMemAlloc", &address, 12000, 0, nullptr));
  EXPECT_EQ(address, driver_symbol("cuMemAlloc_v2"));
  MUST(look_up("cuNoSuchCall", &address, 12000, 0, nullptr));
  EXPECT_EQ(address, nullptr);
  EXPECT_EQ(look_up("cuMemAlloc", &address, 99000, 0, nullptr), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, StartsEachThreadWithNoContext) {
  std::thread([] { EXPECT_EQ(try_to_allocate(), CUDA_ERROR_INVALID_CONTEXT); }).join();
}

TEST_F(Driver, TiesHandlesToTheirContext) {
  const CUfunction store = kernel(kStore);
  const CUstream stream = make_stream();
  const CUdeviceptr address = allocate(4);
  CUevent event = nullptr;
  MUST(CUDOUBLE(cuEventCreate)(&event, 0));
  push(1);
  CUfunction function = nullptr;
  EXPECT_EQ(CUDOUBLE(cuModuleGetFunction)(&function, module_, "kernel"), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(CUDOUBLE(cuModuleUnload)(module_), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(CUDOUBLE(cuEventRecord)(event, nullptr), CUDA_ERROR_INVALID_HANDLE);
  MUST(CUDOUBLE(cuStreamWaitEvent)(nullptr, event, 0));
  EXPECT_EQ(launch(store, 1, 1, {address, 0}), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(wait(stream), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(fill(address, nullptr), CUDA_ERROR_INVALID_VALUE);
  pop();
  MUST(CUDOUBLE(cuStreamDestroy)(stream));
  EXPECT_EQ(wait(stream), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Driver, RefusesImagesForOtherArchitectures) {
  CUmodule module = nullptr;
  EXPECT_EQ(CUDOUBLE(cuModuleLoadData)(&module, image_of(kStore, "sm_80").c_str()),
            CUDA_ERROR_NO_BINARY_FOR_GPU);
  EXPECT_EQ(CUDOUBLE(cuModuleLoadData)(&module, "not an image"), CUDA_ERROR_INVALID_IMAGE);
}

TEST_F(Driver, EnforcesLaunchLimits) {
  const CUfunction bounded =
      load_image(detfuse::compile_cuda(
                     R"(extern "C" __global__ void __launch_bounds__(128) kernel() {})", "sm_90")
                     .cubin);
  const auto shaped = [&](unsigned grid_y, unsigned block_z, unsigned shared_bytes) {
    return CUDOUBLE(cuLaunchKernel)(bounded, 1, grid_y, 1, 1, 1, block_z, shared_bytes, nullptr,
                                    nullptr, nullptr);
  };
  MUST(launch(bounded, 1, 128, {}));
  EXPECT_EQ(launch(bounded, 1, 129, {}), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  for (const CUresult status :
       {launch(bounded, 0, 1, {}), launch(bounded, 1, 0, {}), launch(bounded, 1, 1025, {}),
        launch(bounded, 1U << 31, 1, {}), shaped(65536, 1, 0), shaped(1, 65, 0),
        shaped(1, 1, (48 << 10) + 1)}) {
    EXPECT_EQ(status, CUDA_ERROR_INVALID_VALUE);
  }
  for (const unsigned grid_z : {0, 65536}) {
    EXPECT_EQ(
        CUDOUBLE(cuLaunchKernel)(bounded, 1, 1, grid_z, 1, 1, 1, 0, nullptr, nullptr, nullptr),
        CUDA_ERROR_INVALID_VALUE);
  }
  MUST(CUDOUBLE(cuFuncSetAttribute)(bounded, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    64 << 10));
  MUST(shaped(65535, 1, 64 << 10));
  MUST(wait());
}

TEST_F(Driver, RefusesParametersOverFourKibibytes) {
  std::string parameters = "(long long p0";
  for (int i = 1; i < 513; ++i) parameters += ", long long p" + std::to_string(i);
  EXPECT_EQ(launch(kernel(parameters + ") {}"), 1, 1, std::vector<uint64_t>(513)),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, FaultsIfAModuleIsUnloadedBeforeItsKernelRuns) {
  MUST(launch(kernel(kStore), 1, 1, {allocate(4), 0}));
  MUST(CUDOUBLE(cuModuleUnload)(module_));
  expect_fault(CUDA_ERROR_LAUNCH_FAILED, "unloaded");
}

TEST_F(Driver, ChecksAllocationsAndCopies) {
  const CUdeviceptr address = allocate(7);
  EXPECT_EQ(try_to_allocate(0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(fill(address + 4, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(CUDOUBLE(cuMemFree)(address + 1), CUDA_ERROR_INVALID_VALUE);
  MUST(CUDOUBLE(cuMemFree)(address));
  EXPECT_EQ(CUDOUBLE(cuMemFree)(address), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, RunsOutOfMemoryWhenAskedAndRecovers) {
  CUDOUBLE(cudouble_fail)(kCudoubleDeviceAllocation, 1, 1);
  MUST(try_to_allocate());
  EXPECT_EQ(try_to_allocate(), CUDA_ERROR_OUT_OF_MEMORY);
  MUST(try_to_allocate());
  EXPECT_EQ(try_to_allocate(size_t{1} << 40), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(Driver, NeedsFreeMemoryOfItsOwnToLoadAModuleAndToLaunchALargerFrame) {
  const std::string image = image_of(R"((int* p, int n) {
    int local[1000];
    for (int i = 0; i < n; ++i) local[i] = i;
    *p = local[n / 2];
  })");
  const CUfunction function = load_image(image);
  const CUdeviceptr address = allocate(4);
  CUDOUBLE(cudouble_set_memory_limit)(counters().live_device_bytes);
  EXPECT_EQ(CUDOUBLE(cuModuleLoadData)(&module_, image.c_str()), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(launch(function, 1, 1, {address, 8}), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(counters().out_of_memory_reports, 2);
  CUDOUBLE(cudouble_set_memory_limit)(0);
  MUST(launch(function, 1, 1, {address, 8}));
  EXPECT_EQ(read(address, 1)[0], 4);
}

TEST_F(Driver, FailsAnyCallWhenAskedExceptThoseThatUndoAnother) {
  const CUdeviceptr address = allocate(4);
  CUDOUBLE(cudouble_fail)(kCudoubleAnyCall, 0, 2);
  EXPECT_EQ(fill(address, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
  MUST(CUDOUBLE(cuMemFree)(address));
  EXPECT_EQ(wait(), CUDA_ERROR_OUT_OF_MEMORY);
  MUST(wait());
}

TEST_F(Driver, KeepsDeviceMemoryFromTheHost) {
  const CUdeviceptr address = allocate(4);
  MUST(fill(address, nullptr));
  MUST(wait());
  const auto touch = [&] {
    std::signal(SIGSEGV, SIG_DFL);  // A sanitizer has a handler of its own.
    *reinterpret_cast<volatile int*>(address) = 0;
  };
  EXPECT_EXIT(touch(), testing::KilledBySignal(SIGSEGV), "");
}

TEST_F(Driver, FailsInAForkedChild) {
  const pid_t child = fork();
  if (child == 0) {
    _exit(try_to_allocate() != CUDA_ERROR_NOT_INITIALIZED ||
          CUDOUBLE(cuInit)(0) != CUDA_ERROR_NOT_INITIALIZED);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(DriverProcess, FailsBeforeInitialisationAndAfterShutdown) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto life = [] {
    if (try_to_allocate() != CUDA_ERROR_NOT_INITIALIZED) _exit(1);
    std::atexit([] { _exit(try_to_allocate()); });
    CUDOUBLE(cuInit)(0);
    std::exit(1);
  };
  EXPECT_EXIT(life(), testing::ExitedWithCode(CUDA_ERROR_DEINITIALIZED), "");
}

TEST_F(Streams, AMissingWaitGivesWrongDataAndAnEventPutsItRight) {
  const CUstream producer = make_stream();
  const CUstream consumer = make_stream();
  const CUdeviceptr address = allocate(4);
  MUST(fill(address, producer));
  EXPECT_EQ(read(address, 1, consumer)[0], kPoison);
  EXPECT_EQ(read(address, 1)[0], kPoison);

  CUevent event = nullptr;
  MUST(CUDOUBLE(cuEventCreate)(&event, 0));
  MUST(CUDOUBLE(cuEventRecord)(event, producer));
  EXPECT_EQ(CUDOUBLE(cuEventQuery)(event), CUDA_ERROR_NOT_READY);
  MUST(CUDOUBLE(cuStreamWaitEvent)(consumer, event, 0));
  EXPECT_EQ(read(address, 1, consumer)[0], kFilled);
  MUST(CUDOUBLE(cuEventQuery)(event));
  EXPECT_EQ(counters().host_waits, 3);
}

TEST_F(Streams, PollingOneRunsItsWorkPieceByPieceAndCountsAsOneWait) {
  const CUstream stream = make_stream(CU_STREAM_NON_BLOCKING);
  const CUdeviceptr address = allocate(4);
  void* pinned = nullptr;
  MUST(CUDOUBLE(cuMemHostAlloc)(&pinned, 4, 0));
  MUST(fill(address, stream));
  MUST(CUDOUBLE(cuMemcpyDtoHAsync)(pinned, address, 4, stream));
  MUST(fill(address, stream));
  for (const bool copied : {false, true}) {
    EXPECT_EQ(CUDOUBLE(cuStreamQuery)(stream), CUDA_ERROR_NOT_READY);
    EXPECT_EQ(*static_cast<int*>(pinned) == kFilled, copied);
  }
  MUST(CUDOUBLE(cuStreamSynchronize)(stream));
  EXPECT_EQ(counters().host_waits, 1);
  MUST(CUDOUBLE(cuStreamQuery)(stream));
}

TEST_F(Streams, BlockingStreamsAndTheLegacyStreamFollowEachOther) {
  const CUstream blocking = make_stream(CU_STREAM_DEFAULT);
  const CUdeviceptr address = allocate(8);
  MUST(fill(address, blocking));
  EXPECT_EQ(read(address, 1)[0], kFilled);
  MUST(fill(address + 4, nullptr));
  EXPECT_EQ(read(address + 4, 1, blocking)[0], kFilled);
}

TEST_F(Streams, PinnedMemoryIsReadWhenTheCopyRuns) {
  void* pinned = nullptr;
  MUST(CUDOUBLE(cuMemHostAlloc)(&pinned, 4, 0));
  const CUdeviceptr address = allocate(4);
  *static_cast<int*>(pinned) = 1;
  MUST(CUDOUBLE(cuMemcpyHtoDAsync)(address, pinned, 4, nullptr));
  *static_cast<int*>(pinned) = 2;
  EXPECT_EQ(read(address, 1)[0], 2);
}

TEST_F(Capture, RecordsWorkWithoutRunningIt) {
  const CUstream stream = make_stream();
  const CUdeviceptr address = allocate(4);
  EXPECT_EQ(CUDOUBLE(cuStreamBeginCapture)(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  MUST(CUDOUBLE(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  MUST(fill(address, stream));
  CUgraph graph = nullptr;
  MUST(CUDOUBLE(cuStreamEndCapture)(stream, &graph));
  EXPECT_EQ(read(address, 1, stream)[0], kPoison);

  CUgraphExec executable = nullptr;
  MUST(CUDOUBLE(cuGraphInstantiateWithFlags)(&executable, graph, 0));
  MUST(CUDOUBLE(cuGraphLaunch)(executable, stream));
  EXPECT_EQ(read(address, 1, stream)[0], kFilled);
}

TEST_F(Capture, AUserObjectLastsUntilTheLastReplayHasRun) {
  const CUstream stream = make_stream();
  CUgraph graph = nullptr;
  MUST(CUDOUBLE(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  MUST(CUDOUBLE(cuStreamEndCapture)(stream, &graph));
  bool destroyed = false;
  CUuserObject object = nullptr;
  const CUhostFn destroy = [](void* flag) { *static_cast<bool*>(flag) = true; };
  MUST(CUDOUBLE(cuUserObjectCreate)(&object, &destroyed, destroy, 1,
                                    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  MUST(CUDOUBLE(cuGraphRetainUserObject)(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));

  CUgraphExec executable = nullptr;
  MUST(CUDOUBLE(cuGraphInstantiateWithFlags)(&executable, graph, 0));
  MUST(CUDOUBLE(cuGraphDestroy)(graph));
  MUST(CUDOUBLE(cuGraphLaunch)(executable, stream));
  MUST(CUDOUBLE(cuGraphExecDestroy)(executable));
  EXPECT_FALSE(destroyed);
  MUST(wait(stream));
  EXPECT_TRUE(destroyed);
}

TEST_F(Capture, IsInvalidatedByWaitsTheLegacyStreamAndOtherThreadsAllocations) {
  const CUstream stream = make_stream(CU_STREAM_DEFAULT);
  const CUdeviceptr address = allocate(4);
  const auto survives = [&](auto action) {
    MUST(CUDOUBLE(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    action();
    CUgraph graph = nullptr;
    return CUDOUBLE(cuStreamEndCapture)(stream, &graph) == CUDA_SUCCESS;
  };
  const auto allocate_elsewhere = [](CUstreamCaptureMode mode) {
    std::thread([&] {
      push(0);
      CUDOUBLE(cuThreadExchangeStreamCaptureMode)(&mode);
      try_to_allocate();
    }).join();
  };
  EXPECT_FALSE(survives([&] { wait(stream); }));
  EXPECT_FALSE(survives([&] { CUDOUBLE(cuCtxSynchronize)(); }));
  int pageable = 0;
  EXPECT_FALSE(survives([&] { CUDOUBLE(cuMemcpyHtoDAsync)(address, &pageable, 4, stream); }));
  EXPECT_FALSE(survives([&] { CUDOUBLE(cuMemcpyDtoHAsync)(&pageable, address, 4, stream); }));
  CUevent event = nullptr;
  MUST(CUDOUBLE(cuEventCreate)(&event, 0));
  MUST(CUDOUBLE(cuEventRecord)(event, stream));
  EXPECT_FALSE(survives([&] { CUDOUBLE(cuStreamWaitEvent)(stream, event, 0); }));
  EXPECT_FALSE(survives([&] {
    MUST(CUDOUBLE(cuEventRecord)(event, stream));
    CUDOUBLE(cuEventQuery)(event);
  }));
  EXPECT_FALSE(survives([&] { CUDOUBLE(cuStreamQuery)(stream); }));
  EXPECT_FALSE(survives([&] { fill(address, nullptr); }));
  EXPECT_FALSE(survives([&] { allocate_elsewhere(CU_STREAM_CAPTURE_MODE_GLOBAL); }));
  EXPECT_TRUE(survives([&] { allocate_elsewhere(CU_STREAM_CAPTURE_MODE_RELAXED); }));
}

}  // namespace
}  // namespace cudouble
