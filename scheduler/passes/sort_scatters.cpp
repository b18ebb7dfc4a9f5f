#include "scheduler/passes/sort_scatters.h"

#include "ir/core/builder.h"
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
    const auto addressing = llvm::ArrayRef<Expr>(scatter.operands).drop_front();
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

}  // namespace

bool needs_item_order(const Tensor& stage) {
  return stage.kind == Tensor::Kind::Scatter && stage.arrangement != Tensor::Items::Distinct &&
         stage.type != DType::Int32 && stage.type != DType::Int64 &&
         ScatterParts(stage).loops.empty();
}

bool has_channels(const Tensor& scatter) { return !ScatterAxes(scatter).channels.empty(); }

const Tensor* ScatterSorter::replace(const Tensor& scatter) {
  Context& context = *scatter.operands[0]->context;
  const ScatterAxes roles(scatter);
  const Exprs cell_shape = picked(scatter.shape, roles.cell_axes);
  const Expr cells = product(context, cell_shape);
  const Expr count = product(context, roles.item_sizes);
  const CellRuns runs = runs_of(scatter, cells, count);
  const auto value_at = [&](Expr place, llvm::ArrayRef<Expr> channels) {
    const Expr item =
        runs.order ? clamp(load(context, runs.order, place), literal(place, 0), count - 1) : place;
    Exprs vars = roles.items;
    Exprs values = unravel(item, roles.item_sizes);
    llvm::append_range(vars, roles.channels);
    llvm::append_range(values, channels);
    return substitute(scatter.operands[0], vars, values);
  };

  // A chunk that lies within one cell's run is reduced beforehand, so that no thread has more
  // than about the square root of the items to do. Fewer items never make more chunks.
  const Expr root = cast(sqrt(cast(count, DType::Float64)), DType::Int64);
  const Expr chunk = context.axis(max(1, min(count / 64, root * 4)));
  const Expr width = max(1, ceil_div(count, chunk[1]));
  Exprs axes = new_axes(picked(scatter.shape, roles.channel_axes));

  const Expr first = chunk * width;
  const Expr owner = load(context, runs.cells, first);
  const Expr whole = eq(owner, load(context, runs.cells, first + width - 1)) & lt(owner, cells) &
                     le(first + width, count);
  const Expr place = context.var(first, select(whole, first + width, first));
  const Expr partial = reduce(scatter.combiner, place, value_at(place, axes));
  axes.insert(axes.begin(), chunk);
  const Tensor* chunks = context.map(scatter.name, axes, partial);

  axes = new_axes(scatter.shape);
  Exprs channels = picked(axes, roles.channel_axes);
  const Expr cell = ravel(context, picked(axes, roles.cell_axes), cell_shape);
  const auto edge = [&](const Tensor* table, Expr c) {
    return clamp(load(context, table, c), literal(c, 0), count);
  };
  const Expr begin = edge(runs.starts, cell);
  const Expr end = runs.ends ? max(begin, edge(runs.ends, cell)) : edge(runs.starts, cell + 1);
  const Expr inner_begin = min(end, ceil_div(begin, width) * width);
  const Expr inner_end = max(inner_begin, end / width * width);
  const Expr loose = context.var(begin, end - (inner_end - inner_begin));
  const Expr ends = reduce(
      scatter.combiner, loose,
      value_at(select(lt(loose, inner_begin), loose, loose + (inner_end - inner_begin)), channels));
  channels.insert(channels.begin(), context.var(inner_begin / width, inner_end / width));
  const Expr middle = reduce(scatter.combiner, channels[0], load(context, chunks, channels));
  return context.map(scatter.name, axes, combine(scatter.combiner, ends, middle));
}

CellRuns ScatterSorter::runs_of(const Tensor& scatter, Expr cells, Expr count) {
  Context& context = *count->context;
  const ScatterAxes roles(scatter);
  const auto indices = llvm::ArrayRef<Expr>(scatter.operands).drop_front(2);
  const auto [lands, position] =
      destination_of(scatter.operands[1], picked(indices, roles.cell_axes),
                     picked(scatter.shape, roles.cell_axes));
  Expr& item = items_[count];
  if (!item) item = context.axis(count);
  const Expr key =
      substitute(select(lands, position, cells), roles.items, unravel(item, roles.item_sizes));
  CellRuns& runs = runs_[{key, item}];
  if (runs.cell_count == cells) return runs;

  runs = {.cells = context.map(scatter.name, item, key), .cell_count = cells};
  if (scatter.arrangement != Tensor::Items::Ordered) {
    runs.order = context.sort(scatter.name, item, load(context, runs.cells, item));
    runs.cells =
        context.map(scatter.name, item, load(context, runs.cells, load(context, runs.order, item)));
  }
  find_runs_(runs, scatter.name);
  return runs;
}

}  // namespace detfuse::scheduler
