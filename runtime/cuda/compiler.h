#pragma once

#include <string>

namespace detfuse {

/// Adds a folder in which to look for NVRTC (`libnvrtc.so.13` or `.12`), after the loader's path
/// and CUDA_HOME. Once NVRTC has been found, further folders have no effect.
void add_nvrtc_search_folder(const std::string& folder);

/// "13.0", for example. Throws DeviceError if NVRTC cannot be found.
std::string nvrtc_version();

struct CompiledCuda {
  std::string cubin;
  std::string ptx;
  /// What the compiler printed, ptxas's report included. The counts below come from it.
  std::string log;
  /// For each thread.
  int registers = 0;
  /// Local memory for each thread: arrays that are not kept in registers, and spills.
  int stack_bytes = 0;
  int spill_store_bytes = 0;
  int spill_load_bytes = 0;
  /// Static shared memory for each block.
  int shared_bytes = 0;
};

/// Compiles the source of one kernel for `target` ("sm_90"), with the options that a real call
/// uses. It needs no GPU and no driver, and uses no cache. Throws ArgumentError if NVRTC does not
/// know the target, and DeviceError if NVRTC is missing or rejects the source.
CompiledCuda compile_cuda(const std::string& source, const std::string& target);

}  // namespace detfuse
