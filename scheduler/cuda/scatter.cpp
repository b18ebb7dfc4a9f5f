#include "scheduler/common/scatter.h"
#include "ir/analysis/search.h"
#include "ir/core/rewrite.h"
#include "scheduler/cuda/schedules.h"
#include "scheduler/passes/sort_scatters.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// A thread's loads wait for one another, so it adds up only a few terms of a long run.
constexpr ScatterSorter::PieceSizes kPieceSizes{.first_width = 16, .least_width = 32};
/// Where items are rows, a thread takes this many columns of so many rows. It then finds each
/// row's place once for several elements, and waits for all their loads together.
constexpr int kThreadRows = 4;
constexpr int kThreadColumns = 2;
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

/// The updates of one thread, in two halves so that no load has to wait for a store.
class Updates {
 public:
  explicit Updates(const ItemUpdate& item) : item_(item) {}

  /// Adds the item that has `values` for `axes`, if it `exists`.
  void add(llvm::ArrayRef<Expr> axes, llvm::ArrayRef<Expr> values, Expr exists) {
    const Tensor* out = item_.out;
    const Exprs own = substitute(Exprs{item_.distinct ? item_.overwrite().values[0] : item_.value,
                                       item_.lands, item_.offset},
                                 axes, values);
    Expr acts = exists & own[1];
    if (!item_.distinct && out->combiner != Combiner::Sum) {
      // An extreme only moves one way, so what does not beat even a stale copy changes nothing.
      // An element with thousands of items then takes few atomics.
      const Expr seen = read(out, own[2], acts);
      const Expr loses = out->combiner == Combiner::Max ? lt(own[0], seen) : gt(own[0], seen);
      const Expr beats = ~loses & ne(bits_of(own[0]), bits_of(seen));
      const Expr flag = acts->context->axis(acts->context->integer(2));
      tests_.emplace_back(Let{flag, cast(acts & beats, DType::Int64)});
      acts = ne(flag, 0);
    }
    Statement write = Atomic{out->combiner, out, own[2], own[0]};
    if (item_.distinct) write = Store{out, own[2], {own[0]}, {}};
    writes_.emplace_back(Branch{acts, {write}, {}});
  }

  Statements statements() const {
    Statements all = tests_;
    llvm::append_range(all, writes_);
    return all;
  }

 private:
  const ItemUpdate& item_;
  Statements tests_;
  Statements writes_;
};

/// Whether the last axis runs along rows of the result, and a thread can afford several items.
bool has_cheap_rows(const Group& group, const ItemUpdate& item) {
  const Exprs parts{item.value, item.lands, item.offset};
  return group.axes.size() > 1 && step_of(item.offset, group.axes.back()) == 1 &&
         llvm::none_of(parts, [](Expr e) { return e->has_loop; }) &&
         llvm::count_if(nodes_of(parts), [](Expr e) { return !e->uniform; }) <= kMaxRepeatedNodes;
}

/// A thread's share of `size` values. They lie far apart, so neighbouring threads stay neighbours.
struct Share {
  Share(Expr size, int count) : thread(size->context->axis(ceil_div(max(size, 0), count))) {
    for (int i = 0; i < count; ++i) {
      const Expr value = thread + thread[1] * i;
      const Expr var = size->context->axis(size);
      lets.emplace_back(Let{var, i == 0 ? value : min(value, size - 1)});
      vars.push_back(var);
      exists.push_back(i == 0 ? size->context->boolean(true) : lt(value, size));
    }
  }

  Expr thread;
  Statements lets;
  Exprs vars;
  Exprs exists;
};

Kernel row_kernel(const Group& group, const ItemUpdate& item) {
  const auto outer = llvm::ArrayRef<Expr>(group.axes).drop_back();
  const Share rows(count_of(group.context(), outer), kThreadRows);
  const Share columns(group.axes.back()[1], kThreadColumns);
  Statements body = rows.lets;
  llvm::append_range(body, columns.lets);
  Updates updates(item);
  for (int row = 0; row < kThreadRows; ++row) {
    Exprs at = new_axes(shape_of(outer));
    llvm::append_range(body, bind_axes(at, rows.vars[row]));
    at.emplace_back();
    for (int column = 0; column < kThreadColumns; ++column) {
      at.back() = columns.vars[column];
      updates.add(group.axes, at, rows.exists[row] & columns.exists[column]);
    }
  }
  llvm::append_range(body, updates.statements());
  return item_kernel(group, {rows.thread, columns.thread}, body, kItemThreads, kItemThreads);
}

Kernel element_kernel(const Group& group, const ItemUpdate& item) {
  Updates updates(item);
  updates.add({}, {}, group.context().boolean(true));
  return item_kernel(group, group.axes, updates.statements(), kItemThreads, kItemThreads);
}

}  // namespace

void rewrite_scatters(Relinker& relink) {
  ScatterSorter sorter(search_for_runs, kPieceSizes);
  relink.run([&](const Tensor&, Tensor& stage) -> const Tensor* {
    const bool has_atomics =
        is_float(stage.type) ? stage.combiner != Combiner::Sum : size_of(stage.type) >= 4;
    return has_colliding_points(stage) && !has_atomics ? sorter.replace(stage) : nullptr;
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
