#pragma once

#include <cstddef>
#include <cstdint>

namespace detfuse {

/// The state of one device's caching allocator.
struct MemoryStats {
  /// Held by live arrays and running calls.
  size_t bytes_in_use = 0;
  /// The most that `bytes_in_use` has been since `reset_peak_memory`.
  size_t peak_bytes_in_use = 0;
  /// Free, and kept for reuse.
  size_t bytes_cached = 0;
  /// The most that `bytes_cached` may be. Giving memory back to CUDA needs a wait for the device,
  /// so there an excess stays until the next allocation that misses the cache.
  size_t cache_limit = 0;
  uint64_t allocations = 0;
  /// The allocations that the cache served.
  uint64_t cache_hits = 0;
};

/// For tests: fills each new buffer with 0xFF bytes, which are NaN as floats and -1 as integers.
/// Sizes are then not rounded up, so a memory checker sees an overrun of one byte.
void poison_new_memory(bool enabled);

}  // namespace detfuse
