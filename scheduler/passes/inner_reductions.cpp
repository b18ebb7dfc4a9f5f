#include "scheduler/passes/inner_reductions.h"

#include "ir/core/builder.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/layout.h"
#include "scheduler/analysis/reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

bool is_whole(Expr var) { return var[0].equals(0) && var[1]->uniform && !is_short(var); }

/// Whether each of the loop's Loads that moves at all takes a run of memory that no other result
/// shares.
bool reads_own_rows(Expr loop) {
  bool reads = false;
  for (const Expr e : nodes_of(loop)) {
    if (!e.is(Op::Load) || !e.uses(loop[0])) continue;
    if (Layouts().step(e, loop[0]) != 1) return false;
    reads |= llvm::all_of(
        loop->vars, [&](Expr var) { return e.uses(var) && !Access(e).indices.back().uses(var); });
  }
  return reads;
}

}  // namespace

void separate_inner_reductions(Relinker& relink) {
  relink.run([](const Tensor&, Tensor& map) -> const Tensor* {
    if (!map.body || !map.body->has_loop) return nullptr;
    Context& context = *map.body->context;
    Rewriter separate(context);
    for (const Expr outer : outer_reductions(map.body, map.axes)) {
      const Expr inner = outer[1];
      if (outer->operands.size() != 2 || !inner.is(Op::Result) || !inner[0].is(Op::Reduce) ||
          !is_whole(outer[0]) || !is_whole(inner[0][0]) || !inner.uses(outer[0]) ||
          inner->vars.size() > kMaxRank || !reads_own_rows(inner[0])) {
        continue;
      }
      Exprs at{outer[0]};
      llvm::append_range(at, used_by(inner, map.axes));
      const Exprs axes = new_axes(shape_of(at));
      separate.replace(inner,
                       load(context, context.map(map.name, axes, substitute(inner, at, axes)), at));
    }
    map.body = separate(map.body);
    return nullptr;
  });
}

}  // namespace detfuse::scheduler
