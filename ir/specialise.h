#pragma once

#include "ir/program.h"

namespace detfuse::ir {

/// A copy of `program` in a context of its own, with its bindings applied and so none left. Equal
/// programs give equal copies, whatever else their contexts have held.
///
/// Requirements keep their worth as facts. They no longer test the symbols that were bound.
Program specialise(const Program& program,
                   llvm::ArrayRef<std::pair<SymbolRef, int64_t>> constants = {});

}  // namespace detfuse::ir
