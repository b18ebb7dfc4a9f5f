#pragma once

#include <optional>

#include "python/bindings/cuda/current_stream.h"
#include "python/bindings/support/bindings.h"
#include "runtime/device/array.h"

/// PyTorch's tensors, in and out, with no Python frame in the usual cases.
namespace detfuse::python {

/// Looks at the tensors of one call. It asks for each of PyTorch's modes once.
class TensorReader {
 public:
  /// As `import_array`, but the array may have no owner: `tensor` must outlive it, and the call
  /// must run on its stream.
  Array view(nb::handle tensor);

  /// Whether autograd is to follow what is computed from it.
  bool needs_gradient(nb::handle tensor);

 private:
  /// Nothing if the tensor needs a closer look.
  std::optional<Array> plain_view(nb::handle tensor);

  /// Whether a tracer, a dispatch mode or forward-mode AD is on.
  std::optional<bool> is_watched_;
  std::optional<bool> has_gradients_;
  CurrentStream stream_;
};

nb::object export_tensor(Array array);

}  // namespace detfuse::python
