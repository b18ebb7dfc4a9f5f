#include "scheduler/common/scatter.h"
#include "ir/analysis/search.h"
#include "scheduler/cuda/schedules.h"
#include "scheduler/passes/sort_scatters.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// Finds the runs by a binary search for each cell. Marking their ends would take four launches.
void search_for_runs(CellRuns& runs, const std::string& name) {
  Context& context = *runs.cell_count->context;
  const Expr count = runs.cells->shape[0];
  const Expr cell = context.axis(runs.cell_count + 1);
  runs.starts = context.map(name, cell, count_leading(count, count, [&](Expr place, Expr within) {
                              return lt(load(context, runs.cells, place, within), cell);
                            }));
}

}  // namespace

void rewrite_scatters(Relinker& relink) {
  ScatterSorter sorter(search_for_runs);
  relink.run([&](const Tensor&, Tensor& stage) {
    return needs_item_order(stage) ? sorter.replace(stage) : nullptr;
  });
}

Kernel fill_kernel(const Group& group, const Tensor* tensor, Expr value) {
  return scheduler::fill_kernel(group, tensor, value, kItemThreads, kAccessBytes);
}

Outcome scatter(const Request& request) {
  const Group& group = request.group;
  const ItemUpdate item(group, request.setting);
  Statement update = Atomic{item.out->combiner, item.out, item.offset, item.value};
  if (item.distinct) update = item.overwrite();
  const Kernel updates = item_kernel(group, group.axes, {Branch{item.lands, {update}, {}}},
                                     kItemThreads, kItemThreads);
  return request.accept(
      {fill_kernel(group, item.out, item.start), item.finish(updates, "integer atomics")});
}

}  // namespace detfuse::scheduler::cuda
