#pragma once

#include <algorithm>

#include "runtime/cpu/compute.h"

namespace detfuse::runtime::cpu {

/// Splits a long range among threads, the same way each time.
class Shares {
 public:
  static constexpr size_t kLeast = 16'384;

  /// `least` is the fewest elements that are worth a thread.
  Shares(size_t size, size_t threads, size_t least = kLeast)
      : size_(size), count_(std::clamp<size_t>(size / least, 1, threads)) {}

  size_t count() const { return count_; }
  size_t start(size_t share) const { return size_ * share / count_; }
  /// Calls `body(share, first, end)` for each.
  template <typename Body>
  void each(Body body) const {
    if (count_ == 1) return body(size_t{0}, size_t{0}, size_);
    compute_in_parallel(static_cast<int64_t>(count_), [&](size_t share, size_t end) {
      for (; share < end; ++share) body(share, start(share), start(share + 1));
    });
  }

 private:
  size_t size_;
  size_t count_;
};

}  // namespace detfuse::runtime::cpu
