#pragma once

#include <deque>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/cuda/context.h"
#include "runtime/cuda/event.h"
#include "runtime/device/mailbox.h"
#include "runtime/support/threads.h"

namespace detfuse::runtime::cuda {

class Mailboxes;

/// A mailbox in pinned host memory, which kernels can store to.
///
/// A word takes two 64-bit cells, each with half of it below the mailbox's tag. Such a store
/// arrives whole, so a cell shows by itself whether it has been written, and no fence is needed.
class PinnedMailbox final : public Mailbox {
 public:
  PinnedMailbox(Mailboxes& owner, size_t words, Stream stream);
  ~PinnedMailbox() override;
  PinnedMailbox(const PinnedMailbox&) = delete;
  PinnedMailbox& operator=(const PinnedMailbox&) = delete;

  uint64_t address(size_t word) const override {
    return reinterpret_cast<uintptr_t>(slot_.cells + 2 * word);
  }
  uint64_t tag() const override { return tag_; }
  bool has(Parts parts) const override;
  void read(Parts parts, std::span<int64_t> report) const override;
  void clear(Backend::Part part) override;
  void await(Parts parts, Stream stream) const override;
  void mark_end(Stream stream) override;
  void await_end() const override;
  std::weak_ptr<void> life_of_graph(Stream stream) const override;

 private:
  friend class Mailboxes;
  struct Slot {
    uint64_t* cells = nullptr;
    size_t size = 0;
    std::unique_ptr<Event> end = {};
  };

  uint64_t cell(size_t index) const;

  Mailboxes& owner_;
  Slot slot_;
  uint64_t tag_;
};

/// The memory of one device's mailboxes. It is thread-safe, and must outlive them.
class Mailboxes {
 public:
  explicit Mailboxes(const Context& context) : context_(context) {}

  /// Frees it all, unless a mailbox exists. It needs the context to be current.
  void trim();

 private:
  friend class PinnedMailbox;

  PinnedMailbox::Slot take(size_t cells, Stream stream);
  void give_back(PinnedMailbox::Slot slot);

  const Context& context_;
  ForkSafeMutex mutex_;
  std::vector<void*> slabs_;
  /// By size, and the longest unused first.
  std::map<size_t, std::deque<PinnedMailbox::Slot>> idle_;
  size_t in_use_ = 0;
};

}  // namespace detfuse::runtime::cuda
