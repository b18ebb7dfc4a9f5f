#include "scheduler/passes/sort_scatters.h"

#include "ir/core/builder.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// A Scatter's axes, by whether they only pass through to an axis of the result.
struct ScatterAxes {
  Exprs items, item_sizes;
  Exprs channels;
  llvm::SmallVector<size_t, 4> channel_axes, cell_axes;

  explicit ScatterAxes(const Tensor& scatter) : items(scatter.axes) {
    const auto addressing = llvm::ArrayRef<Expr>(scatter.operands).slice(1, scatter.rank() + 1);
    for (size_t axis = 0; axis < scatter.rank(); ++axis) {
      const Expr index = addressing[axis + 1];
      const bool passes =
          index.is(Op::Var) && index[1] == scatter.shape[axis] &&
          llvm::count_if(addressing, [index](Expr e) { return e.uses(index); }) == 1;
      (passes ? channel_axes : cell_axes).push_back(axis);
      if (passes) {
        channels.push_back(index);
        items.erase(llvm::find(items, index));
      }
    }
    for (const Expr item : items) item_sizes.push_back(max(item[1], 0));
  }
};

Exprs picked(llvm::ArrayRef<Expr> all, llvm::ArrayRef<size_t> axes) {
  Exprs some;
  for (const size_t axis : axes) some.push_back(all[axis]);
  return some;
}

/// The items in the order of their cells, under levels of partial results. An entry of a level
/// stands for `width` entries of the level below. It belongs to the cell that has the first of
/// those, and combines that cell's share of them. With a width of 4:
///
///     cells of the items   a a b b | b b b b | b c c c
///     level 1              a+a       b+b+b+b   b
///     results              a: 1 entry;  b: 2 items and 2 entries;  c: 3 items
///
/// So each item is read once, and no loop but the top one is longer than a width.
class RunTree {
 public:
  RunTree(const Tensor& scatter, const CellRuns& runs)
      : scatter_(scatter),
        roles_(scatter),
        runs_(runs),
        context_(*runs.cell_count->context),
        levels_{{nullptr, runs.cells->shape[0], context_.integer(1), context_.integer(1),
                 context_.boolean(true)}} {}

  /// How many entries the top level has.
  Expr size() const { return levels_.back().size; }

  /// Adds a level of `entries`, which is not used while the one below is short.
  void add_level(Expr entries, Expr width) {
    const Level& below = levels_.back();
    Exprs axes = new_axes(picked(scatter_.shape, roles_.channel_axes));
    const Expr entry = context_.axis(entries);
    const Expr stride = below.stride * width;
    const Expr owner = cast(load(context_, runs_.cells, entry * stride,
                                 lt(entry * stride, levels_[0].size), runs_.nowhere),
                            DType::Int64);
    const Expr first = entry * width;
    const Expr end = ceil_div(run_of(owner).second, below.stride);
    const Expr partial = combined(below, first, min(first + width, end), axes);
    axes.insert(axes.begin(), entry);
    Tensor table{.kind = Tensor::Kind::Map, .type = scatter_.type, .name = scatter_.name};
    table.shape = shape_of(axes);
    table.axes = axes;
    table.body = partial;
    table.why_stored = "its threads share out the long runs of a scatter";
    const Expr used = below.used & gt(below.size, kShortLevel) & gt(entries, 1);
    levels_.push_back({context_.add(std::move(table)), entries, width, stride, used});
  }

  Expr result(Expr cell, llvm::ArrayRef<Expr> channels) const {
    const auto [begin, end] = run_of(cell);
    Expr total;
    for (const Level& level : levels_) {
      const Expr lo = ceil_div(begin, level.stride);
      Expr hi = ceil_div(end, level.stride);
      if (const Level* above = &level + 1; above != levels_.end()) {
        // As a product, this multiple of the width would seem to need wide indices.
        const Expr last = above->width - 1;
        const Expr taken_over = lo + (last - (lo + last) % above->width);
        hi = select(above->used, min(hi, taken_over), hi);
      }
      const Expr part = combined(level, lo, select(level.used, hi, lo), channels);
      total = total ? combine(scatter_.combiner, total, part) : part;
    }
    return total;
  }

 private:
  /// One thread can take this many entries in about the time of a launch.
  static constexpr int64_t kShortLevel = 64;

  struct Level {
    /// Null for the items.
    const Tensor* table;
    Expr size;
    /// How many entries of the level below an entry stands for, and how many items.
    Expr width;
    Expr stride;
    /// Uniform.
    Expr used;
  };

