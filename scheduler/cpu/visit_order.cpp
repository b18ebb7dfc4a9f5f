#include "scheduler/cpu/visit_order.h"

#include "ir/core/rewrite.h"
#include "scheduler/cpu/write_out.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// Indices count up to this in a key, so that several fit one word.
constexpr int64_t kMaxKey = (1 << 20) - 1;
/// Sorting an item costs next to nothing beside this many operations.
constexpr double kLeastItemWork = 16384;
constexpr int64_t kLeastItems = 64;
/// Items that read windows of a plane are taken in bands of this many rows, from left to right, so
/// that those which follow each other overlap.
constexpr int64_t kBandRows = 16;

/// A Load of whole rows, in a loop, at a place that data picks for each `item`. Null if none.
Expr gather_by(const Group& group, Expr item, Expr lane, const Layouts& layouts) {
  const auto is_loop = [&](Expr var) { return !llvm::is_contained(group.axes, var); };
  for (const Expr e : nodes_of(group.values)) {
    if (!e.is(Op::Load) || llvm::none_of(e->vars, is_loop) || layouts.step(e, lane) != 1) continue;
    const std::vector<Expr> parts = nodes_of(Access(e).indices);
    if (llvm::any_of(parts, [&](Expr part) { return part.is(Op::Load) && part.uses(item); }) &&
        llvm::none_of(parts, [](Expr part) { return part->has_loop || part.is(Op::Carry); })) {
      return e;
    }
  }
  return {};
}

/// The indices of `load` in the middle of an item's work, at the first step of each loop.
Exprs place_of(Expr load, const Group& group, Expr item) {
  const auto moves = [item](Expr index) { return index.uses(item) && index->vars.size() > 1; };
  const auto indices = Access(load).indices;
  int64_t band = llvm::count_if(indices, moves) > 1 ? kBandRows : 1;
  Exprs keys;
  for (Expr index : indices) {
    if (!index.uses(item)) continue;
    if (moves(index)) index = index / std::exchange(band, 1);
    // A loop's bounds may use the Vars before it.
    for (const Expr var : llvm::reverse(index->vars)) {
      if (var == item) continue;
      index = substitute(index, var, llvm::is_contained(group.axes, var) ? var[1] / 2 : var[0]);
    }
    keys.push_back(clamp(index, literal(index, 0), literal(index, kMaxKey)));
  }
  return keys;
}

}  // namespace

std::vector<Kernel> in_order_of_source(Kernel kernel, Expr calls, const Group& group, Expr lane,
                                       Setting& setting) {
  Context& context = setting.context;
  const Expr item = group.axes[0];
  Let* const let = std::get_if<Let>(&kernel.body.front());
  const Expr gather =
      let && let->var == item ? gather_by(group, item, lane, setting.layouts) : Expr();
  if (!gather || gather->tensor->kind == Tensor::Kind::InputList) return {kernel};

  Expr large = context.boolean(false);
  const Tensor* source = gather->tensor;
  for (const Tensor* part :
       source->is_list() ? llvm::ArrayRef<const Tensor*>(source->items) : source)
    large = large | outgrows_cache(part, setting);
  const Expr sorts = calls & large & ge(item[1], kLeastItems) & le(item[1], INT32_MAX) &
                     ge(kernel.work, cast(item[1], DType::Float64) * kLeastItemWork);
  if (sorts.equals(0)) return {kernel};

  Group sorting;
  sorting.axes = sorting.indices = {item};
  sorting.values = place_of(gather, group, item);
  sorting.stage = context.sort("visit order", item, sorting.values);
  sorting.stages = sorting.outputs = {sorting.stage};
  sorting.reason = "a gather visits its items in the order of its source";
  std::vector<Kernel> kernels = schedule_group(sorting, sorts, setting);

  const Expr sorted = load(context, sorting.stage, let->value, sorts, let->value);
  let->value = setting.flatten(clamp(sorted, item[0], item[1] - 1))[0];
  kernels.push_back(std::move(kernel));
  return kernels;
}

}  // namespace detfuse::scheduler::cpu
