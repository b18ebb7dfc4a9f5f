#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Self-contained CUDA C++. Each lane is a variable of its own.
std::string print_cuda(const Function& function);

}  // namespace detfuse::codegen
