#pragma once

#include "csrc/ops/tensor/reductions.h"

/// Sorts are stable: of equal elements, the lower index comes first, in either direction. NaN is
/// above all numbers. Indices are int64, and a sorted axis must be shorter than 2^31.
namespace detfuse {

ValuesAndIndices sort(const Value& x, int64_t dim = -1, bool descending = false);
Value argsort(const Value& x, int64_t dim = -1, bool descending = false);
/// The first `k` of a sort. `k` may be a scalar argument or a size, and may not exceed the axis.
ValuesAndIndices topk(const Value& x, const Value& k, int64_t dim = -1, bool largest = true);

/// For each of `values`, how many elements of the rising `sequence` are below it, or with `right`
/// are not above it. `sequence` is [N], or [..., N] for `values` [..., M]. With `sorter`, it is
/// read in the order of those indices.
Value searchsorted(const Value& sequence, const Value& values, bool out_int32 = false,
                   bool right = false, const std::optional<Value>& sorter = {});

struct Unique {
  /// In rising order. Their number depends on data. No NaN equals another, so each is kept.
  Value values;
  /// For each element or slice of the input, its index in `values`.
  Value inverse;
  /// How often each of `values` occurs.
  Value counts;
};
/// The distinct elements of `x`, or its distinct slices along `dim`, in lexicographic order. The
/// size of a slice is fixed when the graph is built. Results that are not used cost nothing.
Unique unique(const Value& x, std::optional<int64_t> dim = {});

}  // namespace detfuse
