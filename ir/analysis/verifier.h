#pragma once

#include "ir/core/program.h"

/// Finds malformed IR where it is made, and not as a wrong result later. For example:
///
///     out[i] = x[i] + 1   passes
///     out[i] = x[j] + 1   fails, since nothing binds j
namespace detfuse::ir {

/// Throws InternalError unless every node has a legal form, every Var is bound, and tensors only
/// read earlier ones.
void verify(const Program& program);

/// Whether one node has operands that suit its kind and type, for the verifiers of later forms.
bool is_legal(Expr node);

}  // namespace detfuse::ir
