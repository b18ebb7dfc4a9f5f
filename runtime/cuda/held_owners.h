#pragma once

#include <atomic>
#include <list>
#include <memory>

#include "runtime/cuda/context.h"
#include "runtime/cuda/event.h"
#include "runtime/device/backend.h"
#include "runtime/support/threads.h"

namespace detfuse::runtime::cuda {

/// The owners of other libraries' memory that queued work reads. An owner's deleter may run any
/// code, so none is dropped under a lock, on a driver thread or during a capture. It is
/// thread-safe, and must outlive the CUDA graphs.
class HeldOwners {
 public:
  explicit HeldOwners(const Context& context) : context_(context) {}

  /// As Backend's members of these names.
  void hold(Backend::Owners owners, Stream stream);
  void release_finished(Stream stream);
  /// Waits for the device if anything is held, and then drops all but what graphs hold.
  void release_all();

 private:
  struct Hold {
    Backend::Owners owners;
    /// The end of the work. Without one, only a wait for the device shows that it is done.
    std::unique_ptr<Event> end = {};
    uint64_t queue = 0;
    bool finished = false;
  };
  using List = std::list<Hold>;

  List take();
  /// Puts `holds` before or after the others, which keeps each queue's in order.
  void put(List holds, bool first);

  const Context& context_;
  ForkSafeMutex mutex_;
  List holds_;
  /// Spares the usual call the lock.
  std::atomic<bool> any_ = false;
};

}  // namespace detfuse::runtime::cuda
