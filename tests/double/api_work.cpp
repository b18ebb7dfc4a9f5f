// The driver's calls for memory, copies, streams and events.

#include <llvm/ADT/ScopeExit.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/double/driver.h"

using namespace cudouble;

namespace {

uintptr_t number(const void* address) { return reinterpret_cast<uintptr_t>(address); }

/// Queues `action` on device memory, and on `other`, which is pinned or device memory, unless that
/// is null. Both are checked now, and again when it runs.
void submit_copy(Driver& driver, Stream& stream, CUdeviceptr address, const void* other,
                 size_t bytes, std::function<void(void*)> action) {
  const int device = stream.context.device;
  if (bytes == 0) return;
  require(driver.memory.holds(address, bytes, device), CUDA_ERROR_INVALID_VALUE,
          "a copy or fill outside this device's allocations");
  stream.submit([=, &memory = driver.memory, action = std::move(action)] {
    const auto close = llvm::make_scope_exit([&] { memory.close(); });
    try {
      memory.open(address, bytes, device);
      if (other) memory.open(number(other), bytes, device);
    } catch (Fault& fault) {
      fault.reason = "a copy or fill " + fault.reason;
      throw;
    }
    action(reinterpret_cast<void*>(address));
  });
}

void note_written(Driver& driver, CUdeviceptr address, size_t bytes, bool written = true) {
  std::fill_n(driver.memory.written(address), bytes, written);
}

bool is_pinned(const Driver& driver, const void* address) {
  return driver.memory.holds(number(address), 1, Memory::kHost);
}

void forbid_captured(const Event& event) {
  if (const auto capture = event.capture.lock()) capture->invalidated = true;
  require(!event.captured, CUDA_ERROR_CAPTURED_EVENT, "the host cannot wait for a captured event");
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return serve([&](Driver& driver) {
    const int device = driver.context().device;
    require(bytes != 0, CUDA_ERROR_INVALID_VALUE, "an allocation of 0 bytes");
    driver.forbid_unsafe_call("an allocation");
    driver.inject(kCudoubleDeviceAllocation);
    driver.require_memory(bytes);
    *address = driver.memory.allocate(bytes, device);
    ++driver.counters.device_allocations;
  });
}

// A real driver may wait for queued work here. This one does not, so that relying on it shows.
CUresult cuMemFree(CUdeviceptr address) {
  return serve_surely([&](Driver& driver) {
    const int device = driver.context().device;
    driver.forbid_unsafe_call("a free");
    require(driver.memory.free(address, device), CUDA_ERROR_INVALID_VALUE,
            "a free of what is not an allocation of this device");
  });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  return serve([&](Driver& driver) {
    driver.context();
    require(bytes != 0, CUDA_ERROR_INVALID_VALUE, "an allocation of 0 bytes");
    driver.forbid_unsafe_call("an allocation");
    driver.inject(kCudoublePinnedAllocation);
    *address = reinterpret_cast<void*>(driver.memory.allocate(bytes, Memory::kHost));
    ++driver.counters.pinned_allocations;
  });
}

CUresult cuMemFreeHost(void* address) {
  return serve_surely([&](Driver& driver) {
    driver.context();
    driver.forbid_unsafe_call("a free");
    require(driver.memory.free(number(address), Memory::kHost), CUDA_ERROR_INVALID_VALUE,
            "a free of what is not pinned memory");
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void* source, size_t bytes,
                           CUstream handle) {
  return serve([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    ++driver.counters.copies;
    if (is_pinned(driver, source)) {
      return submit_copy(driver, stream, destination, source, bytes, [=, &driver](void* to) {
        std::memcpy(to, source, bytes);
        note_written(driver, destination, bytes);
      });
    }
    stream.forbid_capture("a copy from pageable memory");
    // From pageable memory a copy may block, or may not.
    ++driver.counters.host_waits;
    submit_copy(
        driver, stream, destination, nullptr, bytes,
        [=, &driver, staged = std::string(static_cast<const char*>(source), bytes)](void* to) {
          staged.copy(static_cast<char*>(to), staged.size());
          note_written(driver, destination, bytes);
        });
  });
}

CUresult cuMemcpyDtoHAsync(void* destination, CUdeviceptr source, size_t bytes, CUstream handle) {
  return serve([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    const bool pinned = is_pinned(driver, destination);
    if (!pinned) stream.forbid_capture("a copy to pageable memory");
    ++driver.counters.copies;
    submit_copy(
        driver, stream, source, pinned ? destination : nullptr, bytes, [=, &driver](void* from) {
          std::memcpy(destination, from, bytes);
          const bool* const written = driver.memory.written(source);
          driver.counters.unwritten_bytes_read += std::count(written, written + bytes, false);
        });
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes,
                           CUstream handle) {
  return serve([&](Driver& driver) {
    require(std::max(source, destination) - std::min(source, destination) >= bytes,
            CUDA_ERROR_INVALID_VALUE, "a copy between ranges that overlap");
    ++driver.counters.copies;
    const auto* const from = reinterpret_cast<const void*>(source);
    submit_copy(driver, driver.stream(handle), destination, from, bytes, [=, &driver](void* to) {
      std::memcpy(to, from, bytes);
      std::copy_n(driver.memory.written(source), bytes, driver.memory.written(destination));
    });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream handle) {
  return serve([&](Driver& driver) {
    submit_copy(driver, driver.stream(handle), address, nullptr, bytes, [=, &driver](void* to) {
      std::memset(to, value, bytes);
      note_written(driver, address, bytes, value != 0xFF);
    });
  });
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return serve([&](Driver& driver) {
    *handle = driver.streams.add(driver.context().make_stream(
        flags & CU_STREAM_NON_BLOCKING ? Stream::Kind::NonBlocking : Stream::Kind::Blocking));
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return serve_surely([&](Driver& driver) {
    driver.stream(handle).capture.reset();
    driver.streams.remove(handle);
  });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return serve([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    stream.forbid_capture("asking for a stream's id");
    *id = stream.id;
  });
}

// The event may be another device's.
CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) {
  return serve([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    const Event& awaited = *driver.events.at(event);
    if (!awaited.captured) {
      stream.forbid_capture("waiting for an event from outside");
      return stream.submit({}, {awaited.point});
    }
    // The stream joins the capture. Its work is kept in order of recording, which respects this.
    const std::shared_ptr<Capture> capture = awaited.capture.lock();
    require(capture != nullptr, CUDA_ERROR_CAPTURED_EVENT, "an event of a capture that has ended");
    if (stream.capture != capture) stream.forbid_capture("waiting for another capture's event");
    require(stream.kind != Stream::Kind::Legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot be captured");
    stream.capture = capture;
  });
}

// Each query lets one piece of work finish, so that a host which polls sees every state between.
// Queries with no new work between them count as one wait, with any cuStreamSynchronize after them.
CUresult cuStreamQuery(CUstream handle) {
  return serve([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    stream.forbid_capture("querying the stream");
    driver.forbid_unsafe_call("querying a stream");
    if (!stream.polled) {
      stream.end();
      stream.polled = true;
      ++driver.counters.host_waits;
    }
    if (!stream.queue.empty() && Driver::Clock::now() >= driver.stalled_until)
      Point{stream.shared_from_this(), stream.completed + 1}.reach();
    stream.context.report_fault();
    if (!stream.queue.empty()) throw Refusal{CUDA_ERROR_NOT_READY};
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return serve_surely([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    stream.forbid_capture("a wait for the stream");
    driver.forbid_unsafe_call("a wait for a stream");
    const bool is_counted = stream.polled;
    driver.wait(stream.end(), is_counted);
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned) {
  return serve([&](Driver& driver) {
    *handle = driver.events.add(std::make_shared<Event>(Event{driver.context()}));
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return serve_surely([&](Driver& driver) {
    driver.event(handle);
    driver.events.remove(handle);
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return serve([&](Driver& driver) {
    Event& event = driver.event(handle);
    Stream& stream = driver.stream(stream_handle);
    event.captured = stream.capture != nullptr;
    event.capture = stream.capture;
    if (!event.captured) event.point = stream.end();
    event.polled = false;
  });
}

// Work is found unfinished at the first query, unless the host has got far ahead of it. It is done
// at the second, so that polling comes to an end.
CUresult cuEventQuery(CUevent handle) {
  return serve([&](Driver& driver) {
    Event& event = driver.event(handle);
    forbid_captured(event);
    driver.forbid_unsafe_call("querying an event");
    const bool stalled = !event.point.reached() && Driver::Clock::now() < driver.stalled_until;
    if (stalled || (event.point.is_recent() && !std::exchange(event.polled, true))) {
      throw Refusal{CUDA_ERROR_NOT_READY};
    }
    event.point.reach();
    event.context.report_fault();
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return serve_surely([&](Driver& driver) {
    forbid_captured(driver.event(handle));
    driver.forbid_unsafe_call("a wait for an event");
    driver.wait(driver.event(handle).point);
  });
}
