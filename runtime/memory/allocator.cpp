#include "runtime/memory/allocator.h"

#include <atomic>

namespace detfuse {
namespace {

std::atomic<OutOfMemoryHandler> out_of_memory_handler = nullptr;

}  // namespace

OutOfMemoryHandler set_out_of_memory_handler(OutOfMemoryHandler handler) {
  return out_of_memory_handler.exchange(handler);
}

void runtime::call_out_of_memory_handler(Device device) {
  if (const OutOfMemoryHandler handler = out_of_memory_handler) handler(device);
}

}  // namespace detfuse
