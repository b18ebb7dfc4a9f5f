// Elements are radix-sorted on a prefix of their keys: the leading bits among those that vary, as
// many as should tell most elements apart. Runs that tie on it are then sorted in the same way.

#include "runtime/cpu/radix_sort.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <utility>

#include "runtime/cpu/shares.h"

namespace detfuse::runtime::cpu {
namespace {

/// A prefix in the high half, and the element's position in the low half.
using Item = uint64_t;
constexpr int kPrefixBits = 32;
uint32_t position_of(Item item) { return static_cast<uint32_t>(item); }

/// Up to this many elements are kept in order by insertion.
constexpr size_t kShort = 32;
/// The same limit when they are the least of many more.
constexpr size_t kShortLimit = 8;
constexpr int kMaxDigitBits = 11;
/// A lone digit may be this wide, with its counters in the second cache. One thread then sorts as
/// fast as kOnePassGain do with two digits.
constexpr int kMaxCountedBits = 18;
constexpr size_t kOnePassGain = 3;
/// A prefix has this many more bits than it takes to number the elements, since keys are seldom
/// spread evenly: a float's exponent says little.
constexpr int kSpareBits = 9;
/// So many items stay in the first cache.
constexpr size_t kCached = 2048;
constexpr size_t kLineBytes = 64;

/// One segment's keys.
class Keys {
 public:
  Keys(std::span<const SortJob::Word> words, size_t start) : words_(words), start_(start) {}

  size_t words() const { return words_.size(); }
  /// Calls `body` with a pointer to one word's int32_t or int64_t values.
  template <typename Body>
  auto visit(size_t word, Body body) const {
    const void* const data = words_[word].data;
    if (words_[word].bytes == 4) return body(static_cast<const int32_t*>(data) + start_);
    return body(static_cast<const int64_t*>(data) + start_);
  }
  int64_t at(size_t word, size_t position) const {
    return visit(word, [=](const auto* values) -> int64_t { return values[position]; });
  }
  /// Whether position `a` sorts before `b`, given that they tie on the words before `word`.
  bool before(size_t a, size_t b, size_t word) const {
    for (; word < words(); ++word) {
      if (at(word, a) != at(word, b)) return at(word, a) < at(word, b);
    }
    return a < b;
  }

 private:
  std::span<const SortJob::Word> words_;
  size_t start_;
};

/// Elements to sort, in rising order of position, with as much room again.
struct Run {
  Item* items = nullptr;
  Item* spare = nullptr;
  size_t size = 0;
  /// Whether it is the whole segment. `items` is then not yet written.
  bool whole = false;
};

/// Bits [low, low + width) of a word plus `bias`.
struct Field {
  size_t word;
  uint64_t bias;
  int low;
  int width;
};

struct Prefix {
  /// The first `count` are set, the most significant first.
  std::array<Field, kPrefixBits> fields;
  size_t count = 0;
  int bits = 0;
  /// The first word with varying bits that it leaves out, or the number of words.
  size_t open_word = 0;
};

class Sorter {
 public:
  /// `counts` has room for twice the segment's size.
  Sorter(Keys keys, uint32_t* counts, size_t threads)
      : keys_(keys), counts_(counts), threads_(threads) {}

  /// Sorts elements that tie on the words before `word`. Returns `run.items` or `run.spare`,
  /// whichever then starts with the least `limit` of them. If there is an `order`, with room for
  /// the whole run, it may instead write their positions there, and return that.
  Item* sort(Run run, size_t limit, size_t word, Item* order = nullptr) const {
    if (run.size <= kShort || limit <= kShortLimit) return insert(run, limit, word);
    const int size_bits = static_cast<int>(std::bit_width(run.size));
    const int digit_bits = std::min(size_bits, kMaxDigitBits);
    const auto digits_in = [=](int bits) { return (bits + digit_bits - 1) / digit_bits; };
    const int room = std::min(digits_in(size_bits + kSpareBits) * digit_bits, kPrefixBits);

    const Prefix prefix = choose_prefix(run, word, room);
    const bool decides = prefix.open_word == keys_.words();
    const int digits = digits_in(prefix.bits);
    const bool finishes = decides && order != nullptr;
    const Shares shares(run.size, threads_);
    if (finishes && run.whole && prefix.count == 1) {
      if (sort_in_one_pass(run, prefix.fields[0], order)) return order;
      if (digits == 2 && prefix.bits / 2 + size_bits <= 32)
        return sort_by_field(run, prefix.fields[0], order);
    }
    shares.each([&](size_t, size_t first, size_t end) {
      for (; first < end; first += kCached)
        write_items(run, prefix, first, std::min(first + kCached, end));
    });
    for (int low = kPrefixBits, left = digits; left > 0; --left) {
      const int width = (kPrefixBits + prefix.bits - low) / left;
      const Item kept = left == 1 && finishes ? UINT32_MAX : UINT64_MAX;
      if (left == 1 && finishes) run.spare = order;
      distribute(
          shares, width, [=](size_t i) { return run.items[i] >> low; },
          [=](size_t i) { return run.items[i] & kept; }, run.spare);
      std::swap(run.items, run.spare);
      low += width;
    }
    if (!decides) break_ties(run, limit, prefix.open_word);
    return run.items;
  }

