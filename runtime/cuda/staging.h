#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>

#include "runtime/cuda/context.h"
#include "runtime/cuda/event.h"

namespace detfuse::runtime::cuda {

/// Uploads through recycled pinned buffers, since a copy from pageable memory may block. It is
/// thread-safe. Members need the context to be current.
class Staging {
 public:
  explicit Staging(const Context& context) : context_(context) {}

  /// Waits only if earlier uploads that are still queued hold every buffer of the size it needs:
  /// 1,024 small uploads, or 256 MiB of large ones.
  void upload(void* destination, const void* source, size_t bytes, Stream stream);
  /// Frees the buffers whose copies are done.
  void trim();

 private:
  struct Buffer {
    void* memory = nullptr;
    /// Recorded after the latest copy from `memory`.
    std::unique_ptr<Event> copied;
  };
  struct Shelf {
    size_t bytes;
    size_t capacity;
    /// The longest unused first.
    std::deque<Buffer> buffers = {};
  };

  Buffer take(Shelf& shelf, Stream stream);
  Buffer create(size_t bytes, Stream stream) const;

  const Context& context_;
  std::mutex mutex_;
  std::array<Shelf, 3> shelves_{{{16 << 10, 1024}, {256 << 10, 256}, {4 << 20, 64}}};
};

}  // namespace detfuse::runtime::cuda
