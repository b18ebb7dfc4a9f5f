#pragma once

#include "runtime/device/array.h"
#include "runtime/memory.h"

/// Memory from a caller's allocator or, where that is null, from the device's own cache.
namespace detfuse::runtime {

/// Null for 0 bytes. `result` is set if the memory is for one.
std::shared_ptr<void> allocate(size_t bytes, Device device, Stream stream, Allocator* allocator,
                               const Allocator::Contents* result = nullptr);

/// As `Array::empty`, beside which it is defined.
Array empty_array(DType dtype, std::vector<int64_t> shape, Device device, Stream stream,
                  Allocator* allocator);

/// As `Array::to`, likewise.
Array array_on(const Array& array, Device device, Stream stream, Allocator* allocator);

/// Runs the function given to `set_out_of_memory_handler`, if any. No lock may be held.
void call_out_of_memory_handler(Device device);

}  // namespace detfuse::runtime
