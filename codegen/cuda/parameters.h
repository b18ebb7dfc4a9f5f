#pragma once

#include "codegen/loop_ir/function.h"
#include "scheduler/target/target.h"

namespace detfuse::codegen {

/// CUDA takes 4 KiB of parameters. A kernel with more than this many takes only the address of a
/// table of them, 8 bytes each.
inline constexpr size_t kMaxCudaParameters = 480;

/// What `Function::short_list_items` can be, given the room that the other parameters leave.
int64_t short_list_items(const Function& function, const Target& target);

/// Sets that, so that the tables of short lists need no upload. It must know the final parameters.
///
///     f(table)    =>    f(table or null, room for 16 rows of it)
Function reserve_short_lists(const Target& target, Function function);

}  // namespace detfuse::codegen
