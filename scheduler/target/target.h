#pragma once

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

  bool has_fma() const { return is_cuda() || vector_bytes >= 32; }
  bool is_cuda() const { return sm != 0; }
  std::string name() const { return is_cuda() ? "sm_" + std::to_string(sm) : "cpu"; }
  bool operator==(const Target&) const = default;
};

}  // namespace detfuse
