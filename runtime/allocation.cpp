#include "runtime/allocation.h"

#include <string>
#include <utility>

#include "ir/support/error.h"
#include "runtime/backends.h"
#include "runtime/deferred.h"
#include "runtime/device/array_size.h"
#include "runtime/support/format.h"

namespace detfuse {
namespace {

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

Array Array::empty(DType dtype, std::vector<int64_t> shape, Device device, Stream stream) {
  return runtime::empty_array(dtype, std::move(shape), device, stream, nullptr);
}

Array Array::to(Device device, Stream stream) const {
  return runtime::array_on(*this, device, stream, nullptr);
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

Array empty_array(DType dtype, std::vector<int64_t> shape, Device device, Stream stream,
                  Allocator* allocator, size_t result, bool is_exact) {
  if (!has_representable_size(dtype, shape)) {
    throw OutOfMemoryError("out of memory on " + device.name() + ": the size of a " +
                           std::string(name_of(dtype)) + " array of shape " + format_list(shape) +
                           " overflows");
  }
  size_t bytes = size_of(dtype);
  for (const int64_t size : shape) bytes *= size;
  const Allocator::Contents contents{dtype, shape, result, is_exact};
  std::shared_ptr<void> memory = allocate(bytes, device, stream, allocator, &contents);
  void* const data = memory.get();
  return {data, dtype, std::move(shape), {}, device, std::move(memory), stream};
}

Array array_on(const Array& array, Device device, Stream stream, Allocator* allocator) {
  if (device == array.device()) return array;
  // Copies `source` into new memory on `device` with `transfer(to, from, bytes)`.
  const auto copy_of = [&](const Array& source, Stream ready_on, auto transfer) {
    const auto [begin, end] = byte_offsets_of(source);
    const size_t bytes = static_cast<size_t>(end) - begin;
    std::shared_ptr<void> memory = allocate(bytes, device, ready_on, allocator);
    transfer(memory.get(), static_cast<const char*>(source.data()) + begin, bytes);
    void* const data = static_cast<char*>(memory.get()) - begin;
    return Array(data, source.dtype(), source.shape(), source.strides(), device, std::move(memory),
                 ready_on);
  };
  if (device.is_cuda()) {
    // An array on another GPU goes by way of the host.
    return copy_of(array.to(Device::cpu()), stream, [&](void* to, const void* from, size_t bytes) {
      backend_for(device).upload(to, from, bytes, stream);
    });
  }
  return copy_of(array, Stream(), [&](void* to, const void* from, size_t bytes) {
    backend_for(array.device()).download(to, from, bytes, array.stream());
    raise_deferred();
  });
}

}  // namespace runtime
}  // namespace detfuse
