#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/reductions.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/cpu/write_out.h"
#include "scheduler/fusion/row_fusion.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// The same on every CPU, so that sums round alike on all of them.
constexpr int kReductionLanes = 16;
constexpr int kRowRegisters = 4;
/// The price of keeping an element in a CPU's first cache.
constexpr double kKeptCost = 12;

/// The costliest part of `values` that a reduction of `loops` has already computed for each `x`,
/// and that reduction, which no other may need. Null if it would cost less to compute again.
std::pair<Expr, Expr> repeated_part(llvm::ArrayRef<Expr> values, llvm::ArrayRef<Expr> loops,
                                    Expr x) {
  std::pair<Expr, Expr> best;
  double most = kKeptCost;
  const std::vector<Expr> ours = nodes_of(values);
  for (const Expr loop : loops) {
    const auto needs = [loop](Expr other) {
      return other != loop && llvm::is_contained(nodes_of(other), loop);
    };
    if (terms_of(loop).size() > 1 || is_arg(terms_of(loop)[0].combiner) ||
        llvm::any_of(loops, needs))
      continue;
    const std::vector<Expr> nodes = nodes_of(substitute(loop[1], loop[0], x));
    const llvm::DenseSet<Expr> theirs(nodes.begin(), nodes.end());
    for (const Expr e : ours) {
      if (!is_float(e->type) || !e.uses(x) || !theirs.contains(e)) continue;
      const double cost =
          nominal_cost(e, e->vars, [x](Expr node) { return node.uses(x) ? weight_of(node) : 0; });
      if (cost > most) std::tie(most, best) = std::pair(cost, std::pair(e, loop));
    }
  }
  return best;
}

/// Has `kernel` keep that part of a row in local memory, and `nest` read it there.
void keep_repeated_part(Kernel& kernel, LoopNest& nest, Expr x, Setting& setting) {
  const auto [part, loop] =
      repeated_part(nest.values(), outer_reductions(nest.values(), nest.axes), x);
  if (!part) return;
  const Tensor* row = setting.add_local(kernel, part->type, kMaxFusedRow);
  kernel.body.emplace_back(
      wide_loop(x, x[0], x[1], setting.cpu_lanes(), kRowRegisters, {Store{row, x, {part}, {}}}));

  const Expr result = reduce(loop[0], terms_of(loop))[0];
  const Tensor* total = setting.add_local(kernel, result->type, 1);
  Rewriter from_row(setting.context);
  from_row.replace(substitute(part, x, loop[0]), read(row, loop[0]));
  kernel.body.emplace_back(Store{total, x[0], {from_row(result)}, {}});

  Rewriter kept(setting.context);
  kept.replace(part, read(row, x));
  kept.replace(result, read(total, x[0]));
  nest.set_values(kept(nest.values()));
}

}  // namespace

Kernel rows_kernel(const Group& group, Setting& setting) {
  const LoopNest nest = flat_nest(group, setting);
  Kernel kernel = new_kernel(group, nest.axes, 1);
  llvm::append_range(kernel.body, nest.statements());
  kernel.spread.lanes = kReductionLanes;
  kernel.description = "rows: " + std::to_string(kReductionLanes) + " lanes for each result";
  return kernel;
}

Kernel fused_rows_kernel(const Group& group, Setting& setting) {
  LoopNest nest(group, setting.flatten(group.values), setting.layouts);
  const Expr x = nest.axes.back();
  const auto rows = llvm::ArrayRef<Expr>(nest.axes).drop_back();
  Kernel kernel = new_kernel(group, rows, 1);
  kernel.spread.lanes = kReductionLanes;
  keep_repeated_part(kernel, nest, x, setting);
  for (Store& store : nest.stores) store.nontemporal = outgrows_cache(store.tensor, setting);
  kernel.body.emplace_back(
      wide_loop(x, x[0], x[1], setting.cpu_lanes(), kRowRegisters, nest.statements()));
  return kernel;
}

}  // namespace detfuse::scheduler::cpu
