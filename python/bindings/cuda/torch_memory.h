#pragma once

#include "python/bindings/support/bindings.h"
#include "runtime/device/array.h"
#include "runtime/memory.h"

/// PyTorch's allocator as detfuse's, so that a GPU's memory is in one cache and not in two.
namespace detfuse::python {

/// The allocator for calls on PyTorch's tensors of that device; null where detfuse's own serves
/// them, as on the CPU. A call that uses it must run on PyTorch's current stream, in the thread
/// whose stream that is.
Allocator* torch_allocator(Device device);

/// A row-major result as a tensor that owns its storage, if that is PyTorch's; else null. One made
/// through DLPack would ignore `record_stream`.
nb::object as_own_tensor(const Array& array);

}  // namespace detfuse::python
