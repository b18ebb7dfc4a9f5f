#pragma once

#include "ir/core/program.h"

namespace detfuse::ir {

/// A copy of `program` (ir/passes/copy.h), with its bindings applied and so none left.
///
/// Requirements keep their worth as facts. They no longer test the symbols that were bound.
Program specialise(const Program& program,
                   llvm::ArrayRef<std::pair<SymbolRef, int64_t>> constants = {});

}  // namespace detfuse::ir
