#include "scheduler/common/transposed.h"

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/common/repack.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Each value that differs between lanes takes registers, so a loop that is shared has only so
/// many.
constexpr int64_t kMaxLaneValues = 32;

}  // namespace

Expr contiguous_outer_axis(const Group& group, const Layouts& layouts) {
  const Expr x = inner_axis(group.axes);
  const auto contiguous_along = [&](Expr axis, Expr other) {
    return nominal_cost(group.values, group.axes, [&](Expr e) {
      return e.is(Op::Load) && e.uses(other) && layouts.step(e, axis) == 1 ? 1 : 0;
    });
  };
  for (const Expr axis : group.axes) {
    if (!x || axis == x) break;
    if (axis[1]->range.max >= kMinTransposedLanes &&
        contiguous_along(axis, x) > contiguous_along(x, axis)) {
      return axis;
    }
  }
  return {};
}

Outcome transpose_loads(const Request& request,
                        llvm::function_ref<std::vector<Kernel>(Expr, Expr)> build) {
  const Expr axis = contiguous_outer_axis(request.group, request.setting.layouts);
  if (!axis) return request.decline("no outer axis has more contiguous loads than the innermost");
  if (repack_axis(request.group, request.setting.layouts))
    return request.decline("one of its gathers is strided along that axis unless it is repacked");
  return request.accept_if(ge(axis[1], kMinTransposedLanes),
                           "the contiguous axis is too short to fill the lanes",
                           [&](Expr taken) { return build(axis, taken); });
}

Transposer::Transposer(const Group& group, Expr lane_axis, Setting& setting)
    : group_(group),
      setting_(setting),
      context_(setting.context),
      nest_(group, setting.flatten(group.values), setting.layouts),
      lane_(lane_axis) {
  nest_.merge_axes(&lane_);
  const Polynomial offset = address_polynomial(nest_.stores[0].offset);
  Polynomial run(1);
  for (const Expr axis : llvm::reverse(nest_.axes)) {
    if (axis == lane_ || stride_along(offset, axis) != run) break;
    inner_.insert(inner_.begin(), axis);
    run = run * address_polynomial(axis[1]);
  }
  depth_ = count_of(context_, inner_);
}

void Transposer::fit_tiles(int64_t span, int64_t bytes) {
  int64_t each = 0;
  for (const Store& store : nest_.stores) each += size_of(store.tensor->type);
  while (span * (capacity_ + 1) * each > bytes) capacity_ /= 2;
}

Exprs Transposer::outer_axes() const {
  Exprs axes(nest_.axes.begin(), nest_.axes.end() - inner_.size());
  axes.erase(llvm::find(axes, lane_));
  return axes;
}

std::pair<Pieces, Pieces> Transposer::start_kernel(int64_t span, int threads, const Pieces* batch) {
  const Pieces across(lane_, context_.integer(span));
  const Pieces down(context_.axis(depth_), context_.integer(capacity_));
  Exprs grid = outer_axes();
  if (batch != nullptr) grid.back() = batch->piece;
  grid.append({across.piece, down.piece});
  kernel_ = new_kernel(group_, grid, threads);
  kernel_.description = "transposed: " + std::to_string(span) + " lanes on an outer axis";
  return {across, down};
}

Statements Transposer::fill_tiles(int64_t size, Expr offset) {
  Statements stores;
  for (const Store& store : nest_.stores) {
    stores.emplace_back(
        Store{setting_.add_local(kernel_, store.tensor->type, size), offset, store.values, {}});
  }
  return stores;
}

bool Transposer::gathers() const {
  return llvm::any_of(nodes_of(nest_.values()), [&](Expr e) {
    return e.is(Op::Read) && e.uses(lane_) && step_of(offset_of(e), lane_).value_or(2) > 1;
  });
}

bool Transposer::shares_loops() const {
  const Exprs values = nest_.values();
  const Expr size = lane_[1];
  if (!values[0]->has_loop || size->range.max < kMinSharingLanes ||
      (size.is(Op::Const) && size->imm % kGroupLanes != 0) || gathers()) {
    return false;
  }
  const auto is_own = [&](Expr e) { return is_float(e->type) && e.uses(lane_); };
  const auto cost = [&](bool own) {
    return nominal_cost(values, nest_.axes,
                        [&](Expr e) { return is_own(e) == own ? weight_of(e) : 0; });
  };
  return llvm::count_if(nodes_of(values), is_own) <= kMaxLaneValues && cost(false) > cost(true);
}

Expr Transposer::lane_stride(const Store& store) const {
  return address_polynomial(store.offset).split(lane_).first.to_expr(context_);
}

Expr Transposer::output_offset(const Store& store, Expr c, Expr t) const {
  const Exprs zeros(inner_.size(), context_.integer(0));
  return substitute(substitute(store.offset, inner_, zeros), lane_, c) + t;
}

}  // namespace detfuse::scheduler
