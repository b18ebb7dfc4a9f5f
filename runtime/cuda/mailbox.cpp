#include "runtime/cuda/mailbox.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <utility>

#include "ir/support/error.h"
#include "runtime/cuda/capture.h"
#include "runtime/support/format.h"

namespace detfuse::runtime::cuda {
namespace {

constexpr size_t kSlabCells = 8192;
/// Two mailboxes never share a cache line.
constexpr size_t kLeastCells = 16;
constexpr size_t kReportBytesPerCell = sizeof(int64_t) / 2;
constexpr uint64_t kHalfWord = 0xFFFFFFFF;
/// How long the host only watches the mailbox, before it asks the driver about a fault.
constexpr std::chrono::microseconds kWatchTime{20};

/// Never 0, which is a clear cell's.
uint64_t new_tag() {
  static std::atomic<uint64_t> made = 0;
  return (made++ % kHalfWord + 1) << 32;
}

}  // namespace

PinnedMailbox::PinnedMailbox(Mailboxes& owner, size_t words, Stream stream)
    : owner_(owner),
      slot_(owner.take(std::bit_ceil(std::max(2 * words, kLeastCells)), stream)),
      tag_(new_tag()) {
  std::fill_n(slot_.cells, 2 * words, 0);
}

PinnedMailbox::~PinnedMailbox() { owner_.give_back(std::move(slot_)); }

uint64_t PinnedMailbox::cell(size_t index) const {
  return __atomic_load_n(slot_.cells + index, __ATOMIC_ACQUIRE);
}

bool PinnedMailbox::has(Parts parts) const {
  for (const auto& [start, bytes] : parts) {
    for (size_t at = start; at < start + bytes; at += kReportBytesPerCell) {
      if ((cell(at / kReportBytesPerCell) & ~kHalfWord) != tag_) return false;
    }
  }
  return true;
}

void PinnedMailbox::read(Parts parts, std::span<int64_t> report) const {
  ensure(has(parts), "a call's kernels did not post its report");
  for (const auto& [start, bytes] : parts) {
    for (size_t word = start / sizeof(int64_t); word < (start + bytes) / sizeof(int64_t); ++word)
      report[word] = static_cast<int64_t>((cell(2 * word) & kHalfWord) | cell(2 * word + 1) << 32);
  }
}

// The kernel looks at the first cell, so that goes last.
void PinnedMailbox::clear(Backend::Part part) {
  uint64_t* const first = slot_.cells + part.start / kReportBytesPerCell;
  for (size_t i = part.bytes / kReportBytesPerCell; i-- > 0;)
    __atomic_store_n(first + i, 0, __ATOMIC_RELEASE);
}

void PinnedMailbox::await(Parts parts, Stream stream) const {
  poll_until([&] {
    const auto end = std::chrono::steady_clock::now() + kWatchTime;
    while (!has(parts)) {
      if (std::chrono::steady_clock::now() < end) continue;
      const ContextScope scope = owner_.context_.enter();
      return owner_.context_.is_idle(stream) || has(parts);
    }
    return true;
  });
}

void PinnedMailbox::mark_end(Stream stream) {
  const ContextScope scope = owner_.context_.enter();
  if (!slot_.end) slot_.end = std::make_unique<Event>(owner_.context_, stream);
  slot_.end->record(stream);
}

void PinnedMailbox::await_end() const {
  const ContextScope scope = owner_.context_.enter();
  slot_.end->wait();
}

std::weak_ptr<void> PinnedMailbox::life_of_graph(Stream stream) const {
  const ContextScope scope = owner_.context_.enter();
  const auto life = std::make_shared<char>();
  if (const std::optional<Capture> capture = Capture::of(owner_.context_, stream))
    capture->keep(life);
  return life;
}

PinnedMailbox::Slot Mailboxes::take(size_t cells, Stream stream) {
  std::unique_lock lock(mutex_);
  if (idle_[cells].empty()) {
    lock.unlock();
    const size_t total = std::max(cells, kSlabCells);
    const size_t bytes = total * sizeof(uint64_t);
    void* slab = nullptr;
    {
      // With unified addressing, kernels reach it at the host's own address.
      const ContextScope scope = context_.enter();
      const auto allocate = [&] {
        return context_.api().allocate_pinned(&slab, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
      };
      context_.check(context_.retrying(stream, allocate),
                     "allocating " + format_bytes(bytes) + " of pinned memory");
    }
    lock.lock();
    slabs_.push_back(slab);
    for (size_t start = 0; start < total; start += cells)
      idle_[cells].push_back({static_cast<uint64_t*>(slab) + start, cells});
  }
  std::deque<PinnedMailbox::Slot>& slots = idle_[cells];
  PinnedMailbox::Slot slot = std::move(slots.front());
  slots.pop_front();
  ++in_use_;
  return slot;
}

void Mailboxes::give_back(PinnedMailbox::Slot slot) {
  const std::lock_guard lock(mutex_);
  idle_[slot.size].push_back(std::move(slot));
  --in_use_;
}

void Mailboxes::trim() {
  std::unique_lock lock(mutex_);
  if (in_use_ > 0) return;
  const auto slots = std::exchange(idle_, {});
  const std::vector<void*> slabs = std::exchange(slabs_, {});
  lock.unlock();
  // A free fails only if the context is lost, which the next checked call reports.
  for (void* slab : slabs) context_.api().free_pinned(slab);
}

}  // namespace detfuse::runtime::cuda
