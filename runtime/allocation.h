#pragma once

#include "runtime/device/array.h"
#include "runtime/memory/allocator.h"

/// Allocates memory and arrays on any device. The memory comes from the caller's `allocator`, or if
/// that is null, from the device's own cache. `Array::empty` and `Array::to` are defined here too.
namespace detfuse::runtime {

/// Null for 0 bytes. `result` is set if the memory is for one.
std::shared_ptr<void> allocate(size_t bytes, Device device, Stream stream, Allocator* allocator,
                               const Allocator::Contents* result = nullptr);

/// `Array::empty` with a choice of allocator. The last two are as in `Allocator::Contents`.
Array empty_array(DType dtype, std::vector<int64_t> shape, Device device, Stream stream,
                  Allocator* allocator, size_t result = 0, bool is_exact = true);

/// `Array::to` with a choice of allocator.
Array array_on(const Array& array, Device device, Stream stream, Allocator* allocator);

}  // namespace detfuse::runtime
