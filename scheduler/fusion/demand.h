#pragma once

#include "scheduler/fusion/group.h"

/// A program may hold two ways to a result, and choose between them by a test of sizes. The way
/// that a call does not take costs it no launch, if all that reads it has the test in its mask.
///
///     before:  a = f(x);  b = g(x);  y[i] = (a[i] if n < 9) + (b[i] if n >= 9)
///     after:   if (n < 9) a = f(x);  if (n >= 9) b = g(x);  y as before
namespace detfuse::scheduler {

/// For each of `groups`, a uniform condition that holds in every call which reads what it stores.
/// Groups come after those that they read, and `kept` tensors count as read by all calls.
ir::Exprs calls_reading(llvm::ArrayRef<Group> groups, llvm::ArrayRef<const ir::Tensor*> kept);

}  // namespace detfuse::scheduler
