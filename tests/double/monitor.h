#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "tests/double/compiler.h"
#include "tests/double/memory.h"
#include "tests/double/profiler.h"

namespace cudouble {

enum class Access : uint8_t { Load, Store, Atomic };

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
    polls_ = 0;
  }

  /// `bytes` is a power of two. `site` is an address in the kernel's code.
  void access(uintptr_t site, uintptr_t address, size_t bytes, Access kind) {
    if (!stack_.holds(address, bytes)) check(site, address, bytes, kind);
  }
  /// An access with no alignment, which a GPU makes byte by byte.
  void access_range(uintptr_t site, uintptr_t address, size_t bytes, Access kind);
  /// A volatile load. No other thread runs meanwhile, so a loop of them can never end.
  void poll(uintptr_t site, uintptr_t address, size_t bytes);
  /// Comes before a load through the read-only cache, which does not see the launch's own stores.
  void read_only(uintptr_t site, uintptr_t address, size_t bytes);
  void step(uintptr_t site, unsigned line = 0) { profiler_->step(thread_, site, line); }

 private:
  /// The latest use of one kind of a byte of shared memory.
  struct Use {
    static constexpr unsigned kSeveral = ~0U;
    uint64_t phase = 0;
    unsigned thread = 0;
  };

  /// An allocation, and what this launch has done to each 16 bytes of it: a bit for each byte.
  struct Shadow {
    struct Marks {
      uint16_t read_only;
      uint16_t stored;
    };
    Window window;
    Marks* marks = nullptr;
    bool* written = nullptr;
  };

  /// Throws unless the bytes are in global memory.
  const Shadow& shadow_of(uintptr_t site, uintptr_t address, size_t bytes);
  static void mark(const Shadow& shadow, uintptr_t address, size_t bytes, bool stored);
  void check(uintptr_t site, uintptr_t address, size_t bytes, Access kind);
  void check_for_race(size_t offset, size_t bytes, Access kind);

  Memory& memory_;
  const int device_;
  Profiler* const profiler_;
  const Window constants_;
  const Window shared_;
  Window stack_;
  unsigned thread_ = 0;
  /// The allocation that each site used last, by a hash of the site.
  std::array<Shadow, 127> recent_;
  /// By the allocation's address. From calloc, so that untouched parts cost nothing.
  std::map<uintptr_t, std::unique_ptr<Shadow::Marks, Free>> marks_;
  /// The running thread's volatile loads since it last waited for others.
  uint64_t polls_ = 0;
  /// Rises with each block and each barrier.
  uint64_t phase_ = 0;
  /// For each byte of shared memory, by Access.
  std::vector<std::array<Use, 3>> uses_;
};

}  // namespace cudouble
