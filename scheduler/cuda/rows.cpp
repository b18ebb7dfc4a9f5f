#include <bit>

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/reductions.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

constexpr int kThreadLanes = 4;
/// A thread takes up to this many turns before the range is shared among more.
constexpr int kTurns = 4;
constexpr int64_t kTermsPerThread = int64_t{kTurns} * kThreadLanes;
/// A team of this many reads whole sectors in each request.
constexpr int kLog2SmallTeam = 2;
constexpr int kLog2Warp = 5;
/// A row is held in registers only if an element takes at most this many nodes.
constexpr size_t kMaxHeldNodes = 48;

/// A uniform bound on the length of the longest of `loops`, as far as there is one.
Expr longest(Context& context, llvm::ArrayRef<Expr> loops) {
  Expr most = context.integer(0);
  for (const Expr loop : loops) most = max(most, trip_limit(loop[0]).value_or(most));
  return most;
}

/// A thread's place in its team.
struct Member {
  Expr rank;
  Expr team_size;
  /// Whether the team has a result of its own.
  Expr is_needed;
};

/// A team of threads for each value of `rows`. Where a row may be held in registers, as any that
/// sums floats may, a team is kept small, so that each exchange serves more terms.
Kernel team_kernel(const Group& group, llvm::ArrayRef<Expr> rows, int threads, bool holds,
                   llvm::function_ref<Statement(const Member&)> work) {
  Context& context = group.context();
  const Exprs loops = outer_reductions(group.values, group.axes);
  const Expr terms = longest(context, loops);
  const bool one_each = llvm::any_of(loops, has_long_terms) && llvm::none_of(loops, sums_floats);
  const int log2_eager = holds || llvm::any_of(loops, sums_floats) ? kLog2SmallTeam : kLog2Warp;
  Expr log2_team = context.integer(0);
  for (int log2 = 1; log2 <= std::countr_zero<unsigned>(threads); ++log2) {
    // At first, a team grows as soon as that lets it read a row in fewer requests.
    const int64_t each = one_each ? 1 : log2 <= log2_eager ? kThreadLanes : kTermsPerThread;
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
  kernel.body.push_back(work({kernel.thread & (size - 1), size, lt(position, count)}));
  return kernel;
}

/// Whether the work on each element of a row along `x` is little enough to write out for all turns.
bool can_hold(const LoopNest& nest, Expr x) {
  const auto rows = llvm::ArrayRef<Expr>(nest.axes).drop_back();
  Exprs elements = nest.values();
  for (const Expr loop : outer_reductions(elements, rows)) {
    if (loop[0][0] != x[0] || loop[0][1] != x[1]) return false;
    llvm::append_range(elements, substitute(loop->operands.drop_front(), loop[0], x));
  }
  size_t nodes = 0;
  for (const Expr e : nodes_of(elements)) {
    if (!e.uses(x)) continue;
    if (e.is(Op::Result)) return false;
    nodes += e.is(Op::Math) ? kMaxHeldNodes / 4 : 1;
  }
  return nodes <= kMaxHeldNodes;
}

}  // namespace

Kernel rows_kernel(const Group& group, Setting& setting) {
  return rows_kernel_for(kRowThreads, group, setting);
}

Kernel rows_kernel_for(int threads, const Group& group, const Setting& setting) {
  const LoopNest nest = flat_nest(group, setting);
  Kernel kernel = team_kernel(group, nest.axes, threads, false, [&](const Member& member) {
    return Branch{member.is_needed & eq(member.rank, 0), nest.statements(), {}};
  });
  kernel.description = "rows: up to a block of threads for each result";
  kernel.rows = group;
  return kernel;
}

std::vector<Kernel> fused_rows_kernels(const Group& group, Setting& setting) {
  const LoopNest nest(group, setting.flatten(group.values), setting.layouts);
  const Expr x = nest.axes.back();
  const auto rows = llvm::ArrayRef<Expr>(nest.axes).drop_back();
  const auto turns = [&](const Member& member, Statements body) {
    return Loop{x,
                member.rank * kThreadLanes,
                x[1],
                member.team_size * kThreadLanes,
                kThreadLanes,
                0,
                std::move(body)};
  };
  const Expr fits = gt(x[1], kTermsPerThread) & le(x[1], kTermsPerThread * kRowThreads) &
                    setting.context.boolean(can_hold(nest, x));
  std::vector<Kernel> kernels;
  if (!fits.equals(0)) {
    Kernel& held =
        kernels.emplace_back(team_kernel(group, rows, kRowThreads, true, [&](const Member& member) {
          Loop loop = turns(member, {Branch{member.is_needed, nest.statements(), {}}});
          loop.kind = Loop::Held{kTurns};
          return loop;
        }));
    held.when = fits;
    held.description = "rows: each is reduced and then written while it is in registers";
  }
  if (!fits.equals(1)) {
    kernels.push_back(team_kernel(group, rows, kRowThreads, false, [&](const Member& member) {
      return Branch{member.is_needed, {turns(member, nest.statements())}, {}};
    }));
    kernels.back().when = ~fits;
  }
  return kernels;
}

}  // namespace detfuse::scheduler::cuda
