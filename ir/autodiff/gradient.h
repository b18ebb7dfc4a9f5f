#pragma once

#include "ir/core/program.h"

/// Reverse-mode differentiation, which adds the backward pass to a program as more stages:
///
///     forward:  y[i] = x[i] * x[i]
///     backward: dx[i] = dy[i] * x[i] + dy[i] * x[i]
///
/// It visits the stages from last to first. In each, derivative.h applies the chain rule down to
/// the Loads, and transpose.h turns each Load into a stage of the loaded tensor's gradient. Nothing
/// is saved from the forward pass: the new stages load what they need of it, and the scheduler
/// places that like any other producer.
///
/// A stage with a surrogate (Program::surrogates) hands its gradient to that, and not to what it
/// reads itself. That is how an op states its own rule, in the same primitives.
namespace detfuse::ir {

/// A tensor, and a float tensor of its shape that holds its gradient.
struct Seed {
  const Tensor* tensor = nullptr;
  const Tensor* gradient = nullptr;
};

/// Adds unchecked stages that carry `seeds` back to `targets`. Gives a new Map for each target, in
/// its type, or null if no gradient reaches it. Throws GradientError for a Fold on the way.
std::vector<const Tensor*> differentiate(Program& program, llvm::ArrayRef<Seed> seeds,
                                         llvm::ArrayRef<const Tensor*> targets);

/// For each of `tensors`, whether a gradient can pass from it to one of `targets`.
std::vector<bool> linked(const Program& program, llvm::ArrayRef<const Tensor*> tensors,
                         llvm::ArrayRef<const Tensor*> targets);

}  // namespace detfuse::ir
