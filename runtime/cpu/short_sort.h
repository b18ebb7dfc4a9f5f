#pragma once

#include <algorithm>
#include <array>

#include "runtime/cpu/key_vectors.h"

/// The sorts that need no radix passes. Each writes to `order` the positions of the least `limit`
/// of `count` keys, the lower first on ties.
namespace detfuse::runtime::cpu {

/// Up to this many keys, comparing all pairs is faster than radix passes.
template <class Key>
inline constexpr size_t kMaxCounted = 768 / sizeof(Key);

/// Ranks each key by counting the lesser ones, which takes no branch on data. It reads up to a
/// vector past the keys.
template <class Key>
void sort_by_counting(const Key* keys, size_t count, size_t limit, int64_t* order) {
  using Vector = KeyVector<Key>;
  std::array<Key, kMaxCounted<Key>> ranks;
  // For each rank, the next place for the keys that tie on it.
  std::array<uint8_t, kMaxCounted<Key>> taken;
  for (size_t first = 0; first < count; first += Vector::kLanes) {
    const Vector own(keys + first);
    Vector lesser = own;
    lesser.lanes ^= own.lanes;
#pragma GCC unroll 4
    for (size_t other = 0; other < count; ++other) lesser.lanes -= keys[other] < own.lanes;
    lesser.store(&ranks[first]);
    std::memset(&taken[first], 0, Vector::kLanes);
  }
  int64_t unwanted = 0;
  for (size_t i = 0; i < count; ++i) {
    const size_t place = ranks[i] + taken[ranks[i]]++;
    *(place < limit ? order + place : &unwanted) = static_cast<int64_t>(i);
  }
}

/// For keys that are in order already, or in strictly the reverse. It returns false for others, as
/// a rule after a look at the first few.
template <class Key>
bool sort_monotone(const Key* keys, size_t count, size_t limit, int64_t* order) {
  constexpr size_t kStretch = 64;
  const bool falls = keys[count - 1] < keys[0];
  for (size_t first = 1; first < count; first += kStretch) {
    const size_t end = std::min(first + kStretch, count);
    Key drops = 0;
#pragma omp simd reduction(+ : drops)
    for (size_t i = first; i < end; ++i) drops += keys[i] < keys[i - 1];
    if (static_cast<size_t>(drops) != (falls ? end - first : 0)) return false;
  }
#pragma omp simd
  for (size_t i = 0; i < limit; ++i) order[i] = static_cast<int64_t>(falls ? count - 1 - i : i);
  return true;
}

}  // namespace detfuse::runtime::cpu
