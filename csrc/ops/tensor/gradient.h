#pragma once

#include "csrc/core/graph.h"

/// Gradients within a graph. `Pipeline::backward` gives them as a pipeline of their own.
namespace detfuse {

/// For each of `inputs`, the gradient of the sum of all `outputs[i] * grad_outputs[i]`, in that
/// input's type and shape. An input is any float tensor of the graph, and gets zeros if no gradient
/// reaches it. Each of `grad_outputs` broadcasts to its output; with none at all, they are ones.
///
/// Throws GradientError if the way leads through something that has no gradient, such as `fold`.
std::vector<Value> grad(const std::vector<Value>& outputs, const std::vector<Value>& inputs,
                        const std::vector<Value>& grad_outputs = {});

/// `x`, through which no gradient passes.
Value detach(const Value& x);

/// The elements of `value`, with the gradient of `surrogate`, which has the same shape. Only a
/// backward pass computes anything of `surrogate`.
Value with_gradient(const Value& value, const Value& surrogate);

}  // namespace detfuse
