#pragma once

#include "ir/core/tensor.h"

/// Turns a Scatter into a Map, if only a few items can reach each element. The element then tests
/// those, and fusion may inline it like any other Map. This serves one-hot codes, and the gradient
/// of a gather that takes a few elements of each row.
///
///     before:  for r, j < 2:  out[r, at[r, j]] += x[r, j]
///     after:   out[r, c] = (at[r, 0] == c ? x[r, 0] : 0) + (at[r, 1] == c ? x[r, 1] : 0)
namespace detfuse::scheduler {

/// The Map to use in place of `stage`. Null unless that is a Scatter without loops, in which no
/// call has more than `most` items for an element to test.
const ir::Tensor* as_gather(const ir::Tensor& stage, int64_t most);

}  // namespace detfuse::scheduler
