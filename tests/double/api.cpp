// The driver's calls for symbols, devices and contexts.

#include <cstdio>
#include <map>
#include <string_view>

#include "tests/double/driver.h"

using namespace cudouble;

CUresult cuInit(unsigned) { return initialise(); }

CUresult cuDriverGetVersion(int* version) {
  *version = settings().driver_version;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult status, const char** name) {
#define CUDOUBLE_NAME(error) \
  { CUDA_ERROR_##error, "CUDA_ERROR_" #error }
  static const auto* const names =
      new std::map<CUresult, const char*>{CUDOUBLE_NAME(INVALID_VALUE),
                                          CUDOUBLE_NAME(OUT_OF_MEMORY),
                                          CUDOUBLE_NAME(NOT_INITIALIZED),
                                          CUDOUBLE_NAME(DEINITIALIZED),
                                          CUDOUBLE_NAME(NO_DEVICE),
                                          CUDOUBLE_NAME(INVALID_DEVICE),
                                          CUDOUBLE_NAME(INVALID_IMAGE),
                                          CUDOUBLE_NAME(INVALID_CONTEXT),
                                          CUDOUBLE_NAME(NO_BINARY_FOR_GPU),
                                          CUDOUBLE_NAME(UNSUPPORTED_PTX_VERSION),
                                          CUDOUBLE_NAME(INVALID_HANDLE),
                                          CUDOUBLE_NAME(ILLEGAL_STATE),
                                          CUDOUBLE_NAME(NOT_FOUND),
                                          CUDOUBLE_NAME(NOT_READY),
                                          CUDOUBLE_NAME(ILLEGAL_ADDRESS),
                                          CUDOUBLE_NAME(LAUNCH_OUT_OF_RESOURCES),
                                          CUDOUBLE_NAME(LAUNCH_TIMEOUT),
                                          CUDOUBLE_NAME(MISALIGNED_ADDRESS),
                                          CUDOUBLE_NAME(INVALID_ADDRESS_SPACE),
                                          CUDOUBLE_NAME(LAUNCH_FAILED),
                                          CUDOUBLE_NAME(NOT_SUPPORTED),
                                          CUDOUBLE_NAME(STREAM_CAPTURE_UNSUPPORTED),
                                          CUDOUBLE_NAME(STREAM_CAPTURE_INVALIDATED),
                                          CUDOUBLE_NAME(STREAM_CAPTURE_IMPLICIT),
                                          CUDOUBLE_NAME(CAPTURED_EVENT),
                                          CUDOUBLE_NAME(UNKNOWN)};
  *name = names->contains(status) ? names->at(status) : nullptr;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
  return serve([&](Driver&) { *count = settings().devices; });
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  return serve([&](Driver& driver) { *device = driver.context_of_device(index).device; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return serve([&](Driver& driver) {
    driver.context_of_device(device);
    std::snprintf(name, length, "driver double");
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return serve([&](Driver& driver) {
    driver.context_of_device(device);
    // But for its architecture, it is like an H100.
    const std::map<CUdevice_attribute, int> known{
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, settings().sm / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, settings().sm % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, settings().multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 50 << 20},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10}};
    require(known.contains(attribute), CUDA_ERROR_NOT_SUPPORTED,
            "the double lacks this device attribute");
    *value = known.at(attribute);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return serve([&](Driver& driver) {
    driver.context_of_device(device);
    *bytes = kDeviceMemory;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return serve([&](Driver& driver) {
    Context& context = driver.context_of_device(device);
    driver.inject(kCudoubleContextRetain);
    context.retained = true;
    *handle = reinterpret_cast<CUcontext>(&context);
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return serve([&](Driver& driver) {
    for (Context& context : driver.contexts) {
      if (context.retained && handle == reinterpret_cast<CUcontext>(&context)) {
        return this_thread().contexts.push_back(&context);
      }
    }
    throw Refusal{CUDA_ERROR_INVALID_CONTEXT, "an unknown context"};
  });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return serve_surely([&](Driver&) {
    std::vector<Context*>& stack = this_thread().contexts;
    require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT, "this thread has no context to pop");
    if (handle) *handle = reinterpret_cast<CUcontext>(stack.back());
    stack.pop_back();
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return serve([&](Driver&) {
    const std::vector<Context*>& stack = this_thread().contexts;
    *handle = stack.empty() ? nullptr : reinterpret_cast<CUcontext>(stack.back());
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return serve([&](Driver&) {
    const std::vector<Context*>& stack = this_thread().contexts;
    if (stack.empty()) throw Refusal{CUDA_ERROR_INVALID_CONTEXT};
    *device = stack.back()->device;
  });
}

CUresult cuCtxSynchronize() {
  return serve([&](Driver& driver) {
    Context& context = driver.context();
    for (const auto& stream : context.streams) stream->forbid_capture("a wait for the context");
    ++driver.counters.host_waits;
    context.drain();
    context.report_fault();
  });
}

CUresult cuGetProcAddress(const char* name, void** address, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult* result) {
  // The key is the base name, and the function is whatever cuda.h renames that to.
#define CUDOUBLE_ENTRY(name) \
  { #name, reinterpret_cast < void*>(&(name)) }
  static const auto* const entries = new std::map<std::string_view, void*>{
      CUDOUBLE_ENTRY(cuInit),
      CUDOUBLE_ENTRY(cuDriverGetVersion),
      CUDOUBLE_ENTRY(cuGetErrorName),
      CUDOUBLE_ENTRY(cuDeviceGetCount),
      CUDOUBLE_ENTRY(cuDeviceGet),
      CUDOUBLE_ENTRY(cuDeviceGetName),
      CUDOUBLE_ENTRY(cuDeviceGetAttribute),
      CUDOUBLE_ENTRY(cuDeviceTotalMem),
      CUDOUBLE_ENTRY(cuDevicePrimaryCtxRetain),
      CUDOUBLE_ENTRY(cuCtxPushCurrent),
      CUDOUBLE_ENTRY(cuCtxPopCurrent),
      CUDOUBLE_ENTRY(cuCtxGetCurrent),
      CUDOUBLE_ENTRY(cuCtxGetDevice),
      CUDOUBLE_ENTRY(cuCtxSynchronize),
      CUDOUBLE_ENTRY(cuModuleLoadData),
      CUDOUBLE_ENTRY(cuModuleUnload),
      CUDOUBLE_ENTRY(cuModuleGetFunction),
      CUDOUBLE_ENTRY(cuFuncGetAttribute),
      CUDOUBLE_ENTRY(cuFuncSetAttribute),
      CUDOUBLE_ENTRY(cuLaunchKernel),
      CUDOUBLE_ENTRY(cuMemAlloc),
      CUDOUBLE_ENTRY(cuMemFree),
      CUDOUBLE_ENTRY(cuMemHostAlloc),
      CUDOUBLE_ENTRY(cuMemFreeHost),
      CUDOUBLE_ENTRY(cuMemcpyHtoDAsync),
      CUDOUBLE_ENTRY(cuMemcpyDtoHAsync),
      CUDOUBLE_ENTRY(cuMemcpyDtoDAsync),
      CUDOUBLE_ENTRY(cuMemsetD8Async),
      CUDOUBLE_ENTRY(cuStreamCreate),
      CUDOUBLE_ENTRY(cuStreamDestroy),
      CUDOUBLE_ENTRY(cuStreamGetId),
      CUDOUBLE_ENTRY(cuStreamWaitEvent),
      CUDOUBLE_ENTRY(cuStreamQuery),
      CUDOUBLE_ENTRY(cuStreamSynchronize),
      CUDOUBLE_ENTRY(cuEventCreate),
      CUDOUBLE_ENTRY(cuEventDestroy),
      CUDOUBLE_ENTRY(cuEventRecord),
      CUDOUBLE_ENTRY(cuEventQuery),
      CUDOUBLE_ENTRY(cuEventSynchronize),
      CUDOUBLE_ENTRY(cuStreamBeginCapture),
      CUDOUBLE_ENTRY(cuStreamEndCapture),
      CUDOUBLE_ENTRY(cuStreamIsCapturing),
      CUDOUBLE_ENTRY(cuThreadExchangeStreamCaptureMode),
      CUDOUBLE_ENTRY(cuGraphInstantiateWithFlags),
      CUDOUBLE_ENTRY(cuGraphLaunch),
      CUDOUBLE_ENTRY(cuGraphDestroy),
      CUDOUBLE_ENTRY(cuGraphExecDestroy),
      CUDOUBLE_ENTRY(cuUserObjectCreate),
      CUDOUBLE_ENTRY(cuUserObjectRelease),
      CUDOUBLE_ENTRY(cuGraphRetainUserObject),
      {"cuStreamGetCaptureInfo", reinterpret_cast<void*>(&stream_capture_info)}};

  *address = nullptr;
  if (version > settings().driver_version) return CUDA_ERROR_INVALID_VALUE;
  // Signatures differ between major versions, and the double has only those of CUDA 12.
  if (version / 1000 == 12 && name != settings().hidden_symbol && entries->contains(name)) {
    *address = entries->at(name);
  }
  if (result) {
    *result = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}
