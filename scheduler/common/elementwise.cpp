#include "scheduler/common/elementwise.h"

#include <bit>

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/cpu/write_out.h"
#include "scheduler/passes/masks.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

constexpr int kStreamThreads = 256;
/// A CPU block has about this many operations: enough to hide the cost of finding its place.
constexpr double kBlockCost = 65536;
constexpr int64_t kMaxWidth = 8192;
constexpr int kRowLanes = 64;
/// A mask splits a loop if that saves this much for each element outside it.
constexpr double kBandCost = 16;
/// On CUDA, this many threads share up to so many runs of a row that has a band, and take so many
/// elements at a time inside it.
constexpr int64_t kBandTeam = 16;
constexpr int64_t kTeamRuns = 128;
constexpr int kBandLanes = 4;
/// A thread's code is this many nodes at most, over all its lanes.
constexpr size_t kMaxThreadNodes = 4096;

std::optional<Band> band_along(const Nest& nest, Expr x) {
  Band band{{}, {}, nest, nest};
  Exprs insides;
  Exprs outsides;
  for (const Expr value : nest.values()) {
    const std::optional<Masked> masked = split_by_mask(value, x);
    if (!masked || (band.lo && (band.lo != masked->lo || band.hi != masked->hi)))
      return std::nullopt;
    band.lo = masked->lo;
    band.hi = masked->hi;
    insides.push_back(masked->inside);
    outsides.push_back(masked->outside);
  }
  band.inside.set_values(insides);
  band.outside.set_values(outsides);
  return band;
}

/// One register of the widest values that vary along `x`; or several, where a loop reads whole
/// rows, so that its bounds and addresses are paid for once.
int cpu_lanes(const Nest& nest, Expr x, const Setting& setting) {
  int bytes = 1;
  bool reads_rows = false;
  bool diverges = false;
  for (const Store& store : nest.stores) bytes = std::max(bytes, size_of(store.tensor->type));
  for (const Expr e : nodes_of(nest.values())) {
    if (!e.uses(x)) continue;
    bytes = 4;
    const bool in_loop =
        llvm::any_of(e->vars, [&](Expr var) { return !llvm::is_contained(nest.axes, var); });
    if (e.is(Op::Read) && in_loop) (step_of(offset_of(e), x) == 1 ? reads_rows : diverges) = true;
    diverges |= e.is(Op::Var) && e != x;
  }
  return reads_rows && !diverges ? kRowLanes : setting.target.vector_bytes / std::min(bytes, 4);
}

/// For a nest whose rows are padding outside a band. However short they are, the padding is written
/// as one run, and only the band's rows are visited.
std::optional<Kernel> padded_rows_kernel(const Group& group, const Nest& nest, Setting& setting) {
  if (nest.axes.size() < 2 || nest.stores.size() > 1 || nest.stores[0].values.size() > 1)
    return std::nullopt;
  const Expr x = nest.axes.back();
  const Expr y = nest.axes.end()[-2];
  const std::optional<Band> band = band_along(nest, y);
  if (!band || band->lo.uses(x) || band->hi.uses(x)) return std::nullopt;
  Nest padding = band->outside;
  padding.axes = {y, x};
  padding.merge_axes();
  if (padding.axes.size() > 1 || step_of(nest.stores[0].offset, x) != 1) return std::nullopt;

  // A block has whole rows or part of one, so it is one run too.
  Context& context = group.context();
  const Pieces columns(x, context.integer(kMaxWidth));
  const Pieces rows(y, max(1, kMaxWidth / max(1, x[1])));
  Exprs grid(nest.axes.begin(), nest.axes.end() - 2);
  grid.append({rows.piece, columns.piece});
  Kernel kernel = new_kernel(group, grid, 1);
  const Expr both = padding.axes[0];
  const Expr begin = rows.begin * x[1] + columns.begin;
  const Expr end = (rows.end - 1) * x[1] + columns.end;
  const Store& out = nest.stores[0];
  const Tensor* run = setting.add_local(kernel, out.tensor->type, kMaxWidth);
  kernel.body.emplace_back(serial_loop(both, begin, end, cpu_lanes(padding, both, setting),
                                       {Store{run, both - begin, padding.values(), {}}}));
  const int lanes = cpu_lanes(band->inside, x, setting);
  const Loop row = serial_loop(x, columns.begin, columns.end, lanes,
                               {Store{run, y * x[1] + x - begin, band->inside.values(), {}}});
  const Expr lo = min(rows.end, max(rows.begin, band->lo));
  kernel.body.emplace_back(serial_loop(y, lo, max(lo, min(rows.end, band->hi)), 1, {row}));
  const Expr first = substitute(out.offset, {y, x}, {rows.begin, columns.begin});
  llvm::append_range(kernel.body, copy_out(run, x[0], out.tensor, first, end - begin,
                                           outgrows_cache(out.tensor, context)));
  kernel.description =
      "elementwise, " + std::to_string(lanes) + " lanes, only in the rows that its mask allows";
  return kernel;
}

