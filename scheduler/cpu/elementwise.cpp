#include <bit>

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/cpu/column_tables.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/cpu/segments.h"
#include "scheduler/cpu/write_out.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// A CPU block has about this many operations: enough to hide the cost of finding its place.
constexpr double kBlockCost = 65536;
constexpr int64_t kMaxWidth = 8192;
constexpr int kRowLanes = 64;
/// Most cache lines of a segment this long are its own.
constexpr int64_t kLongSegment = 256;
/// Up to this many values in a loop leave room for several registers of each.
constexpr int kFewValues = 12;

/// The values that differ between the lanes of `x`. The offset of a run is not one.
std::vector<Expr> lane_values(const LoopNest& nest, Expr x) {
  std::vector<Expr> found;
  llvm::DenseSet<Expr> seen;
  for (Exprs pending = nest.values(); !pending.empty();) {
    const Expr e = pending.pop_back_val();
    if (!e.uses(x) || !seen.insert(e).second) continue;
    found.push_back(e);
    const bool is_run = e.is(Op::Read) && !e->tensor->is_list() && step_of(offset_of(e), x) == 1;
    llvm::append_range(pending, e->operands.drop_front(is_run ? 1 : 0));
  }
  return found;
}

/// One register of the widest values that vary along `x`; or several, where a loop reads whole
/// rows or does little besides calling a maths function. Its bounds and addresses are then paid for
/// once, and the registers' chains of instructions overlap.
int lanes_for(const LoopNest& nest, Expr x, const Setting& setting) {
  int bytes = 1;
  bool reads_rows = false;
  bool diverges = false;
  for (const Store& store : nest.stores) bytes = std::max(bytes, size_of(store.tensor->type));
  bool calls = false;
  int values_in_loops = 0;
  const std::vector<Expr> values = lane_values(nest, x);
  Exprs loops;
  for (const Expr e : values) {
    if (e.is(Op::Reduce) || e.is(Op::Fold)) loops.push_back(e[0]);
  }
  for (const Expr e : values) {
    bytes = std::max(bytes, size_of(e->type));
    const bool in_loop = uses_any(e, loops);
    if (e.is(Op::Read) && in_loop) (step_of(offset_of(e), x) == 1 ? reads_rows : diverges) = true;
    diverges |= e.is(Op::Var) && e != x;
    calls |= in_loop && e.is(Op::Math);
    values_in_loops += in_loop ? 1 : 0;
  }
  const bool widens = reads_rows || (calls && values_in_loops <= kFewValues);
  return widens && !diverges ? kRowLanes : setting.target.vector_bytes / std::min(bytes, 4);
}

/// `padding` over its last two axes as one, if it does not tell them apart.
std::optional<LoopNest> as_one_run(LoopNest padding) {
  if (padding.axes.size() < 2) return std::nullopt;
  padding.axes.erase(padding.axes.begin(), padding.axes.end() - 2);
  padding.merge_axes();
  return padding.axes.size() == 1 ? std::optional(padding) : std::nullopt;
}

/// `row`, with what it works out for each value of `y` skipped if it is empty.
Statement unless_empty(const Loop& row, Expr y) {
  // Nothing that uses this Var can be moved out of the branch.
  const Expr again = y->context->axis(y[1]);
  Statements body{row};
  Rewriter rebind(*y->context);
  rebind.replace(y, again);
  rewrite_all(body, [&](Expr e) { return rebind(e); });
  body.insert(body.begin(), Let{again, y});
  return Branch{lt(row.begin, row.end), std::move(body), {}};
}

/// For a nest whose rows are padding outside a band. However short they are, the padding is written
/// as one run, and only the band's rows are visited.
std::optional<Kernel> padded_rows_kernel(const Group& group, const LoopNest& nest,
                                         Setting& setting) {
  if (nest.axes.size() < 2 || nest.stores.size() > 1 || nest.stores[0].values.size() > 1)
    return std::nullopt;
  const Expr x = nest.axes.back();
  const Expr y = nest.axes.end()[-2];
  const std::optional<Band> band = band_along(nest, y);
  if (!band || band->lo.uses(x) || band->hi.uses(x)) return std::nullopt;
  const std::optional<LoopNest> padding = as_one_run(band->outside);
  if (!padding || step_of(nest.stores[0].offset, x) != 1) return std::nullopt;

  // A block has whole rows or part of one, so it is one run too.
  Context& context = group.context();
  const Pieces columns(x, context.integer(kMaxWidth));
  const Pieces rows(y, max(1, kMaxWidth / max(1, x[1])));
  Exprs grid(nest.axes.begin(), nest.axes.end() - 2);
  grid.append({rows.piece, columns.piece});
  Kernel kernel = new_kernel(group, grid, 1);
  const Expr both = padding->axes[0];
  const Expr begin = rows.begin * x[1] + columns.begin;
  const Expr end = (rows.end - 1) * x[1] + columns.end;
  const Store& out = nest.stores[0];
  const Tensor* run = setting.add_local(kernel, out.tensor->type, kMaxWidth);
  kernel.body.emplace_back(serial_loop(both, begin, end, lanes_for(*padding, both, setting),
                                       {Store{run, both - begin, padding->values(), {}}}));
  const int lanes = lanes_for(band->inside, x, setting);
  const Loop row = serial_loop(x, columns.begin, columns.end, lanes,
                               {Store{run, y * x[1] + x - begin, band->inside.values(), {}}});
  const Expr lo = min(rows.end, max(rows.begin, band->lo));
  kernel.body.emplace_back(serial_loop(y, lo, max(lo, min(rows.end, band->hi)), 1, {row}));
  const Expr first = substitute(out.offset, {y, x}, {rows.begin, columns.begin});
  llvm::append_range(kernel.body, copy_out(run, x[0], out.tensor, first, end - begin,
                                           outgrows_cache(out.tensor, setting)));
  kernel.description =
      "elementwise, " + std::to_string(lanes) + " lanes, only in the rows that its mask allows";
  return kernel;
}

