#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

#include <cstdint>

/// Runs code that only computes, in such a way that an interrupt check
/// (runtime/support/interrupt.h) can run in the middle of it, and end it by throwing.
///
/// The code may be left at any instruction. So it must not allocate, lock, throw or own anything
/// with a destructor. It may call these functions in turn.
namespace detfuse::runtime::cpu {

/// On the calling thread.
void compute(llvm::function_ref<void()> work);

/// Calls `body(first, end)` on ranges that together cover [0, count), on OpenMP's or borrowed
/// threads. Ranges are dealt as threads fall idle, since items differ in cost.
void compute_in_parallel(int64_t count, llvm::function_ref<void(int64_t, int64_t)> body);

}  // namespace detfuse::runtime::cpu
