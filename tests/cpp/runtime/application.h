// What an application does with the CUDA driver around its calls to detfuse.
#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include "ir/support/error.h"
#include "runtime/memory.h"
#include "tests/double/client.h"

namespace detfuse::test {

/// Makes a driver call, which must succeed, with device 0 current.
template <typename Call>
void as_application(Call call) {
  CUcontext context = nullptr;
  CUDOUBLE(cuInit)(0);
  CUDOUBLE(cuDevicePrimaryCtxRetain)(&context, 0);
  CUDOUBLE(cuCtxPushCurrent)(context);
  EXPECT_EQ(call(), CUDA_SUCCESS);
  CUDOUBLE(cuCtxPopCurrent)(&context);
}

inline CUstream handle_of(Stream stream) { return static_cast<CUstream>(stream.handle); }

inline Stream make_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  as_application([&] { return CUDOUBLE(cuStreamCreate)(&stream, flags); });
  return {stream};
}

inline void destroy(Stream stream) {
  as_application([&] { return CUDOUBLE(cuStreamDestroy)(handle_of(stream)); });
}

/// The work that `body` queues on a stream, captured in the strictest mode, as PyTorch does.
class CudaGraph {
 public:
  template <typename Body>
  CudaGraph(Stream stream, Body body) {
    CUgraph graph = nullptr;
    as_application([&] {
      CUDOUBLE(cuStreamBeginCapture)(handle_of(stream), CU_STREAM_CAPTURE_MODE_GLOBAL);
      EXPECT_NO_THROW(body());
      return CUDOUBLE(cuStreamEndCapture)(handle_of(stream), &graph);
    });
    as_application([&] { return CUDOUBLE(cuGraphInstantiateWithFlags)(&executable_, graph, 0); });
    as_application([&] { return CUDOUBLE(cuGraphDestroy)(graph); });
  }
  ~CudaGraph() {
    as_application([&] { return CUDOUBLE(cuGraphExecDestroy)(executable_); });
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  void replay(Stream stream) const {
    as_application([&] { return CUDOUBLE(cuGraphLaunch)(executable_, handle_of(stream)); });
  }

 private:
  CUgraphExec executable_ = nullptr;
};

/// Runs `action` once for each driver call that it makes, with that call and the `burst - 1` after
/// it out of memory, and then runs `check`. `action` may throw only OutOfMemoryError. Returns how
/// many calls there were. It needs the driver double.
template <typename Action, typename Check>
int fail_each_call(uint64_t burst, Action action, Check check) {
  for (int call = 0; true; ++call) {
    SCOPED_TRACE(testing::Message() << burst << " failures from driver call " << call);
    CUDOUBLE(cudouble_reset_counters)();
    CUDOUBLE(cudouble_fail)(kCudoubleAnyCall, call, burst);
    try {
      action();
    } catch (const OutOfMemoryError&) {
      // It must only be harmless.
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
    CUDOUBLE(cudouble_fail)(kCudoubleAnyCall, 0, 0);
    const bool failed = cudouble::counters().out_of_memory_reports > 0;
    check();
    if (!failed || testing::Test::HasFailure()) return call;
  }
}

/// Whether a device's bytes in use fall to `bytes` within seconds. The driver drops what a
/// destroyed graph held on a thread of its own, for which nothing can wait.
inline bool use_falls_to(size_t bytes, Device device = Device::cuda()) {
  for (int i = 0; i < 500 && memory_stats(device).bytes_in_use != bytes; ++i) usleep(10'000);
  return memory_stats(device).bytes_in_use == bytes;
}

}  // namespace detfuse::test
