#include "scheduler/cpu/item_loops.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// A part must be worth a thread, and have several items for each element that it clears and
/// merges.
constexpr int64_t kLeastPartItems = 32768;
constexpr int64_t kItemsPerElement = 4;
constexpr int64_t kMostTables = 16;

}  // namespace

ItemLoops::ItemLoops(const Group& group, const Setting& setting)
    : group_(group), lanes_(setting.cpu_lanes()) {
  const Exprs flat =
      setting.flatten(llvm::ArrayRef<Expr>(group.values).take_front(group.stage->rank() + 2));
  const ScatterParts item(flat, group.stage->rank());
  value_ = item.value;
  mask_ = item.mask;
  indices_.assign(item.indices.begin(), item.indices.end());
}

bool ItemLoops::passes_through(size_t axis) const {
  const Expr index = indices_[axis];
  return llvm::is_contained(group_.axes, index) && llvm::count(indices_, index) == 1;
}

Expr ItemLoops::first_free_axis() const {
  for (const Expr axis : group_.axes) {
    if (axis[1]->range.max > 1 && llvm::count(indices_, axis) != 1) return axis;
  }
  return {};
}

Expr ItemLoops::parts() const {
  Context& context = group_.context();
  const Tensor* out = group_.stage;
  const Expr one = context.integer(1);
  const Expr axis = first_free_axis();
  if (!axis) return one;
  const Expr price = max(0, product(context, out->shape)) * kItemsPerElement + kLeastPartItems;
  const Expr parts = max(1, min(min(count_of(context, group_.axes) / price, axis[1]), kMostTables));
  // Rows that pass through can be shared out for nothing.
  return out->rank() > 0 && passes_through(0) ? select(lt(out->shape[0], parts), parts, one)
                                              : parts;
}

Expr ItemLoops::room_for_parts() const {
  Context& context = group_.context();
  return min(product(context, group_.stage->shape) * kMostTables,
             count_of(context, group_.axes) / kItemsPerElement);
}

Statements ItemLoops::within(llvm::ArrayRef<AxisRange> box, Visit visit, AxisRange part,
                             Statements on_miss) const {
  llvm::DenseMap<Expr, AxisRange> ranges;
  if (part.begin) ranges[first_free_axis()] = part;
  Expr lands = mask_;
  Statements body;
  Exprs at = indices_;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    const Expr index = indices_[axis];
    const Expr size = group_.stage->shape[axis];
    const Expr end = min(box[axis].end, size);
    if (passes_through(axis)) {
      ranges[index] = {box[axis].begin, min(end, index[1])};
    } else {
      lands = lands & in_range(index - box[axis].begin, max(end - box[axis].begin, 0));
      // As a Var it is known to be in range, and needs no clamp.
      at[axis] = group_.context().axis(size);
      body.emplace_back(Let{at[axis], index});
    }
  }
  const auto loop = [&](Expr axis, int lanes, Statements inside) {
    const AxisRange range = ranges.count(axis) != 0 ? ranges[axis] : AxisRange{axis[0], axis[1]};
    return serial_loop(axis, range.begin, range.end, lanes, std::move(inside));
  };

  // If the last axis only moves along a row of the result, the row's elements fill the lanes.
  llvm::ArrayRef<Expr> axes = group_.axes;
  const auto moves = [&](Expr e) { return e.uses(axes.back()); };
  if (!at.empty() && !axes.empty() && at.back() == axes.back() && !moves(lands) &&
      llvm::count_if(indices_, moves) == 1) {
    body.emplace_back(loop(axes.back(), lanes_, visit(at)));
    axes = axes.drop_back();
  } else {
    llvm::append_range(body, visit(at));
  }
  body = {Branch{lands, std::move(body), std::move(on_miss)}};
  for (const Expr axis : llvm::reverse(axes)) body = {loop(axis, 1, std::move(body))};
  return body;
}

Store ItemLoops::update(const Tensor* table, Expr offset) const {
  const Combiner combiner = group_.stage->combiner;
  // The extreme of several copies of one value is that value.
  const bool replaces = combiner != Combiner::Sum && value_->uniform;
  return {table, offset, {combine(combiner, replaces ? start() : read(table, offset), value_)}, {}};
}

Expr ItemLoops::start() const {
  const Tensor* out = group_.stage;
  return group_.context().constant(identity(out->combiner, out->type), out->type);
}

}  // namespace detfuse::scheduler::cpu
