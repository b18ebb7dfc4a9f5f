#include "scheduler/repack.h"

#include <llvm/ADT/MapVector.h>

#include "ir/rewrite.h"
#include "scheduler/cost.h"
#include "scheduler/transposed.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Each source to copy, and which of its axes to put innermost.
using Sources = llvm::MapVector<const Tensor*, size_t>;

/// A table that is worked out from sizes alone is as regular as arithmetic is.
bool holds_data(const Tensor* tensor) {
  return !tensor->body ||
         llvm::any_of(nodes_of(tensor->body), [](Expr e) { return e.is(Op::Load); });
}

bool comes_from_data(Expr index, Expr along) {
  return llvm::any_of(nodes_of(index), [&](Expr e) {
    return e.is(Op::Load) && holds_data(e->tensor) &&
           (e.uses(along) || !stride_along(address_polynomial(index), along));
  });
}

/// The axis of its tensor that a Load walks along as `lane` does, if nothing else in it moves.
std::optional<size_t> passed_through(Expr load, Expr lane) {
  const auto indices = Access(load).indices;
  const auto moves = [lane](Expr index) { return index.uses(lane); };
  const size_t axis = llvm::find_if(indices, moves) - indices.begin();
  if (llvm::count_if(indices, moves) != 1 || (axis == 0 && load->tensor->is_list()) ||
      stride_along(address_polynomial(indices[axis]), lane) != Polynomial(1)) {
    return std::nullopt;
  }
  return axis;
}

Sources sources_to_copy(const Group& group, Expr lane, Expr x, const Layouts& layouts) {
  Sources sources;
  for (const Expr e : nodes_of(group.values)) {
    if (!e.is(Op::Load) || !e.uses(lane) || !e.uses(x) || layouts.step(e, lane) == 1) continue;
    const std::optional<size_t> axis = passed_through(e, lane);
    const auto gathers = [x](Expr index) { return index.uses(x) && comes_from_data(index, x); };
    if (axis && e->tensor->kind != Tensor::Kind::InputList &&
        llvm::any_of(Access(e).indices, gathers)) {
      sources.insert({e->tensor, *axis});
    }
  }
  return sources;
}

Repack build(const Group& group, Expr lane, const Sources& sources, Setting& setting) {
  Context& context = setting.context;
  Repack repack{{}, group, lane, {}};
  llvm::DenseMap<const Tensor*, const Tensor*> packed;
  Expr copied = context.integer(0);
  for (const auto& [source, axis] : sources) {
    const bool list = source->is_list();
    std::vector<Group>& copies = repack.copies.emplace_back();
    llvm::SmallVector<const Tensor*, 4> buffers;
    for (const Tensor* item : list ? llvm::ArrayRef<const Tensor*>(source->items) : source) {
      const Exprs at = new_axes(item->shape);
      copies.push_back(
          packed_copy(item->name, at, load(context, item, at), axis - (list ? 1 : 0), setting));
      buffers.push_back(copies.back().outputs[0]);
      copied = copied + product(context, item->shape);
    }
    packed[source] = list ? context.choice(source->name, buffers) : buffers[0];
  }
  Rewriter redirect(context, [&](Expr e, Rewriter& self) {
    const Tensor* copy = e.is(Op::Load) ? packed.lookup(e->tensor) : nullptr;
    return copy ? context.make(Op::Load, e->type, self(e->operands), 0, copy) : Expr();
  });
  repack.consumer.values = redirect(group.values);
  const Expr reads = total_cost(group.values, group.axes, [&](Expr e) {
    return e.is(Op::Load) && packed.count(e->tensor) != 0 ? 1 : 0;
  });
  repack.pays = ge(lane[1], kMinTransposedLanes) & ge(reads, cast(copied, DType::Float64));
  return repack;
}

}  // namespace

Group packed_copy(std::string name, llvm::ArrayRef<Expr> axes, Expr value, size_t innermost,
                  Setting& setting) {
  Layout layout = Layout::row_major(axes.size());
  std::rotate(&layout.order[innermost], &layout.order[innermost] + 1, layout.order.end());
  layout.unit_axis = static_cast<int>(innermost);
  layout.padding = 4;

  Group copy;
  copy.indices.assign(axes.begin(), axes.end());
  for (const size_t axis : layout.order) copy.axes.push_back(axes[axis]);
  copy.outputs = {setting.context.buffer(std::move(name), value->type, shape_of(axes))};
  copy.values = {value};
  copy.ops = {"repack"};
  copy.reason = "a gather reads its copy in contiguous runs";
  setting.layouts.set(copy.outputs[0], std::move(layout));
  return copy;
}

std::optional<Repack> plan_repack(const Group& group, Setting& setting) {
  // An axis along which most is contiguous already beats any that a copy could make so.
  const Expr ready = contiguous_outer_axis(group, setting.layouts);
  // Short axes count too: a gather along them repeats for each lane all the same.
  const auto* const first = group.axes.begin();
  for (const Expr* x = group.axes.end(); x != first;) {
    for (const Expr* lane = --x; lane != first;) {
      if ((*--lane)[1]->range.max < kMinTransposedLanes || (ready && *lane != ready)) continue;
      const Sources sources = sources_to_copy(group, *lane, *x, setting.layouts);
      if (!sources.empty()) return build(group, *lane, sources, setting);
    }
    if (!is_short(*x)) break;
  }
  return std::nullopt;
}

}  // namespace detfuse::scheduler
