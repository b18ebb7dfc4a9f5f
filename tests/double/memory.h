#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <vector>

namespace cudouble {

/// Addresses from `begin`, `bytes` long.
struct Window {
  uintptr_t begin = 0;
  size_t bytes = 0;

  bool holds(uintptr_t address, size_t size) const {
    return address - begin < bytes && size <= bytes - (address - begin);
  }
};

struct Free {
  void operator()(void* memory) const { std::free(memory); }
};

/// Device and pinned allocations. Each has unmapped pages on both sides, and no address is ever
/// used twice. Device memory is inaccessible, as a GPU's is to the host, except while work runs.
class Memory {
 public:
  /// In place of a device: pinned memory, which the host and every device can reach.
  static constexpr int kHost = -1;
  /// Fills new memory: a NaN or a huge negative number in every signed type.
  static constexpr int kPoison = 0xFE;

  uintptr_t allocate(size_t bytes, int device);
  /// False if `address` is not the start of a live allocation of `device`.
  bool free(uintptr_t address, int device);
  size_t bytes_in_use(int device) const;

  /// Whether one live allocation of `device` holds all the bytes.
  bool holds(uintptr_t address, size_t bytes, int device) const;

  /// Makes the allocation that holds the bytes accessible until `close`, and returns it. Throws a
  /// Fault that says what is at `address` if `device` can reach no such allocation.
  Window open(uintptr_t address, size_t bytes, int device);
  void close();

  /// For each byte from `address` to the end of its allocation, whether it has been written.
  bool* written(uintptr_t address);

 private:
  struct Allocation {
    Window window;
    int device = 0;
    bool live = true;
    bool open = false;
    /// From calloc, so that untouched parts cost nothing.
    std::unique_ptr<bool, Free> written = {};
  };
  /// The address of the allocation in or beside which `address` lies, or 0.
  uintptr_t nearest(uintptr_t address) const;

  std::map<uintptr_t, Allocation> allocations_;
  std::map<int, size_t> bytes_in_use_;
  std::vector<Allocation*> open_;
};

}  // namespace cudouble
