#pragma once

#include "ir/core/program.h"

/// Substitutes what is known about sizes, so that later passes see constants and equal symbols. If
/// boxes are required to have 4 columns, and scores to have as many rows as boxes:
///
///     before: boxes [N, C], scores [M]
///     after:  boxes [N, 4], scores [N]
namespace detfuse::ir {

/// A copy of `program` (ir/passes/copy.h), with its bindings applied and so none left.
///
/// Requirements keep their worth as facts. They no longer test the symbols that were bound.
Program specialise(const Program& program,
                   llvm::ArrayRef<std::pair<SymbolRef, int64_t>> constants = {});

}  // namespace detfuse::ir
