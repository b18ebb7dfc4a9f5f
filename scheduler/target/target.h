#pragma once

#include <cstdint>
#include <string>

namespace detfuse {

/// What code is scheduled and printed for.
struct Target {
  /// 90 for sm_90; 0 for the CPU.
  int sm = 0;
  /// The CPU's widest vector register.
  int vector_bytes = 16;
  /// Whether the CPU has instructions that convert float16.
  bool converts_half = true;

  struct Gpu {
    int64_t shared_bytes_per_block = 48 << 10;
    bool operator==(const Gpu&) const = default;
  } gpu;

  /// Whether one instruction stores the lanes of a register to any addresses.
  bool has_vector_scatter() const { return vector_bytes == 64; }
  int vector_registers() const { return vector_bytes == 64 ? 32 : 16; }
  bool has_fma() const { return is_cuda() || vector_bytes >= 32; }
  bool is_cuda() const { return sm != 0; }
  std::string name() const { return is_cuda() ? "sm_" + std::to_string(sm) : "cpu"; }
  bool operator==(const Target&) const = default;
};

}  // namespace detfuse
