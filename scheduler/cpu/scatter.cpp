#include "scheduler/common/scatter.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/passes/sort_scatters.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// How many items a block takes, if they need no order.
constexpr int64_t kBlockItems = 4096;

/// Finds the runs by marking the places at which the cell changes.
void mark_runs(CellRuns& runs, const std::string& name) {
  Context& context = *runs.cell_count->context;
  const Expr count = runs.cells->shape[0];
  const auto mark = [&](Combiner combiner, int side) {
    const Expr place = context.axis(count);
    const Expr cell = load(context, runs.cells, place);
    const Expr beside =
        load(context, runs.cells, place + side, in_range(place + side, count), literal(cell, -1));
    return context.scatter(name, runs.cell_count, place, combiner, place + std::max(side, 0),
                           ne(cell, beside), cell, Tensor::Items::Distinct);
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

/// Takes all calls with `updates`, after a kernel that fills the result.
Outcome fill_and_update(const Request& request, const ItemUpdate& item, Kernel updates) {
  return request.accept(
      {fill_kernel(request.group, item.out, item.start, 1, request.setting.target.vector_bytes),
       item.finish(std::move(updates), "in item order")});
}

}  // namespace

void rewrite_scatters(Relinker& relink) {
  ScatterSorter sorter(mark_runs);
  relink.run([&](const Tensor&, Tensor& stage) -> const Tensor* {
    if (!needs_item_order(stage)) return nullptr;
    if (has_channels(stage)) return sorter.replace(stage);
    // With no channels to fill the lanes, one thread that takes the items in order is faster.
    return stage.type == DType::Float32 && stage.combiner == Combiner::Sum
               ? summed_in_float64(stage)
               : nullptr;
  });
}

Outcome vector_scatter(const Request& request) {
  const Group& group = request.group;
  Setting& setting = request.setting;
  if (group.stage->arrangement != Tensor::Items::Distinct)
    return request.decline("its items may collide");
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
  return fill_and_update(request, item, std::move(kernel));
}

Outcome scatter(const Request& request) {
  const Group& group = request.group;
  const ItemUpdate item(group, request.setting);
  const Store store =
      item.distinct ? item.overwrite()
                    : Store{item.out,
                            item.offset,
                            {combine(item.out->combiner, read(item.out, item.offset), item.value)},
                            {}};
  return fill_and_update(request, item,
                         item_kernel(group, group.axes, {Branch{item.lands, {store}, {}}},
                                     item.distinct ? kBlockItems : kAllItems, 1));
}

}  // namespace detfuse::scheduler::cpu
