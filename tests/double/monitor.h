#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tests/double/compiler.h"
#include "tests/double/memory.h"
#include "tests/double/profiler.h"

namespace cudouble {

/// Checks each memory access of one launch before it happens, and throws a Fault through the
/// kernel's frames instead of letting a bad one go ahead. One exists at a time.
class Monitor {
 public:
  /// `profiler` may be null.
  Monitor(const HostKernel& kernel, Memory& memory, int device, Profiler* profiler);
  ~Monitor();

  /// Poisons shared memory.
  void begin_block();
  void pass_barrier() { ++phase_; }
  void switch_to(unsigned thread, Window stack) {
    thread_ = thread;
    stack_ = stack;
  }

  /// `bytes` is a power of two. `site` is an address in the kernel's code.
  void access(uintptr_t site, uintptr_t address, size_t bytes, bool is_store) {
    if (!stack_.holds(address, bytes)) check(site, address, bytes, is_store);
  }
  /// An access with no alignment, which a GPU makes byte by byte.
  void access_range(uintptr_t site, uintptr_t address, size_t bytes, bool is_store);
  void step(uintptr_t site) { profiler_->step(thread_, site); }

 private:
  /// The latest use of one kind of a byte of shared memory.
  struct Use {
    static constexpr unsigned kSeveral = ~0U;
    uint64_t phase = 0;
    unsigned thread = 0;
  };

  void check(uintptr_t site, uintptr_t address, size_t bytes, bool is_store);
  void check_for_race(size_t offset, size_t bytes, bool is_store);

  Memory& memory_;
  const int device_;
  Profiler* const profiler_;
  const Window constants_;
  const Window shared_;
  Window stack_;
  unsigned thread_ = 0;
  /// The allocation that each site used last, by a hash of the site.
  std::array<Window, 127> recent_;
  /// Rises with each block and each barrier.
  uint64_t phase_ = 0;
  std::vector<Use> reads_;
  std::vector<Use> writes_;
};

}  // namespace cudouble
