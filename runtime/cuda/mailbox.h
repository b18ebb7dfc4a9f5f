#pragma once

#include <deque>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/cuda/context.h"
#include "runtime/cuda/event.h"
#include "runtime/device/backend.h"
#include "runtime/support/threads.h"

namespace detfuse::runtime::cuda {

class Mailboxes;

/// Pinned host memory to which a call's kernels post the words of its report, so that the host
/// reads them with no copy and no driver call. Kernels only ever store to it, once for each word.
///
/// A word takes two 64-bit cells, each with half of it below the mailbox's tag. Such a store
/// arrives whole, so a cell shows by itself whether it has been written, and no fence is needed.
class Mailbox {
 public:
  /// Bytes of the report.
  using Parts = std::span<const Backend::Part>;

  Mailbox(Mailboxes& owner, size_t words, Stream stream);
  /// No queued kernel may post to it any more. It makes no driver call.
  ~Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  /// What a kernel needs to post from `word` on.
  uint64_t address(size_t word) const {
    return reinterpret_cast<uintptr_t>(slot_.cells + 2 * word);
  }
  uint64_t tag() const { return tag_; }

  bool has(Parts parts) const;
  /// Copies parts that it has to their places in `report`.
  void read(Parts parts, std::span<int64_t> report) const;
  /// Lets `latch_source` write the part again.
  void clear(Backend::Part part);

  /// Waits until it has the parts, which work on `stream` posts. A fault or an interrupt throws.
  void await(Parts parts, Stream stream) const;
  /// For a wait that comes later, when `stream` may be gone or in a capture.
  void mark_end(Stream stream);
  void await_end() const;
  /// Expires when the graph that `stream` is being captured into is gone, and its replays are done.
  std::weak_ptr<void> life_of_graph(Stream stream) const;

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

/// A one-thread kernel for CUDA graphs, whose replays the host does not see. Its parameters are the
/// address of some checks' words, their number, and a mailbox's address and tag. It posts them only
/// if one tells of a failure and the mailbox is clear, so the first failure stays until it is read.
KernelSource latch_source();

/// The memory of one device's mailboxes. It is thread-safe, and must outlive them.
class Mailboxes {
 public:
  explicit Mailboxes(const Context& context) : context_(context) {}

  /// Frees it all, unless a mailbox exists. It needs the context to be current.
  void trim();

 private:
  friend class Mailbox;

  Mailbox::Slot take(size_t cells, Stream stream);
  void give_back(Mailbox::Slot slot);

  const Context& context_;
  ForkSafeMutex mutex_;
  std::vector<void*> slabs_;
  /// By size, and the longest unused first.
  std::map<size_t, std::deque<Mailbox::Slot>> idle_;
  size_t in_use_ = 0;
};

}  // namespace detfuse::runtime::cuda
