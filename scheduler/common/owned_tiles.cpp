#include "scheduler/common/owned_tiles.h"

#include "ir/core/rewrite.h"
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

}  // namespace

OwnedTiles::OwnedTiles(const Group& group, const TileSize& size, Setting& setting)
    : group(group),
      scatter(group),
      extents(tile_extents(scatter.moving.size(), size)),
      footprints(group, scatter, extents, setting),
      kernels_(std::move(footprints.kernels)) {
  for (const size_t axis : scatter.channels) {
    const Expr channel = scatter.writes[0].indices[axis];
    if (!lane || channel[1]->range.max >= lane[1]->range.max) lane = channel;
  }
  if (lane) {
    span = size.bytes / size_of(group.stage->type);
    pack_channels(setting);
  } else {
    lane = setting.context.axis(setting.context.integer(1));
  }
  scatter.transform([&](llvm::ArrayRef<Expr> all) { return setting.flatten(all); });
}

/// What an item reads for each channel is fetched for every tile that it touches. Unless that is
/// one run of memory already, it is made so first.
void OwnedTiles::pack_channels(Setting& setting) {
  const auto is_scattered = [&](Expr e) {
    return e.is(Op::Load) && e.uses(lane) && setting.layouts.step(e, lane) != 1;
  };
  Rewriter pack(setting.context, [&](Expr e, Rewriter&) {
    if (!e.uses(lane) || e.is(Op::Reduce) || e.is(Op::Fold)) return e;
    const auto is_axis = [&](Expr var) { return llvm::is_contained(scatter.axes, var); };
    const bool is_data = is_float(e->type) || e.is(Op::Load) || e.is(Op::Result);
    if (!is_data || !llvm::all_of(e->vars, is_axis)) return Expr();
    if (!e->has_loop && llvm::none_of(nodes_of(e), is_scattered)) return e;
    const Exprs axes = used_by(e, scatter.axes);
    const Group copy = packed_copy(axes, e, llvm::find(axes, lane) - axes.begin(), setting);
    llvm::append_range(kernels_, schedule_group(copy, setting.context.boolean(true), setting));
    return load(setting.context, copy.outputs[0], axes);
  });
  for (LoopScatter::Write& write : scatter.writes) write.value = pack(write.value);
}

std::vector<Kernel> OwnedTiles::kernels_with(Kernel owner) {
  kernels_.push_back(std::move(owner));
  return std::move(kernels_);
}

Outcome own_tiles(const Request& request, const TileSize& size,
                  llvm::function_ref<Kernel(const OwnedTiles&)> owner) {
  if (ScatterParts(*request.group.stage).loops.empty())
    return request.decline("its items have no loops");
  OwnedTiles tiles(request.group, size, request.setting);
  return request.accept(tiles.kernels_with(owner(tiles)));
}

}  // namespace detfuse::scheduler
