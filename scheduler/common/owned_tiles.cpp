#include <llvm/ADT/StringExtras.h>

#include "ir/core/rewrite.h"
#include "scheduler/common/backend.h"
#include "scheduler/common/repack.h"
#include "scheduler/common/stages.h"
#include "scheduler/common/tile_sums.h"
#include "scheduler/cpu/write_out.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// A tile's positions, how many of them lie along the last axis if there are several axes, and its
/// bytes at each position. Order within a sum follows the first two, so they are the same on every
/// CPU.
struct TileSize {
  int64_t positions;
  int64_t width;
  int64_t bytes;
};
/// A CPU writes a tile out twice as fast in long rows, and many channels share an item's
/// arithmetic.
constexpr TileSize kCpuOwnedTile{512, 128, 512};
constexpr TileSize kCudaOwnedTile{64, 16, 512};
constexpr int64_t kMaxSharedBytes = 48 << 10;

llvm::SmallVector<int64_t, 3> tile_extents(size_t axes, const TileSize& size) {
  llvm::SmallVector<int64_t, 3> extents(axes, 1);
  if (axes == 0) return extents;
  extents.back() = axes == 1 ? size.positions : size.width;
  for (int64_t i = 0, left = size.positions / extents.back(); left > 1; ++i, left /= 2) {
    extents[axes - 2 - i % (axes - 1)] *= 2;
  }
  return extents;
}

int64_t local_bytes(const Kernel& kernel) {
  int64_t bytes = 0;
  for (const Tensor* local : kernel.locals)
    bytes += static_cast<int64_t>(llvm::alignTo(local->shape[0]->imm * size_of(local->type), 16));
  return bytes;
}

class TileOwner {
 public:
  TileOwner(const Group& group, Setting& setting)
      : group_(group),
        setting_(setting),
        context_(setting.context),
        cuda_(setting.target.is_cuda()),
        scatter_(group),
        size_(cuda_ ? kCudaOwnedTile : kCpuOwnedTile),
        extents_(tile_extents(scatter_.moving.size(), size_)),
        footprints_(group, scatter_, extents_, setting),
        kernels_(std::move(footprints_.kernels)) {
    for (const size_t axis : scatter_.channels) {
      const Expr channel = scatter_.writes[0].indices[axis];
      if (!lane_ || channel[1]->range.max >= lane_[1]->range.max) lane_ = channel;
    }
    if (lane_) {
      span_ = size_.bytes / size_of(group.stage->type);
      pack_channels();
    } else {
      lane_ = context_.axis(context_.integer(1));
    }
    scatter_.transform([&](llvm::ArrayRef<Expr> all) { return setting.flatten(all); });
  }

  std::vector<Kernel> run() {
    Kernel kernel = kernel_for(span_);
    for (int64_t span = span_ / 2; cuda_ && span > 0 && local_bytes(kernel) > kMaxSharedBytes;
         span /= 2) {
      kernel = kernel_for(span);
    }
    kernels_.push_back(std::move(kernel));
    return std::move(kernels_);
  }

 private:
  Kernel kernel_for(int64_t span) {
    TileSums tile(group_, scatter_, footprints_, extents_, lane_, span, setting_);
    Kernel& kernel = tile.kernel;
    kernel.body.push_back(cuda_ ? dealt_items(tile, setting_) : serial_items(tile));
    for (size_t output = 0; output < group_.outputs.size(); ++output) {
      const Tensor* out = group_.outputs[output];
      kernel.body.emplace_back(Branch{eq(tile.place.output, output), write_out(tile, out), {}});
      kernel.work = kernel.work + cast(product(context_, out->shape), DType::Float64);
    }

    std::vector<std::string> sides;
    for (const int64_t extent : extents_) sides.push_back(std::to_string(extent));
    if (span > 1) sides.push_back(std::to_string(span) + " channels");
    kernel.description = "scatter: a block owns a tile of " +
                         (sides.empty() ? "1" : llvm::join(sides, " x ")) +
                         ", and culls items by footprint";
    kernel.guards_stores = true;
    return std::move(kernel);
  }

