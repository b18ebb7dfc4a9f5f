#pragma once

#include <cstdint>

#include "python/bindings/buffer.h"
#include "python/bindings/support/bindings.h"

/// Arrays of other libraries, in and out. The usual cases are handled here, since they are on the
/// path of every call; the rest go to `detfuse._arrays.interop`.
namespace detfuse::python {

/// What an argument is. `detfuse._arrays.interop` decides it, once for each type.
enum class Kind : uint8_t {
  Static,
  Int,
  Float,
  List,
  Sequence,  ///< A tuple, named or not.
  Slice,
  Dict,
  Object,  ///< Anything else, such as a module or a dataclass. A guard looks into it.
  // Arrays. Results take after the last of these kinds that is among the arguments.
  NumPy,
  Foreign,
  Own,
  CuPy,
  Jax,
  Paddle,
  Torch,
};

constexpr bool is_array(Kind kind) { return kind >= Kind::NumPy; }

/// Must be called, with `detfuse._arrays.interop`, before the functions below.
void set_interop(nb::handle module);

/// Throws for an object that cannot be an argument, such as a masked array.
Kind kind_of(nb::handle object);

/// Whether it is a lambda or a nested function, which a caller may well make anew for each call.
bool is_local_function(nb::handle object);

/// The dict of what an instance of a subclass of list or dict holds besides its items.
nb::object attributes_of(nb::handle container);

/// A view of an array of that kind. CUDA memory of PyTorch's or CuPy's is on that library's current
/// stream. All but PyTorch's and our own is `borrowed` (runtime/cuda/borrowed.h).
/// Throws `detfuse._arrays.interop.Recorded` for a tensor that PyTorch is tracing. For the tensors
/// of a call, tensors.h has a faster way.
Buffer import_array(nb::handle object, Kind kind);

/// `array` as an array of that kind. CUDA memory cannot be NumPy's, and comes back as our own.
nb::object export_array(Array array, Kind kind);

}  // namespace detfuse::python
