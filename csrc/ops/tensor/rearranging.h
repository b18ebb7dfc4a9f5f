#pragma once

#include "csrc/core/value.h"

/// PyTorch's functions that are short compositions of views, gathers and scatters.
namespace detfuse {

/// With no `dims`, one shift of the flattened tensor.
Value roll(const Value& x, const std::vector<Value>& shifts, const Dims& dims = {});
/// [..., N, M], with zeros above, or below, a diagonal.
Value tril(const Value& x, const Value& diagonal = 0);
Value triu(const Value& x, const Value& diagonal = 0);
/// The differences of neighbours, taken `n` times. Bools give whether they differ.
Value diff(const Value& x, int64_t n = 1, int64_t dim = -1,
           const std::optional<Value>& prepend = {}, const std::optional<Value>& append = {});
/// `repeats` is one number. With no `dim`, the tensor is flattened first.
Value repeat_interleave(const Value& x, const Value& repeats, std::optional<int64_t> dim = {});
/// [..., C * r * r, H, W] gives [..., C, H * r, W * r].
Value pixel_shuffle(const Value& x, int64_t upscale_factor);

// In these three, an index out of range fails the call with BoundsError.

/// The rows of `weight` [V, D] at `indices` [...], as [..., D]. Row `padding_idx` gets no gradient.
Value embedding(const Value& indices, const Value& weight,
                const std::optional<Value>& padding_idx = {});
/// `x`, with `value` in the slices at `index` [K]. Negative indices count from the end.
Value index_fill(const Value& x, int64_t dim, const Value& index, const Value& value);
/// `x`, with the slices of `source` at `index` [K]. Of several for one place, the last wins.
Value index_copy(const Value& x, int64_t dim, const Value& index, const Value& source);

/// The grid for `grid_sample`: `theta` [N, 2, 3] and `size` (N, C, H, W) give [N, H, W, 2], and so
/// in three dimensions.
Value affine_grid(const Value& theta, const Shape& size, bool align_corners = false);

}  // namespace detfuse
