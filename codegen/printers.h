#pragma once

#include "codegen/loop_ir.h"
#include "scheduler/target.h"

namespace detfuse::codegen {

/// CUDA takes 4 KiB of parameters. A kernel with more than this many takes only the address of a
/// table of them, 8 bytes each.
inline constexpr size_t kMaxCudaParameters = 480;

/// The loop IR itself, for people.
std::string print_loops(const Function& function);

/// Self-contained CUDA C++. Each lane is a variable of its own.
std::string print_cuda(const Function& function);

/// LLVM IR with explicit vector types, which defines
/// `void name(ptr arguments, i64 first_block, i64 end_block)`.
std::string print_llvm(const Function& function, const Target& target);

}  // namespace detfuse::codegen
