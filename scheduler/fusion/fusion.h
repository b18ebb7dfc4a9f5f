#pragma once

#include <llvm/ADT/STLExtras.h>

#include "scheduler/fusion/group.h"
#include "scheduler/fusion/placement.h"

namespace detfuse::scheduler {

/// The groups that compute `roots`, each after those that it reads. Maps of one shape that read
/// the same memory, and do not need each other, share a group.
std::vector<Group> fuse(ir::Context& context, llvm::ArrayRef<Root> roots);

/// `exprs` with the body of each Map that `inlines` accepts in place of its Loads, at any depth.
ir::Exprs inline_maps(llvm::ArrayRef<ir::Expr> exprs,
                      llvm::function_ref<bool(const ir::Tensor*)> inlines);

}  // namespace detfuse::scheduler
