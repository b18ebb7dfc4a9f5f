#pragma once

#include "ir/core/tensor.h"

/// A test of range analysis. While it is on, kernels that are scheduled test every index of every
/// Load, the proved ones too. One that is out of range reads the null address, which ends a CPU
/// process and faults a GPU.
namespace detfuse::scheduler {

void audit_proofs(bool enabled);
bool audits_proofs();

/// `guarded`, with a Load of a tripwire wherever one of its Loads is made out of range.
ir::Exprs with_tripwires(llvm::ArrayRef<ir::Expr> guarded);

/// Whether kernels must get null as this tensor's address.
bool is_tripwire(const ir::Tensor& tensor);

}  // namespace detfuse::scheduler
