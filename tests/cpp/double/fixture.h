#pragma once

#include <cuda.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "runtime/cuda/compiler.h"
#include "tests/double/client.h"

#define MUST(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace cudouble {

/// These tests are of the double itself, so they use it even where there is a GPU.
inline const bool kLoaded = (load(), true);

/// Calls the driver directly, with device 0 current.
class DoubleTest : public testing::Test {
 protected:
  void SetUp() override {
    MUST(CUDOUBLE(cuInit)(0));
    push(0);
    CUDOUBLE(cudouble_reset_counters)();
  }
  void TearDown() override {
    CUDOUBLE(cudouble_clear_fault)();
    pop();
  }

  static void push(int device) {
    CUcontext context = nullptr;
    MUST(CUDOUBLE(cuDevicePrimaryCtxRetain)(&context, device));
    MUST(CUDOUBLE(cuCtxPushCurrent)(context));
  }
  static void pop() { MUST(CUDOUBLE(cuCtxPopCurrent)(nullptr)); }

  /// `rest` follows the kernel's name: "(int* p) { ... }".
  static std::string image_of(const std::string& rest, const std::string& target = "sm_90") {
    return detfuse::compile_cuda("extern \"C\" __global__ void kernel" + rest, target).cubin;
  }
  CUfunction load_image(const std::string& image) {
    CUfunction function = nullptr;
    MUST(CUDOUBLE(cuModuleLoadData)(&module_, image.c_str()));
    MUST(CUDOUBLE(cuModuleGetFunction)(&function, module_, "kernel"));
    return function;
  }
  CUfunction kernel(const std::string& rest) { return load_image(image_of(rest)); }

  static CUresult launch(CUfunction function, unsigned blocks, unsigned threads,
                         std::vector<uint64_t> words, CUstream stream = nullptr) {
    std::vector<void*> parameters;
    for (uint64_t& word : words) parameters.push_back(&word);
    return CUDOUBLE(cuLaunchKernel)(function, blocks, 1, 1, threads, 1, 1, 0, stream,
                                    parameters.data(), nullptr);
  }
  static CUresult wait(CUstream stream = nullptr) { return CUDOUBLE(cuStreamSynchronize)(stream); }

  static CUdeviceptr allocate(size_t bytes) {
    CUdeviceptr address = 0;
    MUST(CUDOUBLE(cuMemAlloc)(&address, bytes));
    return address;
  }
  template <typename T = int>
  static std::vector<T> read(CUdeviceptr address, size_t count, CUstream stream = nullptr) {
    std::vector<T> values(count);
    MUST(CUDOUBLE(cuMemcpyDtoHAsync)(values.data(), address, count * sizeof(T), stream));
    MUST(wait(stream));
    return values;
  }
  static CUstream make_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream = nullptr;
    MUST(CUDOUBLE(cuStreamCreate)(&stream, flags));
    return stream;
  }

  /// The next wait must report `status`, for a reason that mentions `words`.
  static void expect_fault(CUresult status, const std::string& words) {
    EXPECT_EQ(wait(), status);
    EXPECT_THAT(CUDOUBLE(cudouble_fault)(), testing::HasSubstr(words));
    CUDOUBLE(cudouble_clear_fault)();
  }

  /// That of the latest kernel.
  CUmodule module_ = nullptr;
};

}  // namespace cudouble
