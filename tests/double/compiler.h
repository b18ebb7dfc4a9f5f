#pragma once

#include <cstdint>
#include <string>

namespace cudouble {

/// A kernel's source, compiled for the host. Its layout is that of CudoubleExport in shim.inc.
struct HostKernel {
  /// Runs one thread. Each parameter is in the low bytes of a word; the last may take several.
  void (*run)(const uint64_t* words);
  /// Ends with 0.
  const uint32_t* parameter_sizes;
  /// Code and constants lie before shared memory.
  char* library_begin;
  char* shared_begin;
  char* shared_end;
};

/// Compiles with g++, or finds the result of doing so on disk. The kernel calls the monitor before
/// each memory access and, if `traced`, at each basic block. It is never unloaded.
const HostKernel& compile_for_host(const std::string& source, const std::string& name, bool traced);

}  // namespace cudouble