Kernel cpu_kernel(const Group& group, const Nest& nest, Setting& setting) {
  const Expr x = nest.axes.back();
  // `last` says whether nothing else will be written to the same cache lines.
  const auto loop = [&](Nest part, Expr begin, Expr end, Expr last) {
    for (Store& store : part.stores)
      store.nontemporal = last & outgrows_cache(store.tensor, setting.context);
    Loop result = serial_loop(x, begin, end, cpu_lanes(part, x, setting), part.statements());
    if (part.values()[0]->has_loop && result.lanes > setting.cpu_lanes())
      result.tail_lanes = result.lanes / 2;
    return result;
  };
  const std::optional<Band> band = find_band(nest);
  if (!band && !nest.values()[0]->has_loop) {
    if (std::optional<Kernel> kernel = padded_rows_kernel(group, nest, setting)) return *kernel;
  }
  Kernel kernel =
      patch_kernel(group, band ? band->outside : nest, kMaxWidth, [&](Expr begin, Expr end) {
        if (!band) return Statements{loop(nest, begin, end, setting.context.boolean(true))};
        const Expr lo = min(end, max(begin, band->lo));
        const Expr hi = max(lo, min(end, band->hi));
        // Writing the whole row first keeps its vectors whole.
        return Statements{loop(band->outside, begin, end, eq(lo, hi)),
                          loop(band->inside, lo, hi, setting.context.boolean(false))};
      });
  kernel.description = "elementwise, " +
                       std::to_string(cpu_lanes(band ? band->inside : nest, x, setting)) + " lanes";
  if (band) kernel.description += ", computed only where its mask allows";
  return kernel;
}

/// A row cut into the runs that threads take. Rows may start anywhere, and cutting each where the
/// output is aligned keeps stores whole.
struct ThreadRuns {
  ThreadRuns(const Nest& nest, int lanes) : x(nest.axes.back()), lanes(lanes), lead(literal(x, 0)) {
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
  Loop loop(const Nest& nest, Expr part, int length) const {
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
  Kernel kernel = new_kernel(group, ceil_div(count, kStreamThreads), kStreamThreads);
  const Expr position = kernel.block * kStreamThreads + kernel.thread;
  Statements each = bind_axes(grid, position);
  llvm::append_range(each, body);
  kernel.body = {Branch{lt(position, count), std::move(each), {}}};
  return kernel;
}

/// For long runs. A team of threads finds a row's band once for many runs outside it, and then
/// shares out the runs inside in short parts, which take fewer registers and idle fewer threads.
Kernel band_team_kernel(const Group& group, const Nest& nest, const ThreadRuns& runs,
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

Kernel cuda_kernel(const Group& group, const Nest& nest) {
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

}  // namespace

std::optional<Band> find_band(const Nest& nest) {
  const Expr x = nest.axes.back();
  const auto cost = [&](const Nest& part) {
    return nominal_cost(part.values(), nest.axes,
                        [x](Expr e) { return e.uses(x) ? weight_of(e) : 0; });
  };
  std::optional<Band> band = band_along(nest, x);
  return band && cost(band->inside) >= 2 * cost(band->outside) + kBandCost ? band : std::nullopt;
}

Nest stream_nest(const Group& group, const Setting& setting) {
  Nest nest(group, setting.flatten(group.values), setting.layouts);
  nest.merge_axes();
  nest.unroll_axes();
  return nest;
}

Kernel stream_kernel(const Group& group, Setting& setting) {
  const Nest nest = stream_nest(group, setting);
  if (nest.axes.empty()) {
    Kernel kernel = new_kernel(group, nest.axes, 1);
    kernel.body = nest.statements();
    kernel.description = "one thread";
    return kernel;
  }
  return setting.target.is_cuda() ? cuda_kernel(group, nest) : cpu_kernel(group, nest, setting);
}

Kernel patch_kernel(const Group& group, const Nest& nest, int64_t max_width,
                    llvm::function_ref<Statements(Expr, Expr)> row) {
  Context& context = group.context();
  const Expr x = nest.axes.back();
  const double cost = nominal_cost(nest.values(), nest.axes) + 1;
  const auto elements =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(kBlockCost / cost, 64.0))));
  const Pieces columns(x, context.integer(std::min(elements, max_width)));
  Statements body = row(columns.begin, columns.end);
  Exprs grid(nest.axes.begin(), nest.axes.end() - 1);
  if (!grid.empty()) {
    const Pieces rows(grid.back(), max(1, elements / max(1, x[1])));
    body = {serial_loop(grid.back(), rows.begin, rows.end, 1, std::move(body))};
    grid.back() = rows.piece;
  }
  grid.push_back(columns.piece);
  Kernel kernel = new_kernel(group, grid, 1);
  llvm::append_range(kernel.body, body);
  return kernel;
}

int cuda_lanes(const Nest& nest, Expr axis) {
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
  int lanes = static_cast<int>(std::max<int64_t>(16 / bytes, 1));
  while (lanes > 1 && lanes * nodes.size() > kMaxThreadNodes) lanes /= 2;
  return lanes;
}

}  // namespace detfuse::scheduler
