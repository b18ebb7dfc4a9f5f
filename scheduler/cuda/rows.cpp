#include "scheduler/cuda/rows.h"

#include <bit>

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/cpu/write_out.h"
#include "scheduler/passes/simplify_reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// The same on every CPU, so that sums round alike on all of them.
constexpr int kCpuLanes = 16;
constexpr int kRowRegisters = 4;
constexpr int kThreadLanes = 4;
/// A thread takes at least this many terms before the range is shared among more.
constexpr int64_t kTermsPerThread = 16;
constexpr double kLeastTrips = 8;
/// The price of keeping an element in a CPU's first cache.
constexpr double kKeptCost = 12;

bool runs_along_memory(Expr loop, Expr x, const Layouts& layouts) {
  int along = 0;
  for (const Expr e : nodes_of(loop)) {
    if (!e.is(Op::Load) || !e.uses(loop[0]) || !e.uses(x)) continue;
    const auto near = [&](Expr var) {
      const int64_t step = std::abs(layouts.step(e, var).value_or(0));
      return step > 0 && step <= 8 ? step : INT64_MAX;
    };
    along += near(loop[0]) < near(x) ? 1 : -1;
  }
  return along > 0;
}

/// A uniform bound on the length of the longest of `loops`, as far as there is one.
Expr longest(Context& context, llvm::ArrayRef<Expr> loops) {
  Expr most = context.integer(0);
  for (const Expr loop : loops) most = max(most, trip_limit(loop[0]).value_or(most));
  return most;
}

/// A team of threads for each value of `rows`. `work` gets a thread's rank in its team, and the
/// team's size.
Kernel team_kernel(const Group& group, llvm::ArrayRef<Expr> rows, int threads,
                   llvm::function_ref<Statement(Expr, Expr)> work) {
  Context& context = group.context();
  const Exprs loops = outer_reductions(group.values, group.axes);
  const Expr terms = longest(context, loops);
  const bool one_each = llvm::any_of(loops, has_long_terms) && llvm::none_of(loops, sums_floats);
  Expr log2_team = context.integer(0);
  for (int log2 = 1; log2 <= std::countr_zero<unsigned>(threads); ++log2) {
    // Up to a warp, a team grows as soon as that lets it read a row in fewer requests.
    const int64_t each = one_each ? 1 : log2 <= 5 ? kThreadLanes : kTermsPerThread;
    const int64_t enough = each << (log2 - 1);
    log2_team = select(gt(terms, enough), context.integer(log2), log2_team);
  }
  const Expr teams = max(1, context.integer(threads) >> log2_team);
  const Expr count = count_of(context, rows);
  Kernel kernel = new_kernel(group, ceil_div(count, teams), threads);
  kernel.spread = {one_each ? 1 : kThreadLanes, log2_team};

  // Threads past the last result repeat it, so that all take part in every exchange.
  const Expr team = kernel.thread >> log2_team;
  const Expr position = kernel.block * teams + team;
  kernel.body = bind_axes(rows, max(0, min(position, count - 1)));
  const Expr size = max(1, min(threads, 1 << log2_team));
  kernel.body.emplace_back(
      Branch{lt(position, count), {work(kernel.thread & (size - 1), size)}, {}});
  return kernel;
}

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
void keep_repeated_part(Kernel& kernel, Nest& nest, Expr x, Setting& setting) {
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

bool reduces_rows(const Group& group, const Layouts& layouts) {
  const Expr x = stream_axis(group.axes);
  const Exprs loops = outer_reductions(group.values, group.axes);
  const Layouts row_major;
  const Layouts& assumed = llvm::any_of(loops, sums_floats) ? row_major : layouts;
  return llvm::any_of(loops, [&](Expr loop) {
    return nominal_trips(loop[0]) >= kLeastTrips &&
           (!x || !loop.uses(x) || runs_along_memory(loop, x, assumed));
  });
}

Kernel rows_kernel(const Group& group, const Setting& setting, int threads) {
  const Nest nest = stream_nest(group, setting);
  if (setting.target.is_cuda()) {
    Kernel kernel = team_kernel(group, nest.axes, threads, [&](Expr rank, Expr) {
      return Branch{eq(rank, 0), nest.statements(), {}};
    });
    kernel.description = "rows: up to a block of threads for each result";
    kernel.rows = group;
    return kernel;
  }

  Kernel kernel = new_kernel(group, nest.axes, 1);
  llvm::append_range(kernel.body, nest.statements());
  kernel.spread.lanes = kCpuLanes;
  kernel.description = "rows: " + std::to_string(kCpuLanes) + " lanes for each result";
  return kernel;
}

Kernel whole_rows_kernel(const Group& group, Setting& setting) {
  Nest nest(group, setting.flatten(group.values), setting.layouts);
  const Expr x = nest.axes.back();
  const auto rows = llvm::ArrayRef<Expr>(nest.axes).drop_back();
  Kernel kernel;
  if (setting.target.is_cuda()) {
    kernel = team_kernel(group, rows, kRowThreads, [&](Expr rank, Expr size) {
      return Loop{x, rank * kThreadLanes, x[1], size * kThreadLanes, kThreadLanes,
                  0, nest.statements()};
    });
  } else {
    kernel = new_kernel(group, rows, 1);
    kernel.spread.lanes = kCpuLanes;
    keep_repeated_part(kernel, nest, x, setting);
    for (Store& store : nest.stores)
      store.nontemporal = outgrows_cache(store.tensor, setting.context);
    kernel.body.emplace_back(
        wide_loop(x, x[0], x[1], setting.cpu_lanes(), kRowRegisters, nest.statements()));
  }
  // The reductions run once for a row, and not for each element of it.
  kernel.work = total_cost(group.values, rows);
  kernel.description = "rows: each is reduced and then written while it is in the cache";
  return kernel;
}

}  // namespace detfuse::scheduler
