#pragma once

#include <string_view>

#include "csrc/core/value.h"

/// Reads at indices that come from data, which are int32 or int64. `out_of_range` says what a bad
/// one does: "raise" fails the call with BoundsError, "clamp" reads the nearest element, and
/// "fill" gives `fill`.
namespace detfuse {

/// Negative indices are out of range in these two.
Value gather(const Value& x, int64_t dim, const Value& index,
             std::string_view out_of_range = "raise", const Value& fill = 0);
Value index_select(const Value& x, int64_t dim, const Value& index,
                   std::string_view out_of_range = "raise", const Value& fill = 0);

/// `gather`, but the other axes broadcast and negative indices count from the end.
Value take_along_dim(const Value& x, const Value& index, int64_t dim,
                     std::string_view out_of_range = "raise", const Value& fill = 0);

/// Python's `x[indices]`, basic and advanced; negative indices count from the end. A plain integer
/// is tested on the host, whatever `out_of_range` is: at once with BoundsError if the examples
/// tell, and as a requirement at each call. If an index depends on a loop index of `compute`,
/// `reduce` or `fold`, there must be one integer for each axis, and the result is a scalar.
///
/// A bool or uint8 tensor is a mask. It covers as many axes as it has, and stands for the indices
/// that `nonzero` gives for it.
Value index(const Value& x, const std::vector<Index>& indices,
            std::string_view out_of_range = "raise", const Value& fill = 0);

}  // namespace detfuse