  /// What an item reads for each channel is fetched for every tile that it touches. Unless that is
  /// one run of memory already, it is made so first.
  void pack_channels() {
    const auto is_scattered = [&](Expr e) {
      return e.is(Op::Load) && e.uses(lane_) && setting_.layouts.step(e, lane_) != 1;
    };
    Rewriter pack(context_, [&](Expr e, Rewriter&) {
      if (!e.uses(lane_) || e.is(Op::Reduce) || e.is(Op::Fold)) return e;
      const auto is_axis = [&](Expr var) { return llvm::is_contained(scatter_.axes, var); };
      const bool is_data = is_float(e->type) || e.is(Op::Load) || e.is(Op::Result);
      if (!is_data || !llvm::all_of(e->vars, is_axis)) return Expr();
      if (!e->has_loop && llvm::none_of(nodes_of(e), is_scattered)) return e;
      const Exprs axes = used_by(e, scatter_.axes);
      const Group copy = packed_copy(axes, e, llvm::find(axes, lane_) - axes.begin(), setting_);
      llvm::append_range(kernels_, map_group(copy, context_.boolean(true), setting_));
      return load(context_, copy.outputs[0], axes);
    });
    for (LoopScatter::Write& write : scatter_.writes) write.value = pack(write.value);
  }

  /// Copies the part of the tile that lies within `out`.
  Statements write_out(TileSums& tile, const Tensor* out) {
    Exprs indices = scatter_.writes[0].indices;
    for (size_t i = 0; i < scatter_.fixed.size(); ++i)
      indices[scatter_.fixed[i]] = tile.place.numbers[i];
    Exprs within, ends;
    for (size_t i = 0; i < extents_.size(); ++i) {
      within.push_back(context_.axis(context_.integer(extents_[i])));
      indices[scatter_.moving[i]] = tile.origin(i) + within.back();
      ends.push_back(min(extents_[i], out->shape[scatter_.moving[i]] - tile.origin(i)));
    }
    const Expr offset = setting_.layouts.offset(out, indices).to_expr(context_);
    const Expr sum = read(tile.sums, tile.slot(ravel(context_, within, shape_of(within))));

    const bool transposes =
        tile.span > 1 && !within.empty() && scatter_.moving.back() + 1 == out->rank();
    Statements body{Store{out, offset, {sum}, {}}};
    if (transposes) {
      const Expr x = within.pop_back_val();
      const auto first = [&](Expr e) { return substitute(e, {x, lane_}, {x[0], tile.first_lane}); };
      const Expr stride = address_polynomial(offset).split(lane_).first.to_expr(context_);
      const TransposedTile rows{
          tile.sums,   first(offset_of(sum)),           tile.pitch, extents_.back(),
          ends.back(), tile.end_lane - tile.first_lane, out,        first(offset),
          stride};
      body = cuda_ ? transposed_by_threads(tile, std::get<Store>(body[0]), x, ends.back())
                   : Statements{transpose_out(rows, stage_, tile.kernel, setting_)};
    }
    if (cuda_ && !transposes) {
      const Expr at = context_.axis(context_.integer(tile.positions));
      Expr inside = context_.boolean(true);
      for (size_t i = 0; i < within.size(); ++i) inside = inside & lt(within[i], ends[i]);
      Statements each = bind_axes(within, at);
      each.emplace_back(Branch{inside, std::move(body), {}});
      return {tile.own_lanes({tile.own_positions(at, std::move(each))})};
    }
    for (size_t i = within.size(); i-- > 0;) {
      body = {serial_loop(within[i], within[i][0], ends[i], 1, std::move(body))};
    }
    return transposes ? body : Statements{tile.own_lanes(std::move(body))};
  }

  Statements transposed_by_threads(const TileSums& tile, const Store& store, Expr x,
                                   Expr end) const {
    const int width = 16 / size_of(tile.sums->type);
    const Expr column = context_.axis(x[1] / width);
    const Expr row = context_.axis(tile.kernel.thread[1] / column[1]);
    Statements body = bind_axes({row, column}, tile.kernel.thread);
    Loop along = shared_loop(x, x[0], end, width, column, {store});
    along.step = {};
    body.emplace_back(shared_loop(lane_, tile.first_lane, tile.end_lane, 1, row, {along}));
    return body;
  }

  const Group& group_;
  Setting& setting_;
  Context& context_;
  const bool cuda_;
  LoopScatter scatter_;
  const TileSize size_;
  /// Powers of two.
  const llvm::SmallVector<int64_t, 3> extents_;
  Footprints footprints_;
  std::vector<Kernel> kernels_;

  /// The channel that lanes and threads run along, and the most of it that a block takes.
  Expr lane_;
  int64_t span_ = 1;
  const Tensor* stage_ = nullptr;
};

}  // namespace

std::vector<Kernel> owned_tile_kernels(const Group& group, Setting& setting) {
  return TileOwner(group, setting).run();
}

}  // namespace detfuse::scheduler
