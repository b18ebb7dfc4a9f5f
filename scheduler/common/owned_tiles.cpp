#include "scheduler/common/owned_tiles.h"

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/common/repack.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

llvm::SmallVector<int64_t, 3> tile_extents(size_t axes, const TileSize& size) {
  llvm::SmallVector<int64_t, 3> extents(axes, 1);
  if (axes == 0) return extents;
  extents.back() = axes == 1 ? size.positions : size.width;
  for (int64_t i = 0, left = size.positions / extents.back(); left > 1; ++i, left /= 2) {
    extents[axes - 2 - i % (axes - 1)] *= 2;
  }
  return extents;
}

/// The longest channel, or else an axis of one value.
Expr lane_of(const LoopScatter& scatter, Context& context) {
  Expr lane;
  for (const size_t axis : scatter.channels) {
    const Expr channel = scatter.writes[0].indices[axis];
    if (!lane || channel[1]->range.max >= lane[1]->range.max) lane = channel;
  }
  return lane ? lane : context.axis(context.integer(1));
}

}  // namespace

OwnedTiles::OwnedTiles(const Group& group, const TileSize& size, Setting& setting)
    : group(group),
      scatter(group),
      extents(tile_extents(scatter.moving.size(), size)),
      lane(lane_of(scatter, setting.context)),
      span(scatter.channels.empty() ? 1 : size.bytes / size_of(group.values[0]->type)),
      packing(pack_channels(setting)),
      weighted(has_weights()),
      patches(weighted ? size.patches : 1),
      footprints(group, scatter, extents, patches, size.direct_tests, setting) {
  scatter.transform([&](llvm::ArrayRef<Expr> all) { return setting.flatten(all); });
}

/// What an item reads for each channel is fetched for every tile that it touches. Unless that is
/// one run of memory already, it is made so first.
std::vector<Kernel> OwnedTiles::pack_channels(Setting& setting) {
  std::vector<Kernel> kernels;
  const auto is_scattered = [&](Expr e) {
    return e.is(Op::Load) && e.uses(lane) && setting.layouts.step(e, lane) != 1;
  };
  Rewriter pack(setting.context, [&](Expr e, Rewriter&) {
    if (!e.uses(lane) || e.is(Op::Reduce) || e.is(Op::Fold)) return e;
    const auto is_axis = [&](Expr var) { return llvm::is_contained(scatter.axes, var); };
    const bool is_data = is_float(e->type) || e.is(Op::Load) || e.is(Op::Result);
    const bool widens = e.is(Op::Cast) && is_half(e[0]->type);
    if (!is_data || widens || !llvm::all_of(e->vars, is_axis)) return Expr();
    if (!e->has_loop && llvm::none_of(nodes_of(e), is_scattered)) return e;
    const Exprs axes = used_by(e, scatter.axes);
    const Group copy = packed_copy(axes, e, llvm::find(axes, lane) - axes.begin(), setting);
    llvm::append_range(kernels, e->has_loop
                                    ? schedule_group(copy, setting.context.boolean(true), setting)
                                    : copy_kernels(copy, setting));
    return load(setting.context, copy.outputs[0], axes);
  });
  for (LoopScatter::Write& write : scatter.writes) write.value = pack(write.value);
  return kernels;
}

Kernel OwnedTiles::measuring_kernel(Expr piece, int threads) const {
  Kernel kernel = new_kernel(group, llvm::ArrayRef<Expr>(piece), threads);
  kernel.work = total_cost(expressions_of(footprints.measure), footprints.item);
  kernel.description = "the footprints of a scatter's items";
  kernel.reason = "each tile looks through them";
  return kernel;
}

std::pair<Expr, Expr> OwnedTiles::split(const LoopScatter::Write& write) const {
  const Expr value = write.value;
  if (!value.uses(lane)) return {literal(value, 1), value};
  if (value.is(Op::Mul) && !value[1].uses(lane) && !uses_any(value[0], scatter.loops))
    return {value[0], value[1]};
  return {value, literal(value, 1)};
}

bool OwnedTiles::has_weights() const {
  const Expr factor = split(scatter.writes[0]).first;
  return span > 1 && !extents.empty() && !uses_any(factor, scatter.loops) &&
         llvm::all_of(scatter.writes, [&](const auto& w) { return split(w).first == factor; });
}

Outcome own_tiles(const Request& request, const TileSize& size,
                  llvm::function_ref<std::vector<Kernel>(const OwnedTiles&)> build) {
  if (ScatterParts(*request.group.stage).loops.empty())
    return request.decline("its items have no loops");
  return request.accept(build(OwnedTiles(request.group, size, request.setting)));
}

}  // namespace detfuse::scheduler
