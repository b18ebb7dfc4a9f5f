#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/memory/stats.h"
#include "runtime/support/threads.h"

/// The allocator that each device has by default. Asking the system for memory is slow, and freeing
/// CUDA memory waits for the device, so freed blocks are kept and handed out again.
namespace detfuse::runtime {

/// A stream and its identity. A handle alone is not enough: a new stream may get that of a
/// destroyed one whose work is still running, and one handle names every thread's default stream.
struct Queue {
  Stream stream;
  uint64_t id = 0;
};

/// The queue of all CUDA graphs. It is no stream's.
constexpr uint64_t kGraphQueue = ~uint64_t{0};

struct MemoryBlock {
  void* address = nullptr;
  size_t bytes = 0;
};

/// A point in a stream's work. It stays valid after the stream is destroyed.
class Fence {
 public:
  virtual ~Fence() = default;
  virtual bool passed() const = 0;
  /// Makes later work on `stream` follow this point.
  virtual void hold_back(Stream stream) const = 0;
};

/// Where a caching allocator's blocks come from.
class MemorySource {
 public:
  virtual ~MemorySource() = default;

  /// Aligned to 256 bytes. Null if there is not enough memory.
  virtual void* acquire(size_t bytes) = 0;
  /// Work that uses the blocks may still be queued. It may throw only without `release_on_free`,
  /// and must then have freed none of them.
  virtual void release(std::span<const MemoryBlock> blocks) = 0;
  /// Frees whatever else can be spared, before the last attempt to acquire.
  virtual void reclaim() {}
  virtual void poison(MemoryBlock block, Stream stream) = 0;
  /// The end of the work that `stream` holds now. Only `record_use` and `lend` need it.
  virtual std::unique_ptr<Fence> fence(Stream /*stream*/) { return nullptr; }
};

/// The size of the block that a request gets: at most an eighth, and at most 2 MiB, larger, but
/// always a multiple of 256.
size_t size_class(size_t bytes);

/// Keeps freed blocks for reuse, and gives back the longest unused when over its limit. A block is
/// reused only on the queue that it was allocated for, whose order makes that safe with no wait.
/// It is thread-safe, and must outlive its blocks.
class CachingAllocator {
 public:
  struct Options {
    std::string device_name;
    /// All the memory there is. A larger request is refused without an attempt.
    size_t capacity = 0;
    size_t cache_limit = 0;
    /// Whether freeing a block may release others. If not, that is left to the next cache miss.
    bool release_on_free = true;
  };
  CachingAllocator(MemorySource& source, Options options);
  ~CachingAllocator();

  /// Null for 0 bytes. Throws OutOfMemoryError if emptying the cache does not make room.
  std::shared_ptr<void> allocate(size_t bytes, Queue queue = {});
  /// The same for a CUDA graph, which may run on any stream at any time. The block is new, and is
  /// never reused. The cache is left alone, since releasing memory would break the capture.
  std::shared_ptr<void> allocate_for_graph(size_t bytes, Stream stream);
  /// As Backend's members of these names. Memory that is not this allocator's is ignored. If
  /// `record_use` throws, the block must be lent instead.
  void record_use(const void* address, Queue queue);
  void lend(const void* address, Queue queue);

  size_t capacity() const { return options_.capacity; }
  MemoryStats stats() const;
  void reset_peak();
  void set_cache_limit(size_t bytes);
  void empty_cache();

 private:
  /// The end of a block's latest use by another queue than its owner.
  struct Use {
    uint64_t queue = 0;
    std::shared_ptr<Fence> fence;
  };
  struct Block {
    MemoryBlock extent;
    uint64_t owner = 0;
    std::vector<Use> uses;
    /// The other queues that may use it with no fence to show for it. It is not reused meanwhile.
    std::vector<uint64_t> borrowers;
    /// When it was last freed, on `clock_`.
    uint64_t freed_at = 0;
  };
  /// Queue, size and the complement of `freed_at`: the best fit first, then the warmest.
  using FitKey = std::tuple<uint64_t, size_t, uint64_t>;
  static FitKey fit_key(const Block& block);

  /// The block around `address`, unless there is none or it belongs to `queue`. Needs `mutex_`.
  Block* foreign_block(const void* address, Queue queue);
  /// Replaces the loans to `queue` of all freed blocks by a fence.
  void settle_loans(Queue queue);
  Block* take_cached(size_t least, size_t most, Queue queue);
  Block* take_new(size_t bytes, size_t requested, Queue queue);
  Block* add_block(MemoryBlock extent, uint64_t owner);
  std::shared_ptr<void> hand_out(Block* block, Stream stream);
  void count_allocation(const Block& block);
  void cache(Block& block);
  void uncache(const Block& block);
  void give_back(Block* block) noexcept;
  void shrink_cache_to(size_t bytes);
  [[noreturn]] void throw_out_of_memory(size_t requested, const std::string& advice = {}) const;

  MemorySource& source_;
  const Options options_;
  /// Never held during a call to `source_` or to a fence.
  mutable ForkSafeMutex mutex_;
  std::map<const void*, Block> blocks_;
  std::map<FitKey, Block*> cached_by_fit_;
  std::map<uint64_t, Block*> cached_by_age_;
  /// A borrower and a `freed_at`, for each loan of a cached block.
  std::set<std::pair<uint64_t, uint64_t>> cached_loans_;
  uint64_t clock_ = 0;
  MemoryStats stats_;
};

}  // namespace detfuse::runtime
