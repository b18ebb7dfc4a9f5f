#pragma once

#include "runtime/compile/loaded_executable.h"

namespace detfuse::runtime {

/// Runs a step whose kernel has a scheduler::RadixSort. `arguments` are the values of its operands.
void run_sort_step(const LoadedExecutable& loaded, const Executable::Step& step,
                   llvm::ArrayRef<uint64_t> arguments);

}  // namespace detfuse::runtime