 private:
  /// `sort`, for a `limit` of at most kShort.
  Item* insert(Run run, size_t limit, size_t word) const {
    keys_.visit(word, [&](const auto* values) {
      std::array<int64_t, kShort + 1> held;
      std::array<uint32_t, kShort + 1> positions;
      const bool last_word = word + 1 == keys_.words();
      for (size_t i = 0; i < run.size; ++i) {
        const uint32_t position = run.whole ? i : position_of(run.items[i]);
        const int64_t value = values[position];
        size_t at = std::min(i, limit);
        for (; at > 0 && value <= held[at - 1]; --at) {
          if (value == held[at - 1] &&
              (last_word || keys_.before(positions[at - 1], position, word + 1))) {
            break;
          }
          held[at] = held[at - 1];
          positions[at] = positions[at - 1];
        }
        held[at] = value;
        positions[at] = position;
      }
      std::copy_n(positions.begin(), limit, run.items);
    });
    return run.items;
  }

  struct Spread {
    /// Makes the values sort as unsigned, on the bits of `varying` alone.
    uint64_t bias = 0;
    uint64_t varying = 0;
  };
  Spread measure(Run run, size_t word) const {
    return keys_.visit(word, [&]<typename T>(const T* values) -> Spread {
      const T sample = values[run.whole ? 0 : position_of(run.items[0])];
      std::atomic<T> all_differences = 0;
      std::atomic<T> all_magnitudes = 0;
      Shares(run.size, threads_).each([&](size_t, size_t first, size_t end) {
        const auto scan = [&, values, sample, first, end](auto position) {
          T differences = 0;
          T magnitudes = 0;
#pragma omp simd reduction(| : differences, magnitudes)
          for (size_t i = first; i < end; ++i) {
            const T value = values[position(i)];
            differences |= value ^ sample;
            magnitudes |= value ^ (value >> (8 * sizeof(T) - 1));
          }
          all_differences |= differences;
          all_magnitudes |= magnitudes;
        };
        run.whole ? scan([](size_t i) { return i; })
                  : scan([&](size_t i) { return position_of(run.items[i]); });
      });
      if (all_differences >= 0) return {0, static_cast<uint64_t>(all_differences)};
      // Both signs occur, so every bit varies, but the values may still span few.
      const uint64_t bias = uint64_t{1} << std::bit_width(static_cast<uint64_t>(all_magnitudes));
      return {bias, 2 * bias - 1};
    });
  }

  Prefix choose_prefix(Run run, size_t word, int room) const {
    Prefix prefix;
    for (; word < keys_.words() && prefix.bits < room; ++word) {
      auto [bias, varying] = measure(run, word);
      // Each field costs a pass, so a gap of one or two bits does not start another.
      varying |= (varying << 1 | varying << 2) & (varying >> 1);
      varying |= (varying << 1) & (varying >> 1);
      while (varying != 0 && prefix.bits < room) {
        const int high = static_cast<int>(std::bit_width(varying));
        const int width = std::min(std::countl_one(varying << (64 - high)), room - prefix.bits);
        prefix.fields[prefix.count++] = {word, bias, high - width, width};
        prefix.bits += width;
        varying &= (uint64_t{1} << (high - width)) - 1;
      }
      if (varying != 0) break;
    }
    prefix.open_word = word;
    return prefix;
  }

  void write_items(Run run, const Prefix& prefix, size_t first, size_t end) const {
    Item* const items = run.items;
#pragma omp simd
    for (size_t i = first; i < end; ++i) items[i] = run.whole ? i : position_of(items[i]);
    int shift = kPrefixBits + prefix.bits;
    for (const Field field : std::span(prefix.fields).first(prefix.count)) {
      shift -= field.width;
      const uint64_t mask = (uint64_t{1} << field.width) - 1;
      const auto placed = [=](int64_t value) {
        return ((static_cast<uint64_t>(value) + field.bias) >> field.low & mask) << shift;
      };
      keys_.visit(field.word, [&](const auto* values) {
        if (run.whole) {
#pragma omp simd
          for (size_t i = first; i < end; ++i) items[i] |= placed(values[i]);
        } else {
          for (size_t i = first; i < end; ++i) items[i] |= placed(values[position_of(items[i])]);
        }
      });
    }
  }

