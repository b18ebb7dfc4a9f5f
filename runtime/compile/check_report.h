#pragma once

#include "runtime/compile/executable.h"

/// Turns the words that a failed bounds check leaves in a call's report into an error message.
namespace detfuse::runtime {

/// What a check tests, for a plan.
std::string describe(const ir::Check& check);

/// Throws BoundsError if a call's report tells of a failed check: for the first op in program
/// order, at its lowest position.
void raise_first_failure(const Executable& executable, Executable::Values values,
                         llvm::ArrayRef<int64_t> report);

}  // namespace detfuse::runtime
