#include "scheduler/common/scatter.h"
#include "scheduler/cpu/item_loops.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/passes/gather_scatters.h"
#include "scheduler/passes/sort_scatters.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// How many items a block takes, if they need no order.
constexpr int64_t kBlockItems = 4096;
constexpr int64_t kBlockRows = 128;
/// For each element to test this many items costs no more than to clear it and read it back.
constexpr int64_t kMaxTestedItems = 4;
/// A thread fetches a run's rows ahead, and each cut interrupts that.
constexpr ScatterSorter::PieceSizes kPieceSizes{.least_width = 512};

/// Finds the runs by marking the places at which the cell changes.
void mark_runs(CellRuns& runs, const std::string& name) {
  Context& context = *runs.cell_count->context;
  const Expr count = runs.cells->shape[0];
  const auto mark = [&](Combiner combiner, int side) {
    const Expr place = context.axis(count);
    const Expr cell = load(context, runs.cells, place);
    const Expr beside =
        load(context, runs.cells, place + side, in_range(place + side, count), literal(cell, -1));
    return context.scatter(name, runs.cell_count, place, combiner,
                           cast(place + std::max(side, 0), DType::Int32), ne(cell, beside),
                           cast(cell, DType::Int64), Tensor::Items::Distinct);
  };
  runs.starts = mark(Combiner::Min, -1);
  runs.ends = mark(Combiner::Max, 1);
}

/// One accumulator for all of an element's items would round badly in float32.
const Tensor* summed_in_float64(Tensor scatter) {
  Context& context = *scatter.operands[0]->context;
  scatter.type = DType::Float64;
  scatter.operands[0] = cast(scatter.operands[0], DType::Float64);
  const Tensor* sums = context.add(std::move(scatter));
  const Exprs axes = new_axes(sums->shape);
  return context.map(sums->name, axes, cast(load(context, sums, axes), DType::Float32));
}

/// Takes all calls with `updates`, for items that cannot collide.
Outcome fill_and_store(const Request& request, const ItemUpdate& item, Kernel updates) {
  return request.accept(
      item.after_fill(request.group, std::move(updates), request.setting.target.vector_bytes));
}

/// A block clears its share of `table`, and then takes that share's items in order. The table has a
/// copy of the result for each of `parts`. Blocks also share out a first axis that passes through.
Kernel in_order_kernel(const Group& group, const ItemLoops& items, const Tensor* table, Expr parts,
                       const Setting& setting) {
  Context& context = setting.context;
  const Exprs& shape = group.stage->shape;
  const Expr part = context.axis(parts);
  const Expr elements = product(context, shape);
  Exprs grid{part};
  std::vector<AxisRange> box;
  for (const Expr size : shape) box.push_back({part[0], size});
  AxisRange share{part[0], elements};
  if (!shape.empty() && items.passes_through(0)) {
    const Expr each = (count_of(context, group.axes) + elements) / max(shape[0], 1);
    const Pieces rows(context.axis(shape[0]), max(1, kBlockItems / max(each, 1)));
    const Expr row = product(context, llvm::ArrayRef<Expr>(shape).drop_front());
    grid.push_back(rows.piece);
    box[0] = {rows.begin, rows.end};
    share = {rows.begin * row, rows.end * row};
  }
  AxisRange own;
  if (const Expr axis = items.first_free_axis()) {
    const Expr length = ceil_div(max(axis[1], 0), parts);
    own = {part * length, min(part * length + length, axis[1])};
  }

  Kernel kernel = new_kernel(group, grid, 1);
  const Expr element = context.axis(elements);
  kernel.body.emplace_back(
      serial_loop(element, share.begin, share.end, setting.cpu_lanes(),
                  {Store{table, part * elements + element, {items.start()}, {}}}));
  const auto update = [&](llvm::ArrayRef<Expr> at) {
    return Statements{items.update(table, part * elements + ravel(context, at, shape))};
  };
  llvm::append_range(kernel.body, items.within(box, update, own));
  kernel.work = kernel.work + cast(elements, DType::Float64);
  kernel.description = "scatter: in item order";
  kernel.guards_stores = true;
  return kernel;
}

