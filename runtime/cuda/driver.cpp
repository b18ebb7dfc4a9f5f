#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <string>

#include "ir/support/error.h"
#include "runtime/device/device.h"
#include "runtime/support/threads.h"

namespace detfuse {
namespace runtime::cuda {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";
/// The version whose signatures are asked for, whatever the headers and the driver are.
constexpr int kApiVersion = 12000;
constexpr const char* kForkAdvice =
    "CUDA cannot be used in a process forked from one that has used it: start workers with the "
    "'spawn' method";

std::atomic<pid_t> initialised_in = 0;

/// Whether a context gives this status to every later call. In order, they are CONTAINED,
/// ILLEGAL_ADDRESS, LAUNCH_TIMEOUT, ASSERT, HARDWARE_STACK_ERROR to LAUNCH_FAILED,
/// TENSOR_MEMORY_LEAK, MPS_CLIENT_TERMINATED and EXTERNAL_DEVICE.
bool is_sticky(CUresult status) {
  const int code = status;
  return code == 226 || code == 700 || code == 702 || code == 710 || (code >= 714 && code <= 719) ||
         code == 721 || code == 810 || code == 911;
}

Driver open_driver() {
  void* const library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (!library) throw DeviceError(std::string("no CUDA driver was found: ") + dlerror());
  const auto look_up =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));

  // A symbol that the driver lacks gives success and a null pointer.
  const auto address_of = [&](const char* name) {
    void* address = nullptr;
    if (!look_up ||
        look_up(name, &address, kApiVersion, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) !=
            CUDA_SUCCESS ||
        !address) {
      throw DeviceError(std::string("the CUDA driver has no ") + name +
                        " for CUDA 12: detfuse needs driver 525 or newer");
    }
    return address;
  };
  Driver api;
#define DETFUSE_LOOK_UP(member, name, version) \
  api.member = reinterpret_cast<decltype(api.member)>(address_of(#name));
  DETFUSE_DRIVER_FUNCTIONS(DETFUSE_LOOK_UP)
#undef DETFUSE_LOOK_UP

  const CUresult status = api.init(0);
  if (status == CUDA_ERROR_NOT_INITIALIZED && in_forked_child()) throw DeviceError(kForkAdvice);
  api.check(status, "initialising the driver");
  int version = 0;
  api.check(api.driver_version(&version), "reading the driver's version");
  api.major = version / 1000;
  api.minor = version % 1000 / 10;
  api.check(api.device_count(&api.devices), "counting devices");
  return api;
}

/// The process is marked first, so that a child forked meanwhile never waits for this to finish.
Driver open_and_mark() {
  initialised_in = getpid();
  try {
    return open_driver();
  } catch (...) {
    initialised_in = 0;
    throw;
  }
}

bool inherited() { return in_forked_child() && initialised_in != 0 && initialised_in != getpid(); }

}  // namespace

Target Driver::target_of(CUdevice device) const {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(device_attribute(&value, which, device), "reading a device's properties");
    return value;
  };
  const int sm = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                 attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return Target::of_gpu(
      sm,
      {.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
       .threads_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
       .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
       .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)});
}

void Driver::check(CUresult status, std::string_view action) const {
  if (status == CUDA_SUCCESS) return;
  const char* name = nullptr;
  if (error_name(status, &name) != CUDA_SUCCESS) name = "an unknown error";
  std::string message = "CUDA reported " + std::string(name) + " (" + std::to_string(status) +
                        ") while " + std::string(action);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemoryError(message);
  if (is_sticky(status)) {
    message += "; an earlier kernel may be the cause, and the device is lost to this process";
  }
  throw DeviceError(message);
}

const Driver& driver() {
  if (inherited()) throw DeviceError(kForkAdvice);
  static const Driver instance = open_and_mark();
  return instance;
}

bool driver_in_use() { return initialised_in != 0 && !inherited(); }

ContextScope::ContextScope(CUcontext context) : driver_(driver()) {
  driver_.check(driver_.context_push(context), "making a context current");
  const CUresult status = driver_.exchange_capture_mode(&capture_mode_);
  if (status != CUDA_SUCCESS) driver_.context_pop(&context);
  driver_.check(status, "setting the capture mode");
}

ContextScope::~ContextScope() {
  // These undo calls that worked, so they fail only once the driver or the context is gone, which
  // the next checked call reports.
  CUcontext popped = nullptr;
  driver_.exchange_capture_mode(&capture_mode_);
  driver_.context_pop(&popped);
}

}  // namespace runtime::cuda

Device Device::cuda() {
  // Only a driver that something has loaded can have a current context.
  void* const library = dlopen(runtime::cuda::kLibrary, RTLD_NOW | RTLD_NOLOAD);
  if (!library) return cuda(0);
  const auto get = reinterpret_cast<PFN_cuCtxGetDevice_v2000>(dlsym(library, "cuCtxGetDevice"));
  CUdevice current = 0;
  if (!get || get(&current) != CUDA_SUCCESS) current = 0;
  dlclose(library);
  return cuda(current);
}

int cuda_device_count() {
  try {
    return runtime::cuda::driver().devices;
  } catch (const DeviceError&) {
    return 0;
  }
}

}  // namespace detfuse
