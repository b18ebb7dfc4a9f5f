#pragma once

#include "csrc/table/registered.h"
#include "hosts/libtorch/stack.h"

/// The kernels of the ops in csrc/table/registered.h. Each takes the arguments from `stack`, and
/// leaves its results there. A failure is a std::runtime_error, which PyTorch passes on.
namespace detfuse::libtorch {

void run_fused(const Schema& schema, Word* stack);
void run_fused_backward(const Schema& schema, Word* stack);
void run_named(const table::NamedOp& op, const Schema& schema, Word* stack, size_t result_count);

}  // namespace detfuse::libtorch
