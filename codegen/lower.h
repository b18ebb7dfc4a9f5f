#pragma once

#include "codegen/translate/translate.h"

/// Lowering turns a scheduled kernel into loop IR that a printer takes. It is a translation, and
/// then the passes that lower.cpp lists for the target's back end.
namespace detfuse::codegen {

/// Is shown the function after each step of lowering, with the name of that step.
using StepObserver = llvm::function_ref<void(std::string_view step, const Function& function)>;

/// Lowers `kernel` and its guests into one function.
Lowered lower(const scheduler::Kernel& kernel, const Target& target, IndexWidth width,
              StepObserver observe = {});

}  // namespace detfuse::codegen
