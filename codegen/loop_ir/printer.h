#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// The loop IR as text, for people to read.
std::string print_loops(const Function& function);

}  // namespace detfuse::codegen
