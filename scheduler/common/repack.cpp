#include "scheduler/common/repack.h"

#include <llvm/ADT/MapVector.h>

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/common/separable.h"
#include "scheduler/common/transposed.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// An axis of a source, along which lanes are `stride` apart. Unless that is 1, a copy has it as
/// two: the quotient by the stride, which goes innermost, and the remainder.
struct LaneAxis {
  size_t axis;
  int64_t stride;

  /// The operands of a Load from the copy, for those of one from the source.
  Exprs in_copy(llvm::ArrayRef<Expr> operands, Expr lane) const;
};
using Sources = llvm::MapVector<const Tensor*, LaneAxis>;

/// `index` less its multiple of `lane`.
Expr rest_of(Expr index, Expr lane) {
  return address_polynomial(index).split(lane).second.to_expr(*lane->context);
}

/// The constant by which `lane` moves `index`, if that is 1 or if all else moves it less.
std::optional<int64_t> lane_stride(Expr index, Expr lane) {
  const std::optional<Polynomial> step = stride_along(address_polynomial(index), lane);
  const int64_t stride = step ? step->as_constant().value_or(0) : 0;
  if (stride == 1 || (stride > 1 && rest_of(index, lane)->range.within({0, stride - 1})))
    return stride;
  return std::nullopt;
}

Exprs LaneAxis::in_copy(llvm::ArrayRef<Expr> operands, Expr lane) const {
  Exprs result(operands.begin(), operands.end());
  if (stride == 1) return result;
  const Expr index = operands[axis];
  const bool passes = lane_stride(index, lane) == stride;
  result[axis] = passes ? lane : index / stride;
  result.insert(result.begin() + axis + 1, passes ? rest_of(index, lane) : index % stride);
  return result;
}

/// A table that is worked out from sizes alone is as regular as arithmetic is.
bool holds_data(const Tensor* tensor) {
  return !tensor->body ||
         llvm::any_of(nodes_of(tensor->body), [](Expr e) { return e.is(Op::Load); });
}

bool is_picked_by_data(Expr index, Expr along) {
  return llvm::any_of(nodes_of(index), [&](Expr e) {
    return e.is(Op::Load) && holds_data(e->tensor) &&
           (e.uses(along) || !stride_along(address_polynomial(index), along));
  });
}

/// The axis of its tensor that a Load walks along as `lane` does, if nothing else in it moves.
std::optional<LaneAxis> passed_through(Expr load, Expr lane) {
  const auto indices = Access(load).indices;
  const auto moves = [lane](Expr index) { return index.uses(lane); };
  const size_t axis = llvm::find_if(indices, moves) - indices.begin();
  if (llvm::count_if(indices, moves) != 1 || (axis == 0 && load->tensor->is_list()))
    return std::nullopt;
  const std::optional<int64_t> stride = lane_stride(indices[axis], lane);
  return stride ? std::optional(LaneAxis{axis, *stride}) : std::nullopt;
}

Sources sources_to_copy(const Group& group, Expr lane, Expr x, const Layouts& layouts) {
  Sources sources;
  for (const Expr e : nodes_of(group.values)) {
    if (!e.is(Op::Load) || !e.uses(lane) || !e.uses(x) || layouts.step(e, lane) == 1) continue;
    const std::optional<LaneAxis> lane_axis = passed_through(e, lane);
    const auto gathers = [x](Expr index) { return index.uses(x) && is_picked_by_data(index, x); };
    if (lane_axis && e->tensor->kind != Tensor::Kind::InputList &&
        llvm::any_of(Access(e).indices, gathers)) {
      sources.insert({e->tensor, *lane_axis});
    }
  }
  return sources;
}

Group copy_of(const Tensor* source, size_t axis, int64_t stride, Setting& setting) {
  Context& context = setting.context;
  Exprs shape = source->shape;
  shape[axis] = ceil_div(shape[axis], stride);
  if (stride > 1) shape.insert(shape.begin() + axis + 1, context.integer(stride));
  const Exprs at = new_axes(shape);
  Exprs from = at;
  Expr exists;
  if (stride > 1) {
    from[axis] = at[axis] * stride + at[axis + 1];
    from.erase(from.begin() + axis + 1);
    exists = lt(from[axis], source->shape[axis]);
  }
  return packed_copy(at, load(context, source, from, exists), axis, setting);
}

/// `load` without its place along the axis whose elements are adjacent, unless each step of a loop
/// looks that place up anew.
Expr row_of(Expr load, const Group& group, const Layouts& layouts) {
  Context& context = *load->context;
  const auto is_looked_up = [&](Expr e) {
    return e.is(Op::Load) && used_by(e, group.axes).size() < e->vars.size();
  };
  const Expr probe = context.axis(context.integer(INT32_MAX));
  for (size_t axis = 0; axis < Access(load).indices.size(); ++axis) {
    const auto at = [&](Expr index) {
      Exprs indices(Access(load).indices.begin(), Access(load).indices.end());
      indices[axis] = index;
      return ir::load(context, load->tensor, indices);
    };
    if (layouts.step(at(probe), probe) == 1 && llvm::none_of(nodes_of(load[axis]), is_looked_up))
      return at(probe[0]);
  }
  return load;
}

/// A uniform float64: how much of `sources` the group gathers.
Expr gathered(const Group& group, const Sources& sources, GatherCost cost, const Layouts& layouts) {
  Exprs reads;
  for (const Expr e : nodes_of(group.values)) {
    const auto source = sources.find(e.is(Op::Load) ? e->tensor : nullptr);
    if (source == sources.end()) continue;
    // Where the lanes have a stride, neighbouring results read other planes, and share no line.
    const bool by_rows = cost == GatherCost::Rows && source->second.stride == 1;
    reads.push_back(by_rows ? row_of(e, group, layouts) : e);
  }
  return total_cost(reads, group.axes,
                    [&](Expr e) { return llvm::is_contained(reads, e) ? 1 : 0; });
}

