#pragma once

#include <llvm/ADT/DenseSet.h>

#include "scheduler/kernel/kernel.h"

namespace detfuse::codegen {

/// Whether the tensor is the caller's, and so may start at any address.
bool is_external(const ir::Tensor* tensor);

/// Which memory a kernel writes, and so which of its expressions are not free to move.
class MemoryUses {
 public:
  /// `nodes` are all those of the kernel's expressions, with operands before their users.
  MemoryUses(const scheduler::Kernel& kernel, llvm::ArrayRef<ir::Expr> nodes);

  /// Whether the kernel writes the tensor, and it is not one of its locals.
  bool is_result(const ir::Tensor* tensor) const { return results_.contains(tensor); }
  /// Whether the kernel both reads and writes it.
  bool is_mutable(const ir::Tensor* tensor) const { return mutable_.contains(tensor); }
  /// Whether `e` reads a mutable tensor, and so must be evaluated by the statement that it is in.
  bool is_pinned(ir::Expr e) const { return pinned_.contains(e); }

 private:
  llvm::DenseSet<const ir::Tensor*> results_;
  llvm::DenseSet<const ir::Tensor*> mutable_;
  llvm::DenseSet<ir::Expr> pinned_;
};

}  // namespace detfuse::codegen
