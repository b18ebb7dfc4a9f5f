#include <bit>

#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/reductions.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

constexpr int kThreadLanes = 4;
/// A thread takes at least this many terms before the range is shared among more.
constexpr int64_t kTermsPerThread = 16;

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

}  // namespace

Kernel rows_kernel(const Group& group, Setting& setting) {
  return rows_kernel_for(kRowThreads, group, setting);
}

Kernel rows_kernel_for(int threads, const Group& group, const Setting& setting) {
  const LoopNest nest = flat_nest(group, setting);
  Kernel kernel = team_kernel(group, nest.axes, threads, [&](Expr rank, Expr) {
    return Branch{eq(rank, 0), nest.statements(), {}};
  });
  kernel.description = "rows: up to a block of threads for each result";
  kernel.rows = group;
  return kernel;
}

Kernel fused_rows_kernel(const Group& group, Setting& setting) {
  LoopNest nest(group, setting.flatten(group.values), setting.layouts);
  const Expr x = nest.axes.back();
  const auto rows = llvm::ArrayRef<Expr>(nest.axes).drop_back();
  return team_kernel(group, rows, kRowThreads, [&](Expr rank, Expr size) {
    return Loop{x, rank * kThreadLanes, x[1], size * kThreadLanes, kThreadLanes,
                0, nest.statements()};
  });
}

}  // namespace detfuse::scheduler::cuda
