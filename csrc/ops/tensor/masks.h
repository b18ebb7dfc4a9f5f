#pragma once

#include "csrc/core/value.h"

/// Selections whose size depends on data. Other ops take such a size like any other. Selections by
/// one mask have the same size, and share the work of finding it.
namespace detfuse {

/// The int64 indices of the elements that are not zero, as [count, rank], in row-major order.
Value nonzero(const Value& x);
/// The elements of `x` where the bool `mask` holds, as a vector. The two broadcast.
Value masked_select(const Value& x, const Value& mask);

}  // namespace detfuse
