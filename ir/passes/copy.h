#pragma once

#include "ir/core/program.h"

/// Passes that copy a program into a new context, and may leave parts out. `prune` is dead code
/// elimination for the stages that cannot fail a call, such as those of a backward pass:
///
///     before: a[i] = 2 * g[i];  b[i] = 3 * g[i];  output a
///     after:  a[i] = 2 * g[i];  output a
namespace detfuse::ir {

/// `program` in a context of its own, with each of `symbols` replaced by its value. Tensors keep
/// their ids. Equal programs give equal copies, whatever else their contexts have held.
Program copy(const Program& program, llvm::ArrayRef<std::pair<Expr, Expr>> symbols = {});

/// The same, without the unchecked stages and their counts that nothing else needs. No call can
/// tell the two apart. The tensors that stay are numbered anew.
Program prune(const Program& program);

/// The same, and without the surrogates of stages and of elements, which only gradients need.
Program without_surrogates(const Program& program);

}  // namespace detfuse::ir
