#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "tests/double/control.h"

/// A function of control.h or cuda.h from whichever libcuda.so.1 is on the loader's path; null if
/// there is none. Tests never link to the double, so the same binary runs on a GPU.
#define CUDOUBLE(name) \
  reinterpret_cast<decltype(&(name))>(::cudouble::driver_symbol(CUDOUBLE_TEXT(name)))
#define CUDOUBLE_TEXT(expanded_name) #expanded_name

namespace cudouble {

/// Makes the double this process's CUDA driver, as the `emulate` script does. It must come before
/// any use of CUDA, and does not initialise it.
inline void load() {
  // Once it is loaded, its soname answers for a bare "libcuda.so.1".
  if (!dlopen(CUDOUBLE_FOLDER "/libcuda.so.1", RTLD_NOW | RTLD_LOCAL)) {
    throw std::runtime_error(dlerror());
  }
  setenv("DETFUSE_NVRTC", CUDOUBLE_FOLDER "/libcudouble_nvrtc.so", /*replace=*/1);
}

/// The same, on a machine that has no GPU.
inline void load_unless_gpu() {
  const bool has_gpu = access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0;
  if (!has_gpu || !dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)) load();
}

inline void* driver_symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return library ? dlsym(library, name) : nullptr;
}

/// Whether the CUDA driver is the double. The functions below need it to be.
inline bool double_loaded() { return driver_symbol("cudouble_counters") != nullptr; }

inline CudoubleCounters counters() {
  CudoubleCounters result{};
  CUDOUBLE(cudouble_counters)(&result);
  return result;
}

/// How often the host waits in `call`, once its kernels are loaded.
template <typename Call>
uint64_t waits_of(Call call) {
  call();
  const uint64_t before = counters().host_waits;
  call();
  return counters().host_waits - before;
}

/// The profiles of the launches that `action` makes.
template <typename Action>
std::vector<CudoubleProfile> profile_launches(Action action) {
  CUDOUBLE(cudouble_set_profiling)(1);
  action();
  CUDOUBLE(cudouble_set_profiling)(0);
  std::vector<CudoubleProfile> profiles(CUDOUBLE(cudouble_profile_count)());
  for (size_t i = 0; i < profiles.size(); ++i) CUDOUBLE(cudouble_profile)(i, &profiles[i]);
  return profiles;
}

}  // namespace cudouble
