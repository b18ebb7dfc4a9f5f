#include "codegen/translate/lane_tests.h"

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::codegen {

using namespace ir;

namespace {

/// Seams pay for their own tests where they spare this many lanes of loads their masks.
constexpr size_t kLeastMaskedLanes = 8;

/// Whether `test` compares something that rises or falls with `var` with what is known before the
/// loop over that.
bool is_bound_on(const Translation& t, Expr test, Expr var) {
  if ((!test.is(Op::Lt) && !test.is(Op::Le)) || test[0]->type != DType::Int64 || !test.uses(var) ||
      test->has_loop || t.uses.is_pinned(test) || test[0].uses(var) == test[1].uses(var)) {
    return false;
  }
  const Expr moving = test[test[0].uses(var) ? 0 : 1];
  return moving->bounded() && scheduler::step_of(moving, var) &&
         llvm::all_of(test->vars, [&](Expr other) {
           return other == var || (t.scope.is_bound(other) && t.scope.lookup(other).lanes == 1);
         });
}

}  // namespace

Exprs guards_of(const Translation& t, const scheduler::Loop& loop) {
  const auto is_bound = [&](Expr var) { return t.scope.is_bound(var); };
  llvm::SetVector<Expr> guards;
  for (const Expr e : nodes_of(expressions_of(loop.body))) {
    if (!e.is(Op::Read)) continue;
    for (const Expr test : conjuncts(Access(e).mask)) {
      if (test.is(Op::Lt) && test[0] == loop.var && !t.uses.is_pinned(test) &&
          llvm::all_of(test[1]->vars, is_bound))
        guards.insert(test);
    }
  }
  return {guards.begin(), guards.end()};
}

Exprs seams_of(const Translation& t, const scheduler::Loop& loop) {
  const auto is_seam = [&](Expr e) { return is_bound_on(t, e, loop.var); };
  const std::vector<Expr> nodes = nodes_of(expressions_of(loop.body));
  llvm::DenseMap<const Tensor*, Exprs> seams;
  size_t masked_lanes = 0;
  for (const Expr e : nodes) {
    if (!e.is(Op::Read) || scheduler::step_of(scheduler::offset_of(e), loop.var) != 1) continue;
    Exprs own;
    llvm::copy_if(nodes_of(Access(e).mask), std::back_inserter(own), is_seam);
    if (own.empty()) continue;
    if (seams.try_emplace(e->tensor, own).first->second != own) return {};
    masked_lanes += loop.lanes;
  }
  Exprs all;
  if (masked_lanes >= kLeastMaskedLanes) llvm::copy_if(nodes, std::back_inserter(all), is_seam);
  return all;
}

}  // namespace detfuse::codegen
