#pragma once

#include <cstdint>
#include <string>

namespace detfuse {

struct Device {
  enum class Kind : uint8_t { Cpu, Cuda };
  Kind kind = Kind::Cpu;
  int index = 0;

  static Device cpu() { return {}; }
  /// This thread's current GPU, as `cudaSetDevice` sets it, or else the first. It does not
  /// initialise the driver.
  static Device cuda();
  static Device cuda(int index) { return {Kind::Cuda, index}; }
  bool is_cuda() const { return kind == Kind::Cuda; }
  std::string name() const { return is_cuda() ? "cuda:" + std::to_string(index) : "cpu"; }
  bool operator==(const Device&) const = default;
};

/// A CUstream, or null for the device's legacy default stream. The CPU ignores it.
struct Stream {
  void* handle = nullptr;
  bool operator==(const Stream&) const = default;
};

/// How many CUDA devices can be used: 0 without a driver. It initialises the driver.
int cuda_device_count();

}  // namespace detfuse