Repack plan_repack(const Group& group, Expr lane, const Sources& sources, GatherCost cost,
                   Setting& setting) {
  Context& context = setting.context;
  Repack repack{{}, group, lane, {}};
  llvm::DenseMap<const Tensor*, const Tensor*> packed;
  Expr copied = context.integer(0);
  for (const auto& [source, lane_axis] : sources) {
    const bool list = source->is_list();
    std::vector<Group>& copies = repack.copies.emplace_back();
    llvm::SmallVector<const Tensor*, 4> buffers;
    for (const Tensor* item : list ? llvm::ArrayRef<const Tensor*>(source->items) : source) {
      copies.push_back(copy_of(item, lane_axis.axis - (list ? 1 : 0), lane_axis.stride, setting));
      buffers.push_back(copies.back().outputs[0]);
      copied = copied + product(context, item->shape);
    }
    packed[source] = list ? context.choice(source->name, buffers) : buffers[0];
  }
  Rewriter redirect(context, [&](Expr e, Rewriter& self) {
    const Tensor* copy = e.is(Op::Load) ? packed.lookup(e->tensor) : nullptr;
    if (copy == nullptr) return Expr();
    const LaneAxis lane_axis = sources.find(e->tensor)->second;
    return context.make(Op::Load, e->type, lane_axis.in_copy(self(e->operands), lane), 0, copy);
  });
  repack.consumer.values = redirect(group.values);
  repack.pays = ge(lane[1], kMinTransposedLanes) &
                ge(gathered(group, sources, cost, setting.layouts), cast(copied, DType::Float64));
  return repack;
}

/// The lane axis of a repack, and the sources to copy for it. There may be none.
std::pair<Expr, Sources> find_repack(const Group& group, const Layouts& layouts) {
  // An axis along which most is contiguous already beats any that a copy could make so.
  const Expr ready = contiguous_outer_axis(group, layouts);
  // Short axes count too: a gather along them repeats for each lane all the same.
  const auto* const first = group.axes.begin();
  for (const Expr* x = group.axes.end(); x != first;) {
    for (const Expr* lane = --x; lane != first;) {
      if ((*--lane)[1]->range.max < kMinTransposedLanes || (ready && *lane != ready)) continue;
      const Sources sources = sources_to_copy(group, *lane, *x, layouts);
      if (!sources.empty()) return {*lane, sources};
    }
    if (!is_short(*x)) break;
  }
  // The innermost axis may be the one that passes through. A loop would gather it at every step.
  if (ready || group.axes.empty() || group.axes.back()[1]->range.max < kMinTransposedLanes ||
      llvm::none_of(group.values, [](Expr e) { return e->has_loop; })) {
    return {};
  }
  for (const Expr x : llvm::ArrayRef<Expr>(group.axes).drop_back()) {
    const Sources sources = sources_to_copy(group, group.axes.back(), x, layouts);
    if (!sources.empty()) return {group.axes.back(), sources};
  }
  return {};
}

}  // namespace

Group packed_copy(llvm::ArrayRef<Expr> axes, Expr value, size_t innermost, Setting& setting) {
  Layout layout = Layout::row_major(axes.size());
  std::rotate(&layout.order[innermost], &layout.order[innermost] + 1, layout.order.end());
  layout.unit_axis = static_cast<int>(innermost);
  layout.padding = 4;

  Group copy;
  copy.indices.assign(axes.begin(), axes.end());
  for (const size_t axis : layout.order) copy.axes.push_back(axes[axis]);
  copy.outputs = {setting.context.buffer("repack", value->type, shape_of(axes))};
  copy.values = {value};
  copy.stages = copy.outputs;
  copy.reason = "a gather reads its copy in contiguous runs";
  setting.layouts.set(copy.outputs[0], std::move(layout));
  return copy;
}

Expr repack_axis(const Group& group, const Layouts& layouts) {
  return find_repack(group, layouts).first;
}

Outcome repack_sources(const Request& request, GatherCost cost,
                       llvm::function_ref<std::vector<Kernel>(const Repack&, Expr)> build) {
  const auto [lane, sources] = find_repack(request.group, request.setting.layouts);
  if (!lane)
    return request.decline("no gather by data has an axis that a copy would make contiguous");
  const Repack repack = plan_repack(request.group, lane, sources, cost, request.setting);
  return request.accept_if(repack.pays,
                           "the gather reads less than a copy would, or its runs would be short",
                           [&](Expr taken) { return build(repack, taken); });
}

std::vector<Kernel> copy_kernels(llvm::ArrayRef<Group> copies, Setting& setting) {
  std::vector<Kernel> kernels;
  for (const Group& copy : copies) {
    if (count_of(setting.context, copy.axes).equals(0)) continue;
    const Expr axis = contiguous_outer_axis(copy, setting.layouts);
    kernels.push_back(axis ? setting.backend.transposed_kernel(copy, axis, setting)
                           : setting.backend.elementwise_kernel(copy, setting));
  }
  return kernels;
}

Kernel consumer_kernel(const Repack& repack, Setting& setting) {
  if (const std::optional<SeparableSum> sum = separable_sum_of(repack.consumer))
    return setting.backend.separable_kernel(repack.consumer, *sum, setting);
  return repack.lane_axis == repack.consumer.axes.back()
             ? setting.backend.elementwise_kernel(repack.consumer, setting)
             : setting.backend.transposed_kernel(repack.consumer, repack.lane_axis, setting);
}

}  // namespace detfuse::scheduler