/// Combines the copies in `table`, in order.
Kernel merge_kernel(const Group& group, const Tensor* table, Expr parts, const Setting& setting) {
  Context& context = setting.context;
  const Tensor* out = group.stage;
  const Expr element = context.axis(product(context, out->shape));
  const Expr part = context.axis(parts);
  const Expr so_far = context.carry(part, out->type);
  const Expr all =
      fold(part, so_far, context.constant(identity(out->combiner, out->type), out->type),
           combine(out->combiner, so_far, read(table, part * element[1] + element)))[0];
  const Pieces pieces(element, context.integer(kBlockItems));
  Kernel kernel = new_kernel(group, llvm::ArrayRef<Expr>(pieces.piece), 1);
  kernel.body.emplace_back(serial_loop(element, pieces.begin, pieces.end, setting.cpu_lanes(),
                                       {Store{out, element, {all}, {}}}));
  kernel.work = cast(element[1] * parts, DType::Float64);
  kernel.description = "merges the tables of a scatter's parts";
  return kernel;
}

}  // namespace

void rewrite_scatters(Relinker& relink) {
  ScatterSorter sorter(mark_runs, kPieceSizes);
  relink.run([&](const Tensor&, Tensor& stage) -> const Tensor* {
    if (const Tensor* gather = as_gather(stage, kMaxTestedItems)) return gather;
    if (!has_colliding_points(stage)) return nullptr;
    if (channels_share_work(stage) &&
        (is_float(stage.type) || stage.arrangement == Tensor::Items::Ordered))
      return sorter.replace(stage);
    // With no channels to fill the lanes, threads that take the items in order are faster.
    return stage.type == DType::Float32 && stage.combiner == Combiner::Sum
               ? summed_in_float64(stage)
               : nullptr;
  });
}

Outcome vector_scatter(const Request& request) {
  const Group& group = request.group;
  Setting& setting = request.setting;
  if (group.stage->items_may_collide()) return request.decline("its items may collide");
  if (!setting.target.has_vector_scatter() || size_of(group.stage->type) < 4)
    return request.decline("this CPU has no instruction that scatters such elements");
  const ItemUpdate item(group, setting);
  if (group.axes.size() != 1 || !item.offset.uses(group.axes[0]) || group.axes[0]->range.max <= 0)
    return request.decline("its items do not lie along one axis");

  const Pieces pieces(group.axes[0], setting.context.integer(kBlockItems));
  Kernel kernel = new_kernel(group, llvm::ArrayRef<Expr>(pieces.piece), 1);
  Store store = item.overwrite();
  store.count = cast(item.lands, DType::Int64);
  kernel.body.emplace_back(
      serial_loop(group.axes[0], pieces.begin, pieces.end, setting.cpu_lanes(), {store}));
  return fill_and_store(request, item, std::move(kernel));
}

Outcome distinct_scatter(const Request& request) {
  const Group& group = request.group;
  if (group.stage->items_may_collide()) return request.decline("its items may collide");
  const ItemUpdate item(group, request.setting);
  llvm::ArrayRef<Expr> axes = group.axes;
  Statement store = item.overwrite();
  int64_t items = kBlockItems;
  if (axes.size() > 1 && step_of(item.offset, axes.back()) == 1 && !item.lands.uses(axes.back())) {
    const Expr x = axes.back();
    store = serial_loop(x, x[0], x[1], request.setting.cpu_lanes(), {store});
    axes = axes.drop_back();
    items = kBlockRows;
  }
  return fill_and_store(request, item,
                        item_kernel(group, axes, {Branch{item.lands, {store}, {}}}, items, 1));
}

Outcome scatter(const Request& request) {
  const Group& group = request.group;
  Setting& setting = request.setting;
  const ItemLoops items(group, setting);
  const Expr parts = items.parts();
  std::vector<Kernel> kernels{in_order_kernel(group, items, group.stage, parts, setting)};
  const Expr several = gt(parts, 1);
  if (several.equals(0)) return request.accept(std::move(kernels));

  const Tensor* tables = setting.context.buffer("parts", group.stage->type, items.room_for_parts());
  kernels[0].when = ~several;
  kernels.push_back(in_order_kernel(group, items, tables, parts, setting));
  kernels[1].reason = "threads that share out a scatter's items need a table each";
  kernels.push_back(merge_kernel(group, tables, parts, setting));
  kernels[1].when = kernels[2].when = several;
  return request.accept(std::move(kernels));
}

}  // namespace detfuse::scheduler::cpu
