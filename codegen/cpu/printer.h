#pragma once

#include "codegen/loop_ir/function.h"
#include "scheduler/target/target.h"

namespace detfuse::codegen {

/// LLVM IR with explicit vector types, which defines
/// `void name(ptr arguments, i64 first_block, i64 end_block)`.
std::string print_llvm(const Function& function, const Target& target);

}  // namespace detfuse::codegen
