#include "scheduler/analysis/audit.h"

#include <atomic>
#include <map>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

std::atomic<bool> auditing = false;

}  // namespace

void audit_proofs(bool enabled) { auditing = enabled; }
bool audits_proofs() { return auditing; }

Exprs with_tripwires(llvm::ArrayRef<Expr> guarded) {
  Context& context = *guarded[0]->context;
  std::map<DType, const Tensor*> tripwires;
  Rewriter wire(context, [&](Expr original, Rewriter& self) {
    if (!original.is(Op::Load)) return Expr();
    const Expr e = self.rebuild(original);
    if (!e.is(Op::Load)) return e;
    const Access access(e);
    Expr inside = context.boolean(true);
    for (size_t axis = 0; axis < access.indices.size(); ++axis) {
      inside = inside & in_range(access.indices[axis], extent(e->tensor, axis, e[0]));
    }
    // The test may not use a loop's index, and then leaves that loop even if it is empty.
    Expr bad = access.mask & ~inside;
    for (const Expr var : e->vars) bad = bad & lt(var[0], var[1]);
    const Tensor*& tripwire = tripwires[e->type];
    if (tripwire == nullptr) tripwire = context.buffer("tripwire", e->type, context.integer(0));
    return select(bad, load(context, tripwire, context.integer(0), bad), e);
  });
  return wire(guarded);
}

bool is_tripwire(const Tensor& tensor) {
  return tensor.kind == Tensor::Kind::Buffer && tensor.rank() == 1 && tensor.shape[0].equals(0);
}

}  // namespace detfuse::scheduler
