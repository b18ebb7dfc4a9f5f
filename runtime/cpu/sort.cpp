#include "runtime/cpu/sort.h"

#include <llvm/Support/MathExtras.h>

#include <array>

#include "runtime/cpu/radix_sort.h"
#include "runtime/cpu/selector.h"
#include "runtime/cpu/shares.h"
#include "runtime/cpu/short_sort.h"
#include "runtime/support/threads.h"
#include "scheduler/kernel/kernel.h"

namespace detfuse::runtime::cpu {
namespace {

using scheduler::RadixSort;

constexpr size_t kElementBytes = 32;
constexpr size_t kPieceKeys = RadixSort::kPieceKeys;
constexpr size_t kMaxShares = 64;
/// Keys that a Selector takes at a time, for each that it keeps. `RadixSort::selection_room` has
/// room for these and for the Selector's own memory.
constexpr size_t kStretchPerKept = 32;
/// The fewest elements that are worth waking other threads for.
constexpr size_t kLeastParallelSorted = 2048;
constexpr size_t kLeastParallelSelected = 16'384;

/// How a job's segments are sorted, and shared among threads.
struct Method {
  explicit Method(const SortJob& job)
      : count(job.count),
        limit(job.limit),
        selects(job.words.size() == 1 && 2 * Selector<int64_t>::capacity_for(limit) <= count),
        stretch(std::min(count, kPieceKeys + kStretchPerKept * limit / kPieceKeys * kPieceKeys)),
        room(selects ? std::min(count, RadixSort::selection_room(limit)) : count),
        workers(job.room / room) {}

  /// Each share of a selection yields `limit` keys, which one thread then goes through.
  Shares shares(size_t threads) const {
    return {count, std::min(threads, workers), std::max(kLeastParallelSelected, 16 * limit)};
  }

  size_t count;
  size_t limit;
  bool selects;
  /// How many keys a Selector takes at a time. The more they are, the better the bound they give.
  size_t stretch;
  /// The elements of scratch memory that a thread needs, and how many threads can have that.
  size_t room;
  size_t workers;
};

/// Sorts segments of one word of Keys, one after another.
template <class Key>
class SegmentSorter {
 public:
  SegmentSorter(const SortJob& job, const Method& method, char* scratch, size_t threads)
      : job_(job), method_(method), scratch_(scratch), threads_(threads) {}

  void run(size_t first, size_t end) const {
    with_wide_registers([&] {
      for (size_t segment = first; segment < end; ++segment) {
        int64_t* const order = job_.order + segment * method_.limit;
        method_.selects
            ? select(segment, order)
            : sort(all_keys(segment), method_.count, order, scratch_ + 8 * method_.count);
      }
    });
  }

 private:
  /// `size` keys from `first`, where a piece starts. If they are not stored, they go to `memory`.
  const Key* keys_of(size_t segment, size_t first, size_t size, void* memory,
                     size_t threads) const {
    if (!job_.compute_keys)
      return static_cast<const Key*>(job_.words[0].data) + segment * method_.count + first;
    Key* const keys = static_cast<Key*>(memory);
    Shares(size, threads, kLeastParallelSelected).each([&](size_t, size_t from, size_t to) {
      for (from = llvm::alignTo(from, kPieceKeys); from < to; from += kPieceKeys)
        job_.compute_keys(segment, (first + from) / kPieceKeys, keys + from);
    });
    return keys;
  }

  /// The last short segments are copied to the scratch memory, where a read past them is safe.
  const Key* all_keys(size_t segment) const {
    const size_t count = method_.count;
    const Key* const keys = keys_of(segment, 0, count, scratch_, threads_);
    const bool may_overrun = (job_.segments - 1 - segment) * count < KeyVector<Key>::kLanes;
    if (job_.compute_keys || !may_overrun || count > kMaxCounted<Key>) return keys;
    return static_cast<Key*>(std::memcpy(scratch_, keys, count * sizeof(Key)));
  }

  void sort(const Key* keys, size_t count, int64_t* order, void* spare) const {
    const size_t limit = method_.limit;
    if (count >= kLeastTestedForOrder && sort_monotone(keys, count, limit, order)) return;
    if (count <= kMaxCounted<Key>) return sort_by_counting(keys, count, limit, order);
    const SortJob::Word word{keys, sizeof(Key)};
    radix_sort({&word, 1}, 0, count, limit, order, spare, threads_);
  }

