#include "scheduler/rows.h"

#include "ir/rewrite.h"
#include "scheduler/cost.h"
#include "scheduler/loops.h"
#include "scheduler/placement.h"
#include "scheduler/stream.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// The same on every CPU, so that sums round alike on all of them.
constexpr int kCpuLanes = 16;
constexpr int kThreadLanes = 4;
constexpr int kLog2Threads = 8;
/// A thread takes at least this many terms before the range is shared among more.
constexpr int64_t kTermsPerThread = 16;
constexpr double kLeastTrips = 8;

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
Expr longest(llvm::ArrayRef<Expr> loops) {
  Expr most = loops[0]->context->integer(0);
  for (const Expr loop : loops) most = max(most, trip_limit(loop[0]).value_or(most));
  return most;
}

Kernel cuda_kernel(const Group& group, const Nest& nest) {
  Context& context = group.context();
  const Expr terms = longest(outer_reductions(group.values, group.axes));
  Expr log2_team = context.integer(0);
  for (int log2 = 1; log2 <= kLog2Threads; ++log2) {
    // Up to a warp, a team grows as soon as that lets it read a row in fewer requests.
    const int64_t enough = (log2 <= 5 ? kThreadLanes : kTermsPerThread) << (log2 - 1);
    log2_team = select(gt(terms, enough), context.integer(log2), log2_team);
  }
  const Expr teams = max(1, context.integer(1 << kLog2Threads) >> log2_team);
  const Expr count = count_of(context, nest.axes);
  Kernel kernel = new_kernel(group, ceil_div(count, teams), 1 << kLog2Threads);
  kernel.spread = {kThreadLanes, log2_team};

  // Threads past the last result repeat it, so that all take part in every exchange.
  const Expr team = kernel.thread >> log2_team;
  const Expr position = kernel.block * teams + team;
  kernel.body = bind_axes(nest.axes, max(0, min(position, count - 1)));
  const Expr leads = eq(kernel.thread & (max(1, 1 << log2_team) - 1), 0);
  kernel.body.emplace_back(Branch{leads & lt(position, count), nest.statements(), {}});
  kernel.description = "rows: up to a block of threads for each result";
  return kernel;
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

Kernel rows_kernel(const Group& group, const Setting& setting) {
  const Nest nest = stream_nest(group, setting);
  if (setting.target.is_cuda()) return cuda_kernel(group, nest);

  Kernel kernel = new_kernel(group, nest.axes, 1);
  llvm::append_range(kernel.body, nest.statements());
  kernel.spread.lanes = kCpuLanes;
  kernel.description = "rows: " + std::to_string(kCpuLanes) + " lanes for each result";
  return kernel;
}

}  // namespace detfuse::scheduler
