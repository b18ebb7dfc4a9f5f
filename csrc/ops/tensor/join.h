#pragma once

#include "csrc/core/list.h"

namespace detfuse {

/// A list argument can be joined along axis 0 only.
Value cat(const List& tensors, int64_t dim = 0);
/// The items of a list argument must have one shape at each call.
Value stack(const List& tensors, int64_t dim = 0);

}  // namespace detfuse
