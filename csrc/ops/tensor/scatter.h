#pragma once

#include <string_view>

#include "csrc/core/value.h"

/// Writes at indices that come from data, which are int32 or int64. Each gives a new tensor like
/// `x`, and the same bits on every call. `out_of_range` says what a bad index does: "raise" fails
/// the call with BoundsError, "clamp" writes to the nearest element, and "drop" writes nothing.
///
/// The written values have the type of `x`, unless they are a scalar, which stands for all of them.
namespace detfuse {

/// out[index[i][j]][j] = src[i][j], for `dim` 0. Of values for one element, the last wins. Negative
/// indices are out of range, here and in the next two.
Value scatter(const Value& x, int64_t dim, const Value& index, const Value& src,
              std::string_view out_of_range = "raise");

/// `scatter`, but values for one element are combined, with that of `x` if `include_self`. `reduce`
/// is "sum", "mean", "amax" or "amin". NaN propagates, and a mean of integers rounds down.
Value scatter_reduce(const Value& x, int64_t dim, const Value& index, const Value& src,
                     std::string_view reduce, bool include_self = true,
                     std::string_view out_of_range = "raise");

/// out[index[i]] += alpha * source[i], along `dim`.
Value index_add(const Value& x, int64_t dim, const Value& index, const Value& source,
                const Value& alpha = 1, std::string_view out_of_range = "raise");

/// Python's `x[indices] = values`, for any subscript that `index` takes; `values` broadcast to what
/// that would give. Of values for one element the last wins, or with `accumulate` all are added.
Value index_put(const Value& x, const std::vector<Index>& indices, const Value& values,
                bool accumulate = false, std::string_view out_of_range = "raise");

}  // namespace detfuse
