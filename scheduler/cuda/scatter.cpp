#include "scheduler/common/scatter.h"
#include "ir/analysis/search.h"
#include "ir/core/rewrite.h"
#include "scheduler/cuda/schedules.h"
#include "scheduler/passes/gather_scatters.h"
#include "scheduler/passes/sort_scatters.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// Each element may test this many items to spare a fill and a scatter, or to spare a sort.
constexpr int64_t kTestsForFill = 4;
constexpr int64_t kTestsForSort = 32;
/// A thread's loads wait for one another, so it adds up only a few terms of a long run.
constexpr ScatterSorter::PieceSizes kPieceSizes{.first_width = 16, .least_width = 32};
/// Where items are rows, a thread takes a run of columns in each of so many rows, and waits for all
/// their loads together.
constexpr int kThreadRows = 2;
/// But not if an item's code has more nodes than this.
constexpr int64_t kMaxRepeatedNodes = 160;

/// Finds the runs by a binary search for each cell. Marking their ends would take four launches.
void search_for_runs(CellRuns& runs, const std::string& name) {
  Context& context = *runs.cell_count->context;
  const Expr count = runs.cells->shape[0];
  const Expr cell = context.axis(runs.cell_count + 1);
  runs.starts = context.map(name, cell, count_leading(count, count, [&](Expr place, Expr within) {
                              return lt(load(context, runs.cells, place, within),
                                        cast(cell, runs.cells->type));
                            }));
}

Expr bits_of(Expr e) {
  if (!is_float(e->type)) return e;
  return bitcast(e, e->type == DType::Float64 ? DType::Int64 : DType::Int32);
}

/// Whether an item that `lands` may change its element. An extreme only moves one way, so what does
/// not beat even a stale copy cannot. An element with thousands of items then takes few atomics.
Expr may_change(const ItemUpdate& item) {
  const Combiner combiner = item.out->combiner;
  if (item.distinct || combiner == Combiner::Sum) return item.lands;
  const Expr seen = read(item.out, item.offset, item.lands);
  const Expr loses = combiner == Combiner::Max ? lt(item.value, seen) : gt(item.value, seen);
  return item.lands & ~loses & ne(bits_of(item.value), bits_of(seen));
}

Kernel element_kernel(const Group& group, const ItemUpdate& item) {
  Statement update = Atomic{item.out->combiner, item.out, item.offset, item.value};
  if (item.distinct) update = item.overwrite();
  return item_kernel(group, group.axes, {Branch{may_change(item), {update}, {}}}, kItemThreads,
                     kItemThreads);
}

/// Whether each item is a row of the result, and a thread can afford the code of several.
bool has_cheap_rows(const Group& group, const ItemUpdate& item) {
  const Exprs parts{item.value, item.lands, item.offset};
  return group.axes.size() > 1 && step_of(item.offset, group.axes.back()) == 1 &&
         !item.lands.uses(group.axes.back()) &&
         llvm::none_of(parts, [](Expr e) { return e->has_loop; }) &&
         llvm::count_if(nodes_of(parts), [](Expr e) { return !e->uniform; }) <= kMaxRepeatedNodes;
}

/// A thread's rows lie far apart, so that neighbouring threads stay neighbours.
Kernel row_kernel(const Group& group, const ItemUpdate& item) {
  Context& context = group.context();
  const auto outer = llvm::ArrayRef<Expr>(group.axes).drop_back();
  const Expr rows = count_of(context, outer);
  const Expr first = context.axis(ceil_div(rows, kThreadRows));
  const Expr changes = may_change(item);
  Statements lets;
  Statements tests;
  Statements updates;
  for (int i = 0; i < kThreadRows; ++i) {
    const Expr row = first + first[1] * i;
    const Expr exists = i == 0 ? context.boolean(true) : lt(row, rows);
    const Exprs at = new_axes(shape_of(outer));
    llvm::append_range(lets, bind_axes(at, i == 0 ? row : min(row, rows - 1)));
    const auto own = [&](Expr e) { return substitute(e, outer, at); };
    if (item.distinct) {
      const Store store{item.out, own(item.offset), {own(item.overwrite().values[0])}, {}};
      updates.emplace_back(Branch{exists & own(item.lands), {store}, {}});
      continue;
    }
    // The tests come first, so that no load has to wait for an atomic.
    const Expr flag = context.axis(context.integer(2));
    tests.emplace_back(Let{flag, cast(exists & own(changes), DType::Int64)});
    updates.emplace_back(Atomic{item.out->combiner, item.out, own(item.offset),
                                select(ne(flag, 0), own(item.value), item.start)});
  }
  llvm::append_range(tests, updates);

  const int lanes = kAccessBytes / size_of(item.out->type);
  const Pieces runs(group.axes.back(), context.integer(lanes));
  lets.emplace_back(Loop{group.axes.back(), runs.begin, runs.end, {}, lanes, 1, std::move(tests)});
  return item_kernel(group, {first, runs.piece}, std::move(lets), kItemThreads, kItemThreads);
}

}  // namespace

void rewrite_scatters(Relinker& relink) {
  ScatterSorter sorter(search_for_runs, kPieceSizes);
  relink.run([&](const Tensor&, Tensor& stage) -> const Tensor* {
    const bool has_atomics =
        is_float(stage.type) ? stage.combiner != Combiner::Sum : size_of(stage.type) >= 4;
    const bool needs_order = has_colliding_points(stage) && !has_atomics;
    if (const Tensor* gather = as_gather(stage, needs_order ? kTestsForSort : kTestsForFill))
      return gather;
    return needs_order ? sorter.replace(stage) : nullptr;
  });
}

Kernel fill_kernel(const Group& group, const Tensor* tensor, Expr value) {
  return scheduler::fill_kernel(group, tensor, value, kItemThreads, kAccessBytes);
}

Outcome scatter(const Request& request) {
  const Group& group = request.group;
  const ItemUpdate item(group, request.setting);
  return request.accept(item.after_fill(
      group, has_cheap_rows(group, item) ? row_kernel(group, item) : element_kernel(group, item),
      kAccessBytes));
}

}  // namespace detfuse::scheduler::cuda
