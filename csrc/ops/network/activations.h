#pragma once

#include <string_view>

#include "csrc/core/value.h"

/// The activations of torch.nn.functional, for floats, under the rules of
/// csrc/ops/tensor/elementwise.h.
namespace detfuse {

Value silu(const Value& x);
/// `approximate` is "none" or "tanh".
Value gelu(const Value& x, std::string_view approximate = "none");
/// `x` itself where beta * x is above `threshold`.
Value softplus(const Value& x, const Value& beta = 1.0, const Value& threshold = 20.0);
Value leaky_relu(const Value& x, const Value& negative_slope = 0.01);
Value elu(const Value& x, const Value& alpha = 1.0);
Value hardtanh(const Value& x, const Value& min_val = -1.0, const Value& max_val = 1.0);
Value relu6(const Value& x);
Value hardsigmoid(const Value& x);
Value hardswish(const Value& x);
Value mish(const Value& x);
Value logsigmoid(const Value& x);

}  // namespace detfuse
