#pragma once

#include <cstdint>
#include <string>

namespace detfuse {

/// What code is scheduled and printed for: one GPU, or this CPU. The runtime fills it in from the
/// device, and `named_gpu` from a table.
///
/// A schedule may use any of this to go faster, but never to choose the order of a float sum. That
/// is why results have the same bits on all the devices of a back end.
struct Target {
  /// 90 for sm_90; 0 for the CPU.
  int sm = 0;
  /// The CPU's widest vector register.
  int vector_bytes = 16;
  /// Whether there are instructions that convert float16, and that multiply and add as one step.
  bool converts_half = true;
  bool fuses_multiply_add = false;

  /// All are 0 for the CPU.
  struct Gpu {
    int multiprocessors = 0;
    /// How many threads one of those holds at a time.
    int threads_per_multiprocessor = 0;
    int64_t l2_bytes = 0;
    /// What a kernel may declare, without asking the driver for more.
    int64_t shared_bytes_per_block = 0;

    bool operator==(const Gpu&) const = default;
  } gpu;

  /// The CPU's data caches. These values stand where the system does not say.
  struct Caches {
    /// The second level, which is the largest that a core has to itself as a rule.
    int64_t core_bytes = 1 << 20;
    /// The last level, which cores share.
    int64_t last_bytes = 32 << 20;

    bool operator==(const Caches&) const = default;
  } caches;

  static Target of_gpu(int sm, const Gpu& gpu) {
    return {.sm = sm, .fuses_multiply_add = true, .gpu = gpu};
  }
  /// A common GPU of that architecture, or of the nearest older one that the table has. It stands
  /// in where there is no device to ask, as in a plan for "sm_90".
  static Target named_gpu(int sm);

  bool has_fma() const { return fuses_multiply_add; }
  /// Whether one instruction of the CPU stores the lanes of a register to any addresses.
  bool has_vector_scatter() const { return vector_bytes == 64; }
  /// How many vector registers a CPU's schedule may count on.
  int vector_registers() const { return vector_bytes == 64 ? 32 : 16; }

  bool is_cuda() const { return sm != 0; }
  std::string name() const { return is_cuda() ? "sm_" + std::to_string(sm) : "cpu"; }
  bool operator==(const Target&) const = default;
};

}  // namespace detfuse