/// Whether most loads read the same cache lines again in each row, as those of a pairwise table do.
/// Blocks that follow one another then had better go down the rows than along them.
bool rows_share_columns(const LoopNest& nest) {
  const Expr x = nest.axes.back();
  const Expr y = nest.axes.end()[-2];
  int shared = 0;
  for (const Expr e : nodes_of(nest.values())) {
    if (!e.is(Op::Read) || !e.uses(x)) continue;
    const Polynomial offset = address_polynomial(offset_of(e));
    const bool is_column = stride_along(offset, x) && stride_along(offset, y) == Polynomial();
    shared += is_column ? 1 : -1;
  }
  return shared > 0;
}

}  // namespace

Kernel elementwise_kernel(const Group& group, Setting& setting) {
  LoopNest nest = flat_nest(group, setting);
  if (nest.axes.empty()) return one_thread_kernel(group, nest);
  unroll_fields(nest);
  const Expr x = nest.axes.back();
  // `last` says whether nothing else will be written to the same cache lines.
  const auto loop = [&](LoopNest part, Expr begin, Expr end, Expr last) {
    for (Store& store : part.stores)
      store.nontemporal = last & outgrows_cache(store.tensor, setting);
    Loop result = serial_loop(x, begin, end, lanes_for(part, x, setting), part.statements());
    if (part.values()[0]->has_loop && result.lanes > setting.cpu_lanes())
      result.tail_lanes = result.lanes / 2;
    return result;
  };
  const std::optional<Band> band = find_band(nest);
  if (!band && !nest.values()[0]->has_loop) {
    if (std::optional<Kernel> kernel = padded_rows_kernel(group, nest, setting)) return *kernel;
  }
  const auto segment = [&](LoopNest part, Expr begin, Expr end) {
    return loop(std::move(part), begin, end, ge(end - begin, kLongSegment));
  };
  if (auto kernel = band ? std::nullopt : segmented_kernel(group, nest, kMaxWidth, segment))
    return *kernel;
  const LoopNest& costly = band ? band->inside : nest;
  const std::optional<ColumnTables> tables = ColumnTables::of(costly, setting);
  // Rows that are shorter than a register get their padding all at once.
  const std::optional<LoopNest> padding =
      band && !tables ? as_one_run(band->outside) : std::nullopt;
  const Expr joins = padding ? lt(x[1], setting.cpu_lanes()) : setting.context.boolean(false);
  const auto row = [&](Expr begin, Expr end) {
    const Expr lo = band ? min(end, max(begin, band->lo)) : begin;
    const Expr hi = band ? max(lo, min(end, band->hi)) : end;
    Statements body;
    // Writing the whole row first keeps its vectors whole.
    if (band) body.emplace_back(loop(band->outside, begin, select(joins, begin, end), eq(lo, hi)));
    if (tables) body.push_back(tables->update(begin, lo, hi));
    const Loop inside =
        loop(tables ? tables->reader(begin) : costly, lo, hi, setting.context.boolean(!band));
    body.push_back(joins.equals(0) ? inside : unless_empty(inside, nest.axes.end()[-2]));
    return body;
  };
  Kernel kernel =
      patch_kernel(group, band ? band->outside : nest, tables ? ColumnTables::kMaxWidth : kMaxWidth,
                   row, tables ? ColumnTables::kLeastRows : 1);
  if (!joins.equals(0)) {
    const auto& rows = std::get<Loop>(kernel.body.back());
    const Expr both = padding->axes[0];
    const Loop run = serial_loop(both, rows.begin * x[1], rows.end * x[1],
                                 lanes_for(*padding, both, setting), padding->statements());
    kernel.body.insert(kernel.body.end() - 1, Branch{joins, {run}, {}});
  }
  kernel.description = "elementwise, " + std::to_string(lanes_for(costly, x, setting)) + " lanes";
  if (band) kernel.description += ", computed only where its mask allows";
  if (tables) tables->add_to(kernel);
  return kernel;
}

Kernel patch_kernel(const Group& group, const LoopNest& nest, int64_t max_width,
                    llvm::function_ref<Statements(Expr, Expr)> row, int64_t least_rows) {
  Context& context = group.context();
  const Expr x = nest.axes.back();
  const double cost = nominal_cost(nest.values(), nest.axes) + 1;
  const auto elements =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(kBlockCost / cost, 64.0))));
  const Pieces columns(x, context.integer(std::min(elements, max_width)));
  Statements body = row(columns.begin, columns.end);
  Exprs grid(nest.axes.begin(), nest.axes.end() - 1);
  if (!grid.empty()) {
    const Pieces rows(grid.back(), max(least_rows, elements / max(1, x[1])));
    body = {serial_loop(grid.back(), rows.begin, rows.end, 1, std::move(body))};
    grid.back() = rows.piece;
  }
  const bool goes_down = !grid.empty() && rows_share_columns(nest);
  grid.insert(grid.end() - (goes_down ? 1 : 0), columns.piece);
  Kernel kernel = new_kernel(group, grid, 1);
  llvm::append_range(kernel.body, body);
  return kernel;
}

}  // namespace detfuse::scheduler::cpu
