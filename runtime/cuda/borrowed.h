#pragma once

#include "runtime/device/array.h"

namespace detfuse {

/// The same array, for memory that may be reused as soon as its owner is dropped, whatever work is
/// queued. A CUDA call then holds the owner until its kernels have run, and a later call or wait
/// drops it, on any thread.
Array borrowed(const Array& array);

namespace runtime {

/// An owner of memory that is freed in the order of its array's stream, by `release(handle)`. Only
/// a call on another stream holds it.
std::shared_ptr<void> stream_ordered_owner(void* handle, void (*release)(void*));

namespace cuda {

/// Whether a call on `stream` must hold the array's owner, which is one of those two kinds.
bool needs_holding(const Array& array, Stream stream);

}  // namespace cuda
}  // namespace runtime
}  // namespace detfuse