  /// Each share's memory has a stretch of keys, and then its Selector's.
  char* memory_of(size_t share) const { return scratch_ + share * method_.room * kElementBytes; }
  Selector<Key> selector_for(size_t share) const {
    return {method_.limit, memory_of(share) + 8 * method_.stretch};
  }

  /// Gives `selector` the pieces that start in [first, end).
  void feed(Selector<Key>& selector, size_t segment, size_t share, size_t first, size_t end,
            size_t threads) const {
    end = std::min<size_t>(llvm::alignTo(end, kPieceKeys), method_.count);
    for (first = llvm::alignTo(first, kPieceKeys); first < end; first += method_.stretch) {
      const size_t size = std::min(method_.stretch, end - first);
      selector.take(keys_of(segment, first, size, memory_of(share), threads), size, first);
    }
    selector.finish();
  }

  void select(size_t segment, int64_t* order) const {
    Selector<Key> all = selector_for(0);
    if (threads_ > 1 && method_.shares(threads_).count() > 1) {
      feed_in_parallel(all, segment);
    } else {
      feed(all, segment, 0, 0, method_.count, threads_);
    }
    sort(all.keys().data(), all.keys().size(), order, all.spare());
    const uint32_t* const positions = all.positions().data();
    for (size_t i = 0; i < method_.limit; ++i) order[i] = positions[order[i]];
  }

  [[gnu::noinline]] void feed_in_parallel(Selector<Key>& all, size_t segment) const {
    struct Held {
      std::span<const Key> keys;
      std::span<const uint32_t> positions;
    };
    std::array<Held, kMaxShares> held;
    const Shares shares = method_.shares(threads_);
    shares.each([&](size_t share, size_t first, size_t end) {
      Selector<Key> own = selector_for(share);
      with_wide_registers([&] { feed(share == 0 ? all : own, segment, share, first, end, 1); });
      held[share] = {own.keys(), own.positions()};
    });
    for (const auto& [keys, positions] : std::span(held).first(shares.count())) {
      for (size_t i = 0; i < keys.size(); ++i) all.offer(keys[i], positions[i]);
    }
    all.finish();
  }

  static constexpr size_t kLeastTestedForOrder = 48;

  const SortJob& job_;
  const Method& method_;
  char* const scratch_;
  const size_t threads_;
};

/// The segments of [first, end) share one worker's scratch memory, which so stays in the cache.
void sort_segments(const SortJob& job, const Method& method, size_t worker, size_t first,
                   size_t end, size_t threads) {
  char* const scratch = static_cast<char*>(job.scratch) + worker * method.room * kElementBytes;
  if (job.words.size() > 1) {
    for (; first < end; ++first) {
      radix_sort(job.words, first * method.count, method.count, method.limit,
                 job.order + first * method.limit, scratch, threads);
    }
  } else if (job.words[0].bytes == 4) {
    SegmentSorter<int32_t>(job, method, scratch, threads).run(first, end);
  } else {
    SegmentSorter<int64_t>(job, method, scratch, threads).run(first, end);
  }
}

}  // namespace

void sort(const SortJob& job) {
  if (job.segments == 0 || job.limit == 0) return;
  if (job.words.empty()) {
    for (int64_t i = 0; i < job.segments * job.limit; ++i) job.order[i] = i % job.limit;
    return;
  }
  const Method method(job);
  const size_t segments = job.segments;
  const size_t threads = std::min<size_t>(thread_count(), kMaxShares);
  const bool within = Shares(method.count, threads).count() > segments;
  if (within ||
      segments * method.count < (method.selects ? kLeastParallelSelected : kLeastParallelSorted)) {
    return compute([&] { sort_segments(job, method, 0, 0, segments, within ? threads : 1); });
  }
  const size_t workers = std::min(method.workers, segments);
  compute_in_parallel(static_cast<int64_t>(workers), [&](size_t first, size_t end) {
    sort_segments(job, method, first, segments * first / workers, segments * end / workers, 1);
  });
}

}  // namespace detfuse::runtime::cpu
