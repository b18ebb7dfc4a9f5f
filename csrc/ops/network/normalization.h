#pragma once

#include "csrc/core/value.h"

/// The normalisations of torch.nn.functional, for floats. Half types are computed in float32 and
/// rounded once, and beside them weights and statistics may be float32.
namespace detfuse {

/// x / max(its `p`-norm over `dims`, eps).
Value normalize(const Value& x, const Value& p = 2, const Dims& dims = {1},
                const Value& eps = 1e-12);
/// The two broadcast. Each norm is at least `eps`.
Value cosine_similarity(const Value& a, const Value& b, int64_t dim = 1, const Value& eps = 1e-8);

/// Over the last axes, which have `normalized_shape`, as `weight` and `bias` do.
Value layer_norm(const Value& x, const Shape& normalized_shape,
                 const std::optional<Value>& weight = {}, const std::optional<Value>& bias = {},
                 const Value& eps = 1e-5);
/// In these two, `x` is [N, C, ...] and the other tensors are [C].
Value group_norm(const Value& x, const Value& num_groups, const std::optional<Value>& weight = {},
                 const std::optional<Value>& bias = {}, const Value& eps = 1e-5);
/// It takes either both running statistics, or `training` and neither, since it changes no input.
Value batch_norm(const Value& x, const std::optional<Value>& running_mean,
                 const std::optional<Value>& running_var, const std::optional<Value>& weight = {},
                 const std::optional<Value>& bias = {}, bool training = false,
                 const Value& eps = 1e-5);

}  // namespace detfuse
