#pragma once

#include <algorithm>
#include <bit>
#include <limits>
#include <span>
#include <utility>

#include "runtime/cpu/key_vectors.h"

namespace detfuse::runtime::cpu {

/// Finds the least `limit` keys of a stream, in one pass and in memory for about twice as many.
///
/// It holds the keys that are within a bound, in the order in which they came. When its room is
/// full, it lowers the bound and drops what is then beyond it. Most keys are only ever compared
/// with the bound, a vector at a time.
template <class Key>
class Selector {
 public:
  static constexpr size_t capacity_for(size_t limit) { return 2 * limit + 16; }

  /// `memory` has 32 bytes for each of `capacity_for(limit)`, and `limit` is not 0.
  Selector(size_t limit, void* memory)
      : limit_(limit),
        capacity_(capacity_for(limit)),
        keys_(static_cast<Key*>(memory)),
        positions_(reinterpret_cast<uint32_t*>(static_cast<int64_t*>(memory) + capacity_)),
        spare_(positions_ + capacity_) {}

  /// Takes the next keys of the stream, of which the first is at `start`.
  void take(const Key* keys, size_t count, size_t start) {
    if (std::exchange(added_, 0) >= limit_) lower_bound_by(keys, count);
    size_t first = 0;
    for (; first + kBatch <= count; first += kBatch) {
      for (uint64_t bits = within_bound(keys + first); bits != 0; bits &= bits - 1) {
        const size_t i = first + std::countr_zero(bits);
        offer(keys[i], start + i);
      }
    }
    for (; first < count; ++first) offer(keys[first], start + first);
  }

  /// Takes the next key of the stream.
  void offer(Key key, size_t position) {
    if (key > bound_ || is_closed_) return;
    keys_[held_] = key;
    positions_[held_] = static_cast<uint32_t>(position);
    ++added_;
    if (++held_ == capacity_) cut();
  }

  /// Ends the stream. The least `limit` keys are then among `keys`, which are few more.
  void finish() {
    if (held_ > most_kept()) cut();
  }
  std::span<const Key> keys() const { return {keys_, held_}; }
  std::span<const uint32_t> positions() const { return {positions_, held_}; }
  /// Memory that it no longer needs: 24 bytes for each of `keys`, aligned to 8.
  void* spare() const { return spare_; }

 private:
  using Vector = KeyVector<Key>;
  static constexpr size_t kBatch = 64;
  static constexpr Key kLowest = std::numeric_limits<Key>::min();
  static constexpr Key kHighest = std::numeric_limits<Key>::max();

  /// A bound that lets a few more than `limit` through is much quicker to find than an exact one.
  size_t most_kept() const { return limit_ + limit_ / 4 + 4; }

  /// A bit for each of kBatch keys.
  uint64_t within_bound(const Key* keys) const {
    const Key bound = bound_;
    Vector least(keys);
    for (size_t i = Vector::kLanes; i < kBatch; i += Vector::kLanes) least.keep_lesser(keys + i);
    if (!least.has_any_up_to(bound)) return 0;

    uint8_t flags[kBatch];
#pragma omp simd
    for (size_t i = 0; i < kBatch; ++i) flags[i] = keys[i] <= bound;
    uint64_t bits = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < kBatch; i += 8) {
      static_assert(std::endian::native == std::endian::little);
      uint64_t bytes = 0;
      std::memcpy(&bytes, flags + i, 8);
      // The product has the low bit of each byte in its top byte.
      bits |= (bytes * 0x0102040810204080 >> 56) << i;
    }
    return bits;
  }

  /// For keys of which many may be within the bound, such as the first. They are dealt into groups,
  /// and `limit` of the groups' least keys are then a bound that few others meet. The stride is odd
  /// because anchors and classes give scores a period.
  void lower_bound_by(const Key* keys, size_t count) {
    const size_t groups = capacity_ / Vector::kLanes * Vector::kLanes - Vector::kLanes;
    if (count <= 2 * groups) return;
    Key* const minima = static_cast<Key*>(spare_);
    for (size_t group = 0; group < groups; group += Vector::kLanes) {
      Vector least(keys + group);
      for (size_t i = group + groups + 1; i + Vector::kLanes <= count; i += groups + 1)
        least.keep_lesser(keys + i);
      least.store(minima + group);
    }
    bound_ = std::min(bound_, find_pivot({minima, groups}).key);
  }

  struct Pivot {
    Key key;
    /// How many of the keys that equal it are needed.
    size_t ties;
  };

  /// A key up to which there are between `limit` and `most_kept` of `keys`, if only some of its
  /// ties are counted. Each step halves the range of values, and shrinks it to those that occur.
  Pivot find_pivot(std::span<const Key> keys) const {
    Key low = kHighest;
    Key high = kLowest;
#pragma omp simd reduction(min : low) reduction(max : high)
    for (size_t i = 0; i < keys.size(); ++i) {
      low = std::min(low, keys[i]);
      high = std::max(high, keys[i]);
    }
    size_t below_low = 0;
    while (low < high) {
      const Key middle = (low & high) + ((low ^ high) >> 1);
      Key count = 0;
      Key last = kLowest;
      Key next = kHighest;
#pragma omp simd reduction(+ : count) reduction(max : last) reduction(min : next)
      for (size_t i = 0; i < keys.size(); ++i) {
        const Key key = keys[i];
        const Key is_within = -static_cast<Key>(key <= middle);
        count -= is_within;
        last = std::max(last, (key & is_within) | (kLowest & ~is_within));
        next = std::min(next, (key & ~is_within) | (kHighest & is_within));
      }
      if (static_cast<size_t>(count) < limit_) {
        below_low = count;
        low = next;
      } else if (static_cast<size_t>(count) > most_kept()) {
        high = last;
      } else {
        return {last, keys.size()};
      }
    }
    return {low, limit_ - below_low};
  }

  /// Later keys that tie with the pivot come after `limit` others, so the bound goes below it.
  void cut() {
    auto [pivot, ties] = find_pivot(keys());
    size_t kept = 0;
    for (size_t i = 0, held = held_; i < held; ++i) {
      const Key key = keys_[i];
      const bool takes_tie = (key == pivot) & (ties > 0);
      ties -= takes_tie;
      keys_[kept] = key;
      positions_[kept] = positions_[i];
      kept += (key < pivot) | takes_tie;
    }
    held_ = kept;
    is_closed_ = pivot == kLowest;
    bound_ = std::min<Key>(bound_, is_closed_ ? pivot : pivot - 1);
  }

  const size_t limit_;
  const size_t capacity_;
  Key* const keys_;
  uint32_t* const positions_;
  void* const spare_;
  size_t held_ = 0;
  /// How many keys the last call of `take` added.
  size_t added_ = SIZE_MAX;
  /// The greatest key that may still be among the least, unless none may.
  Key bound_ = kHighest;
  bool is_closed_ = false;
};

}  // namespace detfuse::runtime::cpu
