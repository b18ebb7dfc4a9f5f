#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "runtime/device/backend.h"

namespace detfuse::runtime {

/// Host memory to which a call's kernels write, or "post", its report: the sizes that come from
/// data and the outcomes of bounds checks. The host reads them with no copy and no driver call.
/// Kernels only ever store to it, once for each word.
class Mailbox {
 public:
  /// Bytes of the report.
  using Parts = std::span<const Backend::Part>;

  /// No queued kernel may post to it any more. It makes no driver call.
  virtual ~Mailbox() = default;

  /// What a kernel needs to post from `word` on.
  virtual uint64_t address(size_t word) const = 0;
  virtual uint64_t tag() const = 0;

  /// Whether all of the parts have been posted.
  virtual bool has(Parts parts) const = 0;
  /// Copies parts that it has to their places in `report`.
  virtual void read(Parts parts, std::span<int64_t> report) const = 0;
  /// Lets the kernel of `Platform::latch_source` post the part again.
  virtual void clear(Backend::Part part) = 0;

  /// Waits until it has the parts, which work on `stream` posts. A fault or an interrupt throws.
  virtual void await(Parts parts, Stream stream) const = 0;
  /// Marks the end of the work that `stream` holds now. `await_end` waits for that point later,
  /// when the stream may be gone or in a capture.
  virtual void mark_end(Stream stream) = 0;
  virtual void await_end() const = 0;
  /// Expires when the graph that `stream` is being captured into is gone, and its replays are done.
  virtual std::weak_ptr<void> life_of_graph(Stream stream) const = 0;
};

}  // namespace detfuse::runtime
