#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>

#include "runtime/cuda/context.h"
#include "runtime/cuda/event.h"

namespace detfuse::runtime::cuda {

/// Copies through recycled pinned buffers, since a copy of pageable memory may block. It is
/// thread-safe. Members need the context to be current.
class Staging {
 public:
  explicit Staging(const Context& context) : context_(context) {}

  /// Waits only if earlier uploads that are still queued hold every buffer of the size it needs:
  /// 1,024 small uploads, or 256 MiB of large ones.
  void upload(void* destination, const void* source, size_t bytes, Stream stream);
  /// Backend::download_parts for a few bytes. For more, it does nothing and returns false.
  bool download(void* destination, const void* source, std::span<const Backend::Part> parts,
                Stream stream);
  /// Frees the buffers whose copies are done.
  void trim();

 private:
  struct Buffer {
    void* memory = nullptr;
    /// Recorded after the latest copy to or from `memory`.
    std::unique_ptr<Event> copied;
  };
  struct Shelf {
    size_t bytes;
    size_t capacity;
    /// The longest unused first.
    std::deque<Buffer> buffers = {};
  };

  Buffer take(Shelf& shelf, Stream stream);
  /// Records the end of the copies that were just queued, and throws if `status` is a failure.
  void finish(const Buffer& buffer, CUresult status, const char* action, Stream stream) const;
  void trim(Shelf& shelf);
  Buffer create(size_t bytes, Stream stream) const;

  const Context& context_;
  std::mutex mutex_;
  std::array<Shelf, 3> shelves_{{{16 << 10, 1024}, {256 << 10, 256}, {4 << 20, 64}}};
  /// Apart from those, so that a download never waits for another stream's uploads.
  Shelf downloads_{16 << 10, 1024};
};

}  // namespace detfuse::runtime::cuda