  /// Writes `value(i)` to `out` for each i of `shares`, in stable order of the low `width` bits of
  /// `digit(i)`.
  template <typename Digit, typename Value, typename Out>
  void distribute(const Shares& shares, int width, Digit digit, Value value, Out* out) const {
    const size_t digits = size_t{1} << width;
    shares.each([=, this](size_t share, size_t first, size_t end) {
      uint32_t* const counts = counts_ + share * digits;
      std::fill_n(counts, digits, 0);
      // Neighbours often share a digit, and would wait for one another. The halves seldom do.
      const auto count = [=](size_t i) { ++counts[digit(i) & (digits - 1)]; };
      const size_t half = (end - first) / 2;
#pragma GCC unroll 2
      for (size_t i = first; i < first + half; ++i) {
        count(i);
        count(i + half);
      }
      if (first + 2 * half < end) count(end - 1);
    });
    uint32_t total = 0;
    const size_t cells = shares.count() * digits;
    for (size_t first = 0; first < digits; ++first) {
      for (size_t i = first; i < cells; i += digits) total += std::exchange(counts_[i], total);
    }
    shares.each([=, this](size_t share, size_t first, size_t end) {
      // Copies of their own cannot be what the stores below change.
      const auto move = [=, next = counts_ + share * digits](size_t i) {
        const Out moved = value(i);
        Out* const place = out + next[digit(i) & (digits - 1)]++;
        // The hardware's prefetcher cannot follow this many streams.
        __builtin_prefetch(place + kLineBytes / sizeof(Out), /*rw=*/1);
        *place = moved;
      };
#pragma GCC unroll 4
      for (size_t i = first; i < end; ++i) move(i);
    });
  }

  /// Sorts a whole segment by a field whose values are few enough to have a counter each. It
  /// returns false if they are not, or if too few threads could then take part.
  bool sort_in_one_pass(Run run, Field field, Item* order) const {
    if (field.width > kMaxCountedBits || size_t{1} << field.width > run.size) return false;
    // Threads that write to the same cache lines are slower than one thread.
    const size_t least = std::max(Shares::kLeast, 2 * kLineBytes / sizeof(Item) << field.width);
    const Shares shares(run.size, threads_, least);
    if (shares.count() * kOnePassGain < Shares(run.size, threads_).count()) return false;
    // Lines come from memory or from another core much faster in order than one by one.
    if (shares.count() == 1) std::fill_n(order, run.size, 0);
    keys_.visit(field.word, [&](const auto* values) {
      distribute(
          shares, field.width, [=](size_t i) { return (values[i] + field.bias) >> field.low; },
          [](size_t i) { return i; }, order);
    });
    return true;
  }

  /// Sorts a whole segment by one field of two digits, as in most groupings. The first pass reads
  /// the keys as they are, and leaves 32 bits for each: its position and its other digit.
  Item* sort_by_field(Run run, Field field, Item* order) const {
    const int high = field.width / 2;
    const int low = field.width - high;
    const Shares shares(run.size, threads_);
    const auto narrow = reinterpret_cast<uint32_t*>(run.spare);
    keys_.visit(field.word, [&](const auto* values) {
      const auto digits = [=](size_t i) { return (values[i] + field.bias) >> field.low; };
      const auto packed = [=, scale = size_t{1} << high](size_t i) {
        return static_cast<uint32_t>(i * scale + (digits(i) >> low & (scale - 1)));
      };
      distribute(shares, low, digits, packed, narrow);
    });
    distribute(
        shares, high, [=](size_t i) { return narrow[i]; },
        [=](size_t i) { return narrow[i] >> high; }, order);
    return order;
  }

  void break_ties(Run run, size_t limit, size_t word) const {
    for (size_t first = 0, end = 0; first < limit; first = end) {
      const Item prefix = run.items[first] >> kPrefixBits;
      for (end = first + 1; end < run.size && run.items[end] >> kPrefixBits == prefix;) ++end;
      if (end - first == 1) continue;
      const Run tied{run.items + first, run.spare + first, end - first};
      const size_t wanted = std::min(end, limit) - first;
      if (sort(tied, wanted, word) == tied.spare) std::copy_n(tied.spare, wanted, tied.items);
    }
  }

  const Keys keys_;
  uint32_t* const counts_;
  const size_t threads_;
};

}  // namespace

void radix_sort(std::span<const SortJob::Word> words, size_t start, size_t count, size_t limit,
                int64_t* order, void* scratch, size_t threads) {
  Item* const items = static_cast<Item*>(scratch);
  const Sorter sorter({words, start}, reinterpret_cast<uint32_t*>(items + 2 * count), threads);
  Item* const positions = reinterpret_cast<Item*>(order);
  const Item* const sorted = sorter.sort({items, items + count, count, /*whole=*/true}, limit, 0,
                                         limit == count ? positions : nullptr);
  if (sorted == positions) return;
  Shares(limit, threads).each([=](size_t, size_t from, size_t to) {
#pragma omp simd
    for (size_t i = from; i < to; ++i) positions[i] = position_of(sorted[i]);
  });
}

}  // namespace detfuse::runtime::cpu
