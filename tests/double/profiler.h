#pragma once

#include <llvm/ADT/DenseMap.h>

#include <array>
#include <bitset>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/double/control.h"

namespace cudouble {

constexpr unsigned kWarpSize = 32;

/// Builds the profile of one launch. Lanes run one after another here, so each leaves a trace, and
/// the traces are then replayed as a warp would run them: the lanes that are earliest in the code
/// step together, while the others wait for them to catch up.
class Profiler {
 public:
  /// Adds to `profile`, whose shape is already filled in.
  explicit Profiler(CudoubleProfile& profile)
      : profile_(profile),
        thread_accesses_(profile.threads_per_block),
        warp_steps_((profile.threads_per_block + kWarpSize - 1) / kWarpSize) {}

  /// `site` is an address in the kernel's code.
  /// `line` is set where the braces that end it are entered.
  void step(unsigned thread, uintptr_t site, unsigned line = 0) {
    traces_[thread % kWarpSize].push_back({line, static_cast<uint32_t>(site - code_), 0, false});
  }
  /// `bytes` is 1, 2, 4, 8 or 16, and divides `address`.
  void access(unsigned thread, uintptr_t site, uintptr_t address, size_t bytes, bool is_store);
  void shared_access() { ++profile_.shared_accesses; }

  void barrier() { ++profile_.barriers; }

  void begin_block(uintptr_t code);
  /// The lanes of that warp of the block have all stopped.
  void replay_warp(unsigned warp);

 private:
  struct Event {
    /// For a step, its line.
    uintptr_t address;
    uint32_t site;
    /// 0 for the start of a basic block.
    uint8_t bytes;
    bool is_store;
  };
  static constexpr size_t kSectorsPerGroup = 512;
  using SectorSet = llvm::DenseMap<uintptr_t, std::bitset<kSectorsPerGroup>>;

  void count_request(std::span<uintptr_t> addresses, size_t bytes, bool is_store);

  CudoubleProfile& profile_;
  uintptr_t code_ = 0;
  std::array<std::vector<Event>, kWarpSize> traces_;
  std::vector<uint64_t> thread_accesses_;
  std::vector<uint64_t> warp_steps_;
  uint64_t block_steps_ = 0;
  SectorSet loaded_;
  SectorSet stored_;
};

}  // namespace cudouble
