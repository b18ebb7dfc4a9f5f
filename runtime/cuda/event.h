#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "ir/support/error.h"
#include "runtime/cuda/context.h"
#include "runtime/memory/caching_allocator.h"
#include "runtime/support/interrupt.h"

namespace detfuse::runtime::cuda {

/// Waits in a way that an interrupt check can end. Like the driver, it spins at first. Its sleeps
/// then add at most a 64th to the wait.
template <typename Check>
void poll_until(Check is_done) {
  using namespace std::chrono;
  for (const auto start = steady_clock::now(); !is_done();) {
    ir::poll_interrupt();
    const nanoseconds pause = (steady_clock::now() - start) / 64;
    if (pause > 200us)
      std::this_thread::sleep_for(std::min<nanoseconds>(pause, 10ms));
    else
      std::this_thread::yield();
  }
}

/// A CUDA event. It is made and used with its context current, and may be destroyed without.
class Event final : public Fence {
 public:
  /// `stream` is where it will first be recorded.
  Event(const Context& context, Stream stream) : context_(context) {
    const auto create = [&] {
      return context_.api().event_create(&event_, CU_EVENT_DISABLE_TIMING);
    };
    context_.check(context_.retrying(stream, create), "creating an event");
  }
  /// The driver keeps the event until the work that refers to it is done.
  ~Event() override {
    try {
      const ContextScope scope = context_.enter();
      context_.api().event_destroy(event_);
    } catch (const Error&) {
      // Most likely the context is current already. If it is lost, the next checked call says so.
      context_.api().event_destroy(event_);
    }
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  /// Moves it to the end of the work that `stream` holds now.
  void record(Stream stream) {
    context_.check(context_.api().event_record(event_, native(stream)), "recording an event");
  }
  void wait() const {
    if (is_interruptible()) poll_until([&] { return passed(); });
    context_.check(context_.api().event_synchronize(event_), "waiting for an event");
  }

  bool passed() const override {
    const CUresult status = context_.api().event_query(event_);
    if (status != CUDA_ERROR_NOT_READY) context_.check(status, "querying an event");
    return status == CUDA_SUCCESS;
  }
  void hold_back(Stream stream) const override {
    context_.check(context_.api().stream_wait(native(stream), event_, 0), "ordering two streams");
  }

 private:
  const Context& context_;
  CUevent event_ = nullptr;
};

}  // namespace detfuse::runtime::cuda
