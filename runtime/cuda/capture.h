#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>

#include "runtime/cuda/context.h"
#include "runtime/support/threads.h"

namespace detfuse::runtime::cuda {

/// The CUDA graph that a stream's work is being recorded into. It needs the context to be current.
class Capture {
 public:
  /// None if the stream is not being captured. Throws if its capture has already failed.
  static std::optional<Capture> of(const Context& context, Stream stream);

  /// The same for a stream that is about to be given work. It throws if that is the legacy stream
  /// and a blocking stream is being captured, since the work would break that capture.
  static std::optional<Capture> for_work(const Context& context, Stream stream) {
    return context.is_capturing(stream) ? of(context, stream) : std::nullopt;
  }

  /// Holds `resource` until the graph and all made from it are destroyed and have finished. A
  /// driver thread then drops it, so its deleter may neither call the driver nor wait.
  void keep(std::shared_ptr<void> resource) const;

  bool operator==(const Capture& other) const { return id_ == other.id_; }

 private:
  explicit Capture(const Context& context) : context_(context) {}

  const Context& context_;
  cuuint64_t id_ = 0;
  CUgraph graph_ = nullptr;
};

/// The sources of captured uploads, which each replay reads anew. It is thread-safe, and must
/// outlive the graphs. Members need the context to be current.
class CapturedUploads {
 public:
  explicit CapturedUploads(const Context& context) : context_(context) {}

  void upload(void* destination, const void* source, size_t bytes, Stream stream,
              const Capture& capture);
  /// Frees the buffers whose graphs are gone.
  void trim();

 private:
  std::shared_ptr<void> take(size_t bytes);

  const Context& context_;
  ForkSafeMutex mutex_;
  /// Pinned buffers by size.
  std::multimap<size_t, void*> idle_;
};

}  // namespace detfuse::runtime::cuda
