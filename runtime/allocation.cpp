#include "runtime/allocation.h"

#include <atomic>
#include <string>

#include "ir/support/error.h"
#include "runtime/device/backend.h"
#include "runtime/support/format.h"

namespace detfuse {
namespace {

std::atomic<OutOfMemoryHandler> out_of_memory_handler = nullptr;

std::shared_ptr<void> ask(Allocator& allocator, size_t bytes, Device device, Stream stream,
                          const Allocator::Contents* result) {
  const auto failure = [&](const std::string& reason) {
    return OutOfMemoryError("out of memory on " + device.name() + ": asked for " +
                            runtime::format_bytes(bytes) + ", and " + reason);
  };
  std::shared_ptr<void> memory;
  try {
    memory = result ? allocator.allocate_result(bytes, device, stream, *result)
                    : allocator.allocate(bytes, device, stream);
  } catch (const OutOfMemoryError& error) {
    throw failure(std::string("the allocator says: ") + error.what());
  }
  if (!memory) throw failure("the allocator has none");
  if (reinterpret_cast<uintptr_t>(memory.get()) % Allocator::kAlignment != 0) {
    throw ArgumentError("an allocator's memory must be aligned to " +
                        std::to_string(Allocator::kAlignment) + " bytes");
  }
  return memory;
}

}  // namespace

OutOfMemoryHandler set_out_of_memory_handler(OutOfMemoryHandler handler) {
  return out_of_memory_handler.exchange(handler);
}

namespace runtime {

std::shared_ptr<void> allocate(size_t bytes, Device device, Stream stream, Allocator* allocator,
                               const Allocator::Contents* result) {
  Backend& backend = backend_for(device);
  if (allocator == nullptr) return backend.allocate(bytes, stream);
  if (bytes == 0) return nullptr;
  try {
    return ask(*allocator, bytes, device, stream, result);
  } catch (const OutOfMemoryError&) {
    // Making room waits for the device, which would break the capture.
    if (backend.is_capturing(stream)) throw;
  }
  backend.trim();
  call_out_of_memory_handler(device);
  return ask(*allocator, bytes, device, stream, result);
}

void call_out_of_memory_handler(Device device) {
  if (const OutOfMemoryHandler handler = out_of_memory_handler) handler(device);
}

}  // namespace runtime
}  // namespace detfuse
