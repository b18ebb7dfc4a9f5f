#include "codegen/analysis/memory_uses.h"

namespace detfuse::codegen {

bool is_external(const ir::Tensor* tensor) {
  return tensor->parameter >= 0 || llvm::any_of(tensor->items, is_external);
}

MemoryUses::MemoryUses(const scheduler::Kernel& kernel, llvm::ArrayRef<ir::Expr> nodes) {
  for (const ir::Tensor* result : results_of(kernel)) results_.insert(result);
  for (const ir::Expr e : nodes) {
    if (e->tensor && (is_result(e->tensor) || llvm::is_contained(kernel.locals, e->tensor)))
      mutable_.insert(e->tensor);
    const auto pins = [this](ir::Expr operand) { return is_pinned(operand); };
    if (is_mutable(e->tensor) || llvm::any_of(e->operands, pins)) pinned_.insert(e);
  }
}

}  // namespace detfuse::codegen
