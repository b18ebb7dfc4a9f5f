#include "scheduler/passes/gather_scatters.h"

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"

namespace detfuse::scheduler {

using namespace ir;

const Tensor* as_gather(const Tensor& stage, int64_t most) {
  if (stage.kind != Tensor::Kind::Scatter) return nullptr;
  const ScatterParts item(stage);
  const auto has_loop = [](Expr e) { return e->has_loop; };
  if (!item.loops.empty() || llvm::any_of(stage.operands, has_loop)) return nullptr;

  // An axis of the items that is an index is fixed by the element. The others are free.
  Context& context = *item.value->context;
  const Exprs element = new_axes(stage.shape);
  Exprs free = stage.axes;
  Exprs vars;
  Exprs values;
  Expr exists = context.boolean(true);
  Expr reaches = item.mask;
  for (const auto [index, own] : llvm::zip(item.indices, element)) {
    if (const auto* axis = llvm::find(free, index); axis != free.end()) {
      free.erase(axis);
      vars.push_back(index);
      values.push_back(own);
      if (index[1] != own[1]) exists = exists & lt(own, index[1]);
    } else {
      reaches = reaches & eq(index, own);
    }
  }
  Exprs sizes;
  for (const Expr axis : free) sizes.push_back(max(axis[1], 0));
  const Expr count = product(context, sizes);
  if (count->range.max > most) return nullptr;

  llvm::append_range(vars, free);
  const Expr nothing = context.constant(identity(stage.combiner, stage.type), stage.type);
  const auto with_item = [&](Expr total, Expr number) {
    Exprs at = values;
    llvm::append_range(at, unravel(number, sizes));
    const Exprs own = substitute(Exprs{reaches, item.value}, vars, at);
    return select(exists & own[0], combine(stage.combiner, total, own[1]), total);
  };
  Expr total = nothing;
  if (count.is(Op::Const) && count->imm <= kMaxUnrolled) {
    for (int64_t i = 0; i < count->imm; ++i) total = with_item(total, context.integer(i));
  } else {
    const Expr number = context.axis(count);
    const Expr so_far = context.carry(number, stage.type);
    total = fold(number, so_far, nothing, with_item(so_far, number))[0];
  }
  return context.map(stage.name, element, total);
}

}  // namespace detfuse::scheduler
