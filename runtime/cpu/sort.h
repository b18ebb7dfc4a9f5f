#pragma once

#include <cstdint>
#include <span>

namespace detfuse::runtime::cpu {

/// The part of a Sort stage that is the same for every program: generated kernels have already
/// packed its keys into integers.
struct SortJob {
  /// A [segments, count] array of signed integers of 4 or 8 bytes.
  struct Word {
    const void* data = nullptr;
    int bytes = 8;
  };
  /// The most significant first.
  std::span<const Word> words;
  int64_t segments = 0;
  /// Below 2^31.
  int64_t count = 0;
  /// At most `count`.
  int64_t limit = 0;
  /// [segments, limit]: the positions of each segment's least elements, the lower first on ties.
  int64_t* order = nullptr;
  /// 32 bytes for each of the segments * count elements, aligned to 64.
  void* scratch = nullptr;
};

void sort(const SortJob& job);

}  // namespace detfuse::runtime::cpu
