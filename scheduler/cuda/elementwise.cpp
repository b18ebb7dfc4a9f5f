#include "scheduler/common/elementwise.h"
#include "ir/core/rewrite.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

constexpr int kElementwiseThreads = 256;
/// This many threads share up to so many runs of a row that has a band, and take so many
/// elements at a time inside it.
constexpr int64_t kBandTeam = 16;
constexpr int64_t kTeamRuns = 128;
constexpr int kBandLanes = 4;
/// A thread's code is this many nodes at most, over all its lanes.
constexpr size_t kMaxThreadNodes = 4096;

/// A row cut into the runs that threads take. Rows may start anywhere, and cutting each where the
/// output is aligned keeps stores whole.
struct ThreadRuns {
  ThreadRuns(const LoopNest& nest, int lanes)
      : x(nest.axes.back()), lanes(lanes), lead(literal(x, 0)) {
    Expr slack = lead;
    const Polynomial row_start = address_polynomial(nest.stores[0].offset).split(x).second;
    if (step_of(nest.stores[0].offset, x) == 1 && !row_start.divide(Polynomial(lanes))) {
      lead = row_start.to_expr(*x->context) % lanes;
      slack = select(eq(x[1] % lanes, 0), slack, literal(x, lanes - 1));
    }
    const Expr width = max(x[1], 0);
    run = x->context->axis(select(gt(width, 0), ceil_div(width + slack, lanes), width));
  }

  /// The loop over number `part` of the row's parts of `length`, which divides `lanes`.
  Loop loop(const LoopNest& nest, Expr part, int length) const {
    const Expr start = part * length - lead;
    return {x, max(start, 0), min(start + length, x[1]), {}, length, 0, nest.statements()};
  }

  Expr x;
  int lanes;
  /// How much the first run is cut short.
  Expr lead;
  Expr run;
};

/// A kernel in which a thread runs `body` for each value of `grid`.
Kernel thread_kernel(const Group& group, llvm::ArrayRef<Expr> grid, const Statements& body) {
  const Expr count = count_of(group.context(), grid);
  Kernel kernel = new_kernel(group, ceil_div(count, kElementwiseThreads), kElementwiseThreads);
  const Expr position = kernel.block * kElementwiseThreads + kernel.thread;
  Statements each = bind_axes(grid, position);
  llvm::append_range(each, body);
  kernel.body = {Branch{lt(position, count), std::move(each), {}}};
  return kernel;
}

/// For long runs. A team of threads finds a row's band once for many runs outside it, and then
/// shares out the runs inside in short parts, which take fewer registers and idle fewer threads.
Kernel band_team_kernel(const Group& group, const LoopNest& nest, const ThreadRuns& runs,
                        const Band& band) {
  Context& context = group.context();
  const Pieces pieces(runs.run, context.integer(kTeamRuns));
  const Expr rank = context.axis(max(1, min(runs.run[1], kBandTeam)));
  const Expr lo = max(0, min(band.lo, runs.x[1]));
  const Expr hi = max(0, min(band.hi, runs.x[1]));
  const Expr first = max(pieces.begin, (lo + runs.lead) / runs.lanes);
  const Expr end = select(lt(lo, hi), min(pieces.end, ceil_div(hi + runs.lead, runs.lanes)), first);
  const Branch outside{
      lt(runs.run, first) | ge(runs.run, end), {runs.loop(band.outside, runs.run, runs.lanes)}, {}};
  const int parts = runs.lanes / kBandLanes;
  const Expr part = context.axis(runs.run[1] * parts);
  const Loop inside =
      shared_loop(part, first * parts, end * parts, 1, rank, {runs.loop(nest, part, kBandLanes)});
  Exprs grid(nest.axes.begin(), nest.axes.end() - 1);
  grid.append({pieces.piece, rank});
  return thread_kernel(group, grid,
                       {shared_loop(runs.run, pieces.begin, pieces.end, 1, rank, {outside}),
                        Branch{lt(first, end), {inside}, {}}});
}

}  // namespace

Kernel elementwise_kernel(const Group& group, Setting& setting) {
  const LoopNest nest = flat_nest(group, setting);
  if (nest.axes.empty()) return one_thread_kernel(group, nest);
  const ThreadRuns runs(nest, cuda_lanes(nest, nest.axes.back()));
  const std::optional<Band> band = find_band(nest);
  Kernel kernel;
  if (band && runs.lanes > kBandLanes) {
    kernel = band_team_kernel(group, nest, runs, *band);
  } else {
    Statement body = runs.loop(nest, runs.run, runs.lanes);
    if (band) {
      const Expr start = runs.run * runs.lanes - runs.lead;
      body = Branch{lt(max(start, band->lo), min(start + runs.lanes, band->hi)),
                    {body},
                    {runs.loop(band->outside, runs.run, runs.lanes)}};
    }
    Exprs grid = nest.axes;
    grid.back() = runs.run;
    kernel = thread_kernel(group, grid, {body});
  }
  kernel.description = "elementwise, " + std::to_string(runs.lanes) +
                       (runs.lanes == 1 ? " element" : " elements") + " a thread";
  if (band) kernel.description += ", computed only where its mask allows";
  return kernel;
}

int cuda_lanes(const LoopNest& nest, Expr axis) {
  const std::vector<Expr> nodes = nodes_of(nest.values());
  // Loops make each element a long job, so more threads are worth more than wider accesses. But
  // lanes that read the same rows, which data bounds or picks, share the work of finding them.
  const auto is_read = [](Expr e) { return e.is(Op::Read); };
  const auto shares_rows = [&](Expr var) {
    Exprs finders{var[1]};
    for (const Expr e : nodes) {
      if (!is_read(e) || !e.uses(var) || !e.uses(axis)) continue;
      if (step_of(offset_of(e), axis) != 1) return false;
      finders.push_back(offset_of(e));
    }
    return !var.uses(axis) && llvm::any_of(nodes_of(finders), is_read);
  };
  const auto is_long = [&](Expr e) {
    return e.is(Op::Result) && e.uses(axis) && !shares_rows(e[0][0]);
  };
  if (llvm::any_of(nodes, is_long)) return 1;
  int64_t bytes = 1;
  const auto count = [&](const Tensor* tensor, Expr offset) {
    const int64_t step = std::abs(step_of(offset, axis).value_or(0));
    // Of an odd step, only several elements together make whole words.
    if (step > 0 && step <= 8) bytes = std::max(bytes, (step & -step) * size_of(tensor->type));
  };
  for (const Store& store : nest.stores) count(store.tensor, store.offset);
  for (const Expr e : nodes) {
    if (e.is(Op::Read)) count(e->tensor, offset_of(e));
  }
  int lanes = static_cast<int>(std::max<int64_t>(kAccessBytes / bytes, 1));
  while (lanes > 1 && lanes * nodes.size() > kMaxThreadNodes) lanes /= 2;
  return lanes;
}

}  // namespace detfuse::scheduler::cuda
