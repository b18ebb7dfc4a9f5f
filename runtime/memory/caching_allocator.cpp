#include "runtime/memory/caching_allocator.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdio>
#include <iterator>
#include <utility>

#include "ir/support/error.h"
#include "runtime/support/environment.h"
#include "runtime/support/format.h"

namespace detfuse {
namespace {

std::atomic<bool>& poisoning() {
  static std::atomic<bool> enabled = runtime::environment("DETFUSE_POISON_MEMORY") == "1";
  return enabled;
}

}  // namespace

void poison_new_memory(bool enabled) { poisoning() = enabled; }

namespace runtime {

size_t size_class(size_t bytes) {
  const size_t step = std::clamp<size_t>(std::bit_floor(bytes) / 8, 256, size_t{2} << 20);
  return (bytes + step - 1) / step * step;
}

CachingAllocator::CachingAllocator(MemorySource& source, Options options)
    : source_(source), options_(std::move(options)) {
  stats_.cache_limit = options_.cache_limit;
}

CachingAllocator::~CachingAllocator() { empty_cache(); }

std::shared_ptr<void> CachingAllocator::allocate(size_t bytes, Queue queue) {
  if (bytes == 0) return nullptr;
  if (bytes > options_.capacity) throw_out_of_memory(bytes);

  const bool poison = poisoning();
  const size_t rounded = poison ? bytes : size_class(bytes);
  const size_t largest = poison ? bytes : std::max(rounded, bytes + bytes / 8);
  Block* block = take_cached(bytes, largest, queue);
  if (!block) block = take_new(rounded, bytes, queue);
  return hand_out(block, queue.stream);
}

std::shared_ptr<void> CachingAllocator::allocate_for_graph(size_t bytes, Stream stream) {
  if (bytes == 0) return nullptr;
  if (bytes > options_.capacity) throw_out_of_memory(bytes);
  const size_t rounded = poisoning() ? bytes : size_class(bytes);
  void* const address = source_.acquire(rounded);
  if (!address) {
    throw_out_of_memory(bytes, "; " + format_bytes(stats().bytes_cached) +
                                   " is cached, which empty_cache can free before the capture");
  }
  return hand_out(add_block({address, rounded}, kGraphQueue), stream);
}

void CachingAllocator::record_use(const void* address, Queue queue) {
  std::unique_lock lock(mutex_);
  Block* const block = foreign_block(address, queue);
  if (!block) return;
  std::vector<Use> uses = std::exchange(block->uses, {});
  lock.unlock();
  // A long-lived block may meet any number of streams, so uses that no longer matter are dropped.
  std::erase_if(uses, [&](const Use& use) { return use.queue == queue.id || use.fence->passed(); });
  uses.push_back({queue.id, source_.fence(queue.stream)});
  lock.lock();
  std::ranges::move(uses, std::back_inserter(block->uses));
}

void CachingAllocator::lend(const void* address, Queue queue) {
  if (queue.id != kGraphQueue) settle_loans(queue);
  const std::lock_guard lock(mutex_);
  Block* const block = foreign_block(address, queue);
  if (block && std::ranges::count(block->borrowers, queue.id) == 0)
    block->borrowers.push_back(queue.id);
}

void CachingAllocator::settle_loans(Queue queue) {
  std::shared_ptr<Fence> fence;  // It must outlast the lock.
  std::unique_lock lock(mutex_);
  // A block that is freed after this may have uses that the fence misses.
  const uint64_t now = clock_;
  const auto next = [&]() -> Block* {
    const auto loan = cached_loans_.lower_bound({queue.id, 0});
    const bool found = loan != cached_loans_.end() && *loan <= std::pair(queue.id, now);
    return found ? cached_by_age_.at(loan->second) : nullptr;
  };
  if (!next()) return;
  lock.unlock();
  fence = source_.fence(queue.stream);
  lock.lock();
  while (Block* const block = next()) {
    uncache(*block);
    std::erase(block->borrowers, queue.id);
    block->uses.push_back({queue.id, fence});
    cache(*block);
  }
}

MemoryStats CachingAllocator::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void CachingAllocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_bytes_in_use = stats_.bytes_in_use;
}

void CachingAllocator::set_cache_limit(size_t bytes) {
  {
    const std::lock_guard lock(mutex_);
    stats_.cache_limit = bytes;
  }
  shrink_cache_to(bytes);
}

void CachingAllocator::empty_cache() { shrink_cache_to(0); }

CachingAllocator::FitKey CachingAllocator::fit_key(const Block& block) {
  return {block.owner, block.extent.bytes, ~block.freed_at};
}

CachingAllocator::Block* CachingAllocator::foreign_block(const void* address, Queue queue) {
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return nullptr;
  Block& block = std::prev(after)->second;
  const bool inside = address < static_cast<const char*>(block.extent.address) + block.extent.bytes;
  return inside && block.owner != queue.id ? &block : nullptr;
}

CachingAllocator::Block* CachingAllocator::take_cached(size_t least, size_t most, Queue queue) {
  const std::lock_guard lock(mutex_);
  const auto fit = cached_by_fit_.lower_bound({queue.id, least, 0});
  if (fit == cached_by_fit_.end()) return nullptr;
  Block* block = fit->second;
  if (block->owner != queue.id || block->extent.bytes > most) return nullptr;
  uncache(*block);
  count_allocation(*block);
  ++stats_.cache_hits;
  return block;
}

CachingAllocator::Block* CachingAllocator::take_new(size_t bytes, size_t requested, Queue queue) {
  if (const MemoryStats now = stats(); now.bytes_cached > now.cache_limit) {
    // Each release may wait for the device, so go well under the limit.
    shrink_cache_to(now.cache_limit / 2);
  }
  void* address = source_.acquire(bytes);
  if (!address) {
    empty_cache();
    source_.reclaim();
    address = source_.acquire(bytes);
  }
  if (!address) throw_out_of_memory(requested);
  return add_block({address, bytes}, queue.id);
}

CachingAllocator::Block* CachingAllocator::add_block(MemoryBlock extent, uint64_t owner) {
  const std::lock_guard lock(mutex_);
  Block& block = blocks_[extent.address];
  block.extent = extent;
  block.owner = owner;
  count_allocation(block);
  return &block;
}

std::shared_ptr<void> CachingAllocator::hand_out(Block* block, Stream stream) {
  std::shared_ptr<void> memory(block->extent.address, [this, block](void*) { give_back(block); });
  for (const Use& use : block->uses) use.fence->hold_back(stream);
  block->uses.clear();
  if (poisoning()) source_.poison(block->extent, stream);
  return memory;
}

void CachingAllocator::count_allocation(const Block& block) {
  ++stats_.allocations;
  stats_.bytes_in_use += block.extent.bytes;
  stats_.peak_bytes_in_use = std::max(stats_.peak_bytes_in_use, stats_.bytes_in_use);
}

void CachingAllocator::cache(Block& block) {
  if (block.borrowers.empty()) cached_by_fit_.emplace(fit_key(block), &block);
  for (const uint64_t borrower : block.borrowers) cached_loans_.emplace(borrower, block.freed_at);
  cached_by_age_.emplace(block.freed_at, &block);
  stats_.bytes_cached += block.extent.bytes;
}

void CachingAllocator::uncache(const Block& block) {
  cached_by_fit_.erase(fit_key(block));
  for (const uint64_t borrower : block.borrowers) cached_loans_.erase({borrower, block.freed_at});
  cached_by_age_.erase(block.freed_at);
  stats_.bytes_cached -= block.extent.bytes;
}

void CachingAllocator::give_back(Block* block) noexcept {
  std::unique_lock lock(mutex_);
  const MemoryBlock extent = block->extent;
  const size_t limit = stats_.cache_limit;
  stats_.bytes_in_use -= extent.bytes;
  if (options_.release_on_free && extent.bytes > limit) {
    // It can never be kept, so it must not push out the blocks that can.
    blocks_.erase(extent.address);
    lock.unlock();
    source_.release({&extent, 1});
    return;
  }

  block->freed_at = ++clock_;
  cache(*block);
  const bool shrink = options_.release_on_free && stats_.bytes_cached > limit;
  lock.unlock();
  if (shrink) shrink_cache_to(limit);
}

void CachingAllocator::shrink_cache_to(size_t bytes) {
  std::vector<MemoryBlock> released;
  std::vector<decltype(blocks_)::node_type> records;  // Their fences must outlast the lock.
  {
    const std::lock_guard lock(mutex_);
    while (stats_.bytes_cached > bytes) {
      const Block& oldest = *cached_by_age_.begin()->second;
      released.push_back(oldest.extent);
      uncache(oldest);
      records.push_back(blocks_.extract(released.back().address));
    }
  }
  if (released.empty()) return;
  try {
    source_.release(released);
  } catch (...) {
    const std::lock_guard lock(mutex_);
    for (auto& record : records) cache(blocks_.insert(std::move(record)).position->second);
    throw;
  }
}

void CachingAllocator::throw_out_of_memory(size_t requested, const std::string& advice) const {
  throw OutOfMemoryError("out of memory on " + options_.device_name + ": asked for " +
                         format_bytes(requested) + " with " + format_bytes(stats().bytes_in_use) +
                         " in use by detfuse, of " + format_bytes(options_.capacity) + " in all" +
                         advice);
}

}  // namespace runtime
}  // namespace detfuse
