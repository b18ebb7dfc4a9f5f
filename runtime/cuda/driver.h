#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string_view>

#include "scheduler/target/target.h"

namespace detfuse::runtime::cuda {

/// The entry points that detfuse uses: member, base name, and the version of the signature that
/// CUDA 12.0 gives that name. Later headers change some of the plain prototypes.
#define DETFUSE_DRIVER_FUNCTIONS(X)                                  \
  X(init, cuInit, 2000)                                              \
  X(error_name, cuGetErrorName, 6000)                                \
  X(driver_version, cuDriverGetVersion, 2020)                        \
  X(device_count, cuDeviceGetCount, 2000)                            \
  X(device_get, cuDeviceGet, 2000)                                   \
  X(device_name, cuDeviceGetName, 2000)                              \
  X(device_attribute, cuDeviceGetAttribute, 2000)                    \
  X(device_memory, cuDeviceTotalMem, 3020)                           \
  X(context_retain, cuDevicePrimaryCtxRetain, 7000)                  \
  X(context_push, cuCtxPushCurrent, 4000)                            \
  X(context_pop, cuCtxPopCurrent, 4000)                              \
  X(context_synchronize, cuCtxSynchronize, 2000)                     \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010) \
  X(module_load, cuModuleLoadData, 2000)                             \
  X(module_unload, cuModuleUnload, 2000)                             \
  X(module_function, cuModuleGetFunction, 2000)                      \
  X(function_attribute, cuFuncGetAttribute, 2020)                    \
  X(launch, cuLaunchKernel, 4000)                                    \
  X(allocate, cuMemAlloc, 3020)                                      \
  X(free, cuMemFree, 3020)                                           \
  X(allocate_pinned, cuMemHostAlloc, 2020)                           \
  X(free_pinned, cuMemFreeHost, 2000)                                \
  X(copy_to_device, cuMemcpyHtoDAsync, 3020)                         \
  X(copy_to_host, cuMemcpyDtoHAsync, 3020)                           \
  X(copy_on_device, cuMemcpyDtoDAsync, 3020)                         \
  X(fill, cuMemsetD8Async, 3020)                                     \
  X(stream_id, cuStreamGetId, 12000)                                 \
  X(stream_is_capturing, cuStreamIsCapturing, 10000)                 \
  X(stream_capture_info, cuStreamGetCaptureInfo, 11030)              \
  X(stream_wait, cuStreamWaitEvent, 3020)                            \
  X(stream_query, cuStreamQuery, 2000)                               \
  X(stream_synchronize, cuStreamSynchronize, 2000)                   \
  X(user_object_create, cuUserObjectCreate, 11030)                   \
  X(user_object_release, cuUserObjectRelease, 11030)                 \
  X(graph_retain_user_object, cuGraphRetainUserObject, 11030)        \
  X(event_create, cuEventCreate, 2000)                               \
  X(event_destroy, cuEventDestroy, 4000)                             \
  X(event_record, cuEventRecord, 2000)                               \
  X(event_query, cuEventQuery, 2000)                                 \
  X(event_synchronize, cuEventSynchronize, 2000)

struct Driver {
#define DETFUSE_MEMBER(member, name, version) PFN_##name##_v##version member = nullptr;
  DETFUSE_DRIVER_FUNCTIONS(DETFUSE_MEMBER)
#undef DETFUSE_MEMBER

  /// The newest version of CUDA whose code it runs.
  int major = 0;
  int minor = 0;
  int devices = 0;

  /// The architecture of a device, and the properties that schedules use.
  Target target_of(CUdevice device) const;
  /// Throws OutOfMemoryError or DeviceError, naming `action`, unless `status` is success.
  void check(CUresult status, std::string_view action) const;
};

/// Opens and initialises the driver at the first call; it is never closed. Throws DeviceError if
/// there is no usable driver, or if this process was forked from one that had initialised it.
const Driver& driver();

/// Whether `driver` has been called in this very process, and has not failed. It never opens the
/// driver.
bool driver_in_use();

/// Makes a context current on this thread for its lifetime, then restores what was there. It also
/// keeps this thread's calls from breaking another thread's stream capture.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Driver& driver_;
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace detfuse::runtime::cuda
