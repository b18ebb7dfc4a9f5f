#pragma once

#include <llvm/ADT/STLExtras.h>

#include "scheduler/fusion/group.h"
#include "scheduler/fusion/placement.h"

namespace detfuse::scheduler {

/// Makes the groups that compute `roots`, each after those that it reads. Every stage that
/// placement stores is in one group, with the other Maps that it reads inlined. Maps of one shape
/// that read the same memory, and do not need each other, share a group.
///
///     before:  t[i] = x[i] * 2;  y[i] = t[i] + 1;  z[i] = t[i] - 1
///     after:   one group:  y[i] = x[i] * 2 + 1,  z[i] = x[i] * 2 - 1
std::vector<Group> fuse(ir::Context& context, llvm::ArrayRef<Root> roots);

/// `exprs` with the body of each Map that `inlines` accepts in place of its Loads, at any depth.
ir::Exprs inline_maps(llvm::ArrayRef<ir::Expr> exprs,
                      llvm::function_ref<bool(const ir::Tensor*)> inlines);

}  // namespace detfuse::scheduler