  /// The places of a cell's items.
  std::pair<Expr, Expr> run_of(Expr cell) const {
    const Expr exists = lt(cell, cast(runs_.nowhere, DType::Int64));
    const auto edge = [&](const Tensor* table, Expr at) {
      return clamp(cast(load(context_, table, at, exists), DType::Int64), context_.integer(0),
                   levels_[0].size);
    };
    return {edge(runs_.starts, cell),
            runs_.ends ? edge(runs_.ends, cell) : edge(runs_.starts, cell + 1)};
  }

  Expr combined(const Level& level, Expr lo, Expr hi, llvm::ArrayRef<Expr> channels) const {
    const Expr at = context_.var(lo, hi);
    if (level.table == nullptr) return reduce(scatter_.combiner, at, value_at(at, channels));
    Exprs indices{at};
    llvm::append_range(indices, channels);
    return reduce(scatter_.combiner, at, load(context_, level.table, indices, level.used));
  }

  Expr value_at(Expr place, llvm::ArrayRef<Expr> channels) const {
    const Expr item = runs_.order ? clamp(load(context_, runs_.order, place), literal(place, 0),
                                          levels_[0].size - 1)
                                  : place;
    Exprs vars = roles_.items;
    Exprs values = unravel(item, roles_.item_sizes);
    llvm::append_range(vars, roles_.channels);
    llvm::append_range(values, channels);
    return substitute(scatter_.operands[0], vars, values);
  }

  const Tensor& scatter_;
  ScatterAxes roles_;
  const CellRuns& runs_;
  Context& context_;
  llvm::SmallVector<Level, 3> levels_;
};

}  // namespace

bool has_colliding_points(const Tensor& stage) {
  return stage.kind == Tensor::Kind::Scatter && stage.items_may_collide() &&
         ScatterParts(stage).loops.empty();
}

bool channels_share_work(const Tensor& scatter) {
  constexpr double kCheapItem = 16;
  const ScatterAxes roles(scatter);
  if (roles.channels.empty()) return false;
  const auto shared = [&](Expr e) { return uses_any(e, roles.channels) ? 0 : weight_of(e); };
  return roles.channel_axes.back() + 1 == scatter.rank() ||
         nominal_cost(scatter.operands, scatter.axes, shared) > kCheapItem;
}

const Tensor* ScatterSorter::replace(const Tensor& scatter) {
  Context& context = *scatter.operands[0]->context;
  const ScatterAxes roles(scatter);
  const Exprs cell_shape = picked(scatter.shape, roles.cell_axes);
  const CellRuns runs =
      runs_of(scatter, product(context, cell_shape), product(context, roles.item_sizes));
  RunTree tree(scatter, runs);
  if (pieces_.first_width > 0)
    tree.add_level(ceil_div(tree.size(), pieces_.first_width),
                   context.integer(pieces_.first_width));
  // No loop is then much longer than the square root of the items. Fewer items never make more
  // entries.
  const Expr root = cast(sqrt(cast(tree.size(), DType::Float64)), DType::Int64);
  // With the root in sight, a loop would pass for a short window around a real coordinate.
  const Expr entries = context.named(max(1, min(tree.size() / pieces_.least_width, root * 4)));
  tree.add_level(entries, max(1, ceil_div(tree.size(), entries)));

  const Exprs axes = new_axes(scatter.shape);
  const Expr cell = ravel(context, picked(axes, roles.cell_axes), cell_shape);
  return context.map(scatter.name, axes, tree.result(cell, picked(axes, roles.channel_axes)));
}

CellRuns ScatterSorter::runs_of(const Tensor& scatter, Expr cells, Expr count) {
  Context& context = *count->context;
  const ScatterAxes roles(scatter);
  const auto indices = ScatterParts(scatter).indices;
  const auto [lands, position] =
      destination_of(scatter.operands[1], picked(indices, roles.cell_axes),
                     picked(scatter.shape, roles.cell_axes));
  Expr& item = items_[count];
  if (!item) item = context.axis(count);
  // Keys sort faster in 32 bits, and narrow indices cannot reach more cells than those can number.
  const Expr past = position->range.max < INT32_MAX ? min(cells, INT32_MAX) : cells;
  const DType type = past->range.max <= INT32_MAX ? DType::Int32 : DType::Int64;
  const Expr key = substitute(select(lands, cast(position, type), cast(past, type)), roles.items,
                              unravel(item, roles.item_sizes));
  CellRuns& runs = runs_[{key, item}];
  if (runs.cell_count == cells) return runs;

  runs = {.cells = context.map(scatter.name, item, key),
          .cell_count = cells,
          .nowhere = cast(past, type)};
  if (scatter.arrangement != Tensor::Items::Ordered) {
    runs.order = context.sort(scatter.name, item, load(context, runs.cells, item));
    runs.cells =
        context.map(scatter.name, item, load(context, runs.cells, load(context, runs.order, item)));
  }
  find_runs_(runs, scatter.name);
  return runs;
}

}  // namespace detfuse::scheduler
