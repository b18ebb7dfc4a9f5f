#pragma once

#include <dlpack/dlpack.h>

#include "python/bindings/buffer.h"
#include "python/bindings/support/bindings.h"

/// Both directions of DLPack. nanobind's ndarray is of no use here: it ignores streams and
/// versions, and may convert into a temporary.
namespace detfuse::python {

/// Takes over `tensor`, even if it throws. `stream` is where the data becomes ready.
Buffer adopt(DLManagedTensorVersioned* tensor, Stream stream);

/// The same for the result of `__dlpack__`, versioned or not. The capsule is marked as used.
Buffer adopt_capsule(nb::handle capsule, Stream stream);

/// A tensor that keeps the memory alive until its deleter is called, from any thread.
DLManagedTensorVersioned* share(Buffer buffer, bool is_copy = false);

/// The same as a result for `__dlpack__`.
nb::object share_capsule(Buffer buffer, bool versioned, bool is_copy = false);

}  // namespace detfuse::python
