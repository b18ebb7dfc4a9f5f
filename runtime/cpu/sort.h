#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include <cstdint>
#include <span>

namespace detfuse::runtime::cpu {

/// The part of a Sort stage that is the same for every program: generated kernels pack its keys
/// into integers.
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
  /// 32 bytes for each of `room` elements, aligned to 32. Each thread needs room for
  /// `count`, or for one word `scheduler::RadixSort::selection_room(limit)` if that is less.
  void* scratch = nullptr;
  int64_t room = 0;
  /// If set, there is one word, which is not stored. This writes a piece of a segment's keys, of
  /// `scheduler::RadixSort::kPieceKeys` or what is left, to memory that is aligned to 32 bytes.
  llvm::function_ref<void(int64_t segment, int64_t piece, void* keys)> compute_keys;
};

void sort(const SortJob& job);

}  // namespace detfuse::runtime::cpu
