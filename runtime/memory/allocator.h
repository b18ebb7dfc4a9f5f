#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "ir/support/dtype.h"
#include "runtime/device/device.h"

/// How an application takes part in allocation: with memory of its own, or by freeing some.
namespace detfuse {

/// An application's own source of device memory, for `CallOptions::allocator`.
class Allocator {
 public:
  static constexpr size_t kAlignment = 64;

  virtual ~Allocator() = default;

  /// At least one byte, for use on `stream`. It is called on the thread that makes the call, with
  /// that thread's own CUDA context. If there is no room, it returns null or throws
  /// OutOfMemoryError; outside a capture, caches are then emptied and it is asked once more.
  ///
  /// The last reference may go on any thread, and while work that uses the memory is still queued,
  /// so the memory may be reused only in the order of `stream`. What is allocated while `stream` is
  /// being captured must stay valid for the graph's replays.
  virtual std::shared_ptr<void> allocate(size_t bytes, Device device, Stream stream) = 0;

  /// What the memory of a result is to hold, in row-major order.
  struct Contents {
    DType dtype;
    std::span<const int64_t> shape;
    /// Its position among the call's results.
    size_t result = 0;
    /// If not, `shape` is a capacity, since a size is still to come from data.
    bool is_exact = true;
  };
  /// `allocate` for a result, for an application whose own arrays are made with their memory. With
  /// a size from data, the result may be a view of the start of it.
  virtual std::shared_ptr<void> allocate_result(size_t bytes, Device device, Stream stream,
                                                const Contents& /*contents*/) {
    return allocate(bytes, device, stream);
  }
};

/// Frees what the application can spare on a device. It runs on the thread that ran out of memory,
/// after detfuse has emptied its own cache and before it tries once more, and may use detfuse.
using OutOfMemoryHandler = void (*)(Device device);
/// Returns the one that it replaces. Null is none.
OutOfMemoryHandler set_out_of_memory_handler(OutOfMemoryHandler handler);

namespace runtime {

/// Runs the function given to `set_out_of_memory_handler`, if any. No lock may be held.
void call_out_of_memory_handler(Device device);

}  // namespace runtime
}  // namespace detfuse
