#include <llvm/ADT/StringExtras.h>

#include "ir/rewrite.h"
#include "ir/window.h"
#include "scheduler/footprints.h"
#include "scheduler/mapping.h"
#include "scheduler/repack.h"
#include "scheduler/stages.h"
#include "scheduler/write_out.h"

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
constexpr TileSize kCpuTile{512, 128, 512};
constexpr TileSize kCudaTile{64, 16, 512};
constexpr int kThreads = 64;
/// From this level on, a footprint has so many tiles that each should search for its own steps.
constexpr int64_t kFirstSearchedLevel = 2;

llvm::SmallVector<int64_t, 3> tile_extents(size_t axes, const TileSize& size) {
  llvm::SmallVector<int64_t, 3> extents(axes, 1);
  if (axes == 0) return extents;
  extents.back() = axes == 1 ? size.positions : size.width;
  for (int64_t i = 0, left = size.positions / extents.back(); left > 1; ++i, left /= 2) {
    extents[axes - 2 - i % (axes - 1)] *= 2;
  }
  return extents;
}

class TileOwner {
 public:
  TileOwner(const Group& group, Setting& setting)
      : group_(group),
        setting_(setting),
        context_(setting.context),
        cuda_(setting.target.is_cuda()),
        scatter_(group),
        size_(cuda_ ? kCudaTile : kCpuTile),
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
    // On CUDA, this spreads the positions that are written out together over the banks.
    pitch_ = span_ + (cuda_ ? thread_lanes() : 0);
    scatter_.transform([&](llvm::ArrayRef<Expr> all) { return setting.flatten(all); });
  }

  std::vector<Kernel> run() {
    const Pieces across(lane_, context_.integer(span_));
    first_lane_ = across.begin;
    end_lane_ = across.end;
    const Expr position = context_.axis(footprints_.tile_count());
    Exprs grid;
    for (const size_t axis : scatter_.channels) {
      if (scatter_.writes[0].indices[axis] != lane_)
        grid.push_back(scatter_.writes[0].indices[axis]);
    }
    grid.push_back(across.piece);
    grid.insert(cuda_ ? grid.begin() : grid.end(), position);
    kernel_ = new_kernel(group_, grid, cuda_ ? kThreads : 1);
    // Later outputs tend to be the smaller levels of a pyramid, whose tiles take longest.
    tile_ = footprints_.tile_at(cuda_ ? position[1] - 1 - position : position, kernel_.body);
    int64_t positions = 1;
    for (const int64_t extent : extents_) positions *= extent;
    sums_ = setting_.add_local(kernel_, group_.stage->type, positions * pitch_);

    // A thread has the same lanes throughout, so it waits for the others only to write out.
    const Expr at = context_.axis(context_.integer(positions));
    const Store clear{sums_, slot(at), {context_.integer(0, sums_->type)}, {}};
    kernel_.body.emplace_back(own_lanes({serial_loop(at, at[0], at[1], 1, {clear})}));
    kernel_.body.push_back(footprints_.for_each_item(tile_, {own_lanes(steps(0))}));
    if (cuda_) kernel_.body.emplace_back(Barrier{});
    for (size_t output = 0; output < group_.outputs.size(); ++output) {
      const Tensor* out = group_.outputs[output];
      kernel_.body.emplace_back(Branch{eq(tile_.output, output), write_out(out), {}});
      kernel_.work = kernel_.work + cast(product(context_, out->shape), DType::Float64);
    }

    std::vector<std::string> sides;
    for (const int64_t extent : extents_) sides.push_back(std::to_string(extent));
    if (span_ > 1) sides.push_back(std::to_string(span_) + " channels");
    kernel_.description = "scatter: a block owns a tile of " +
                          (sides.empty() ? "1" : llvm::join(sides, " x ")) +
                          ", and culls items by footprint";
    kernels_.push_back(std::move(kernel_));
    return std::move(kernels_);
  }

 private:
  int thread_lanes() const { return static_cast<int>(std::max<int64_t>(span_ / kThreads, 1)); }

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
      Exprs axes = scatter_.axes;
      llvm::erase_if(axes, [e](Expr axis) { return !e.uses(axis); });
      const Group copy =
          packed_copy("values", axes, e, llvm::find(axes, lane_) - axes.begin(), setting_);
      llvm::append_range(kernels_, map_group(copy, context_.boolean(true), setting_));
      return load(context_, copy.outputs[0], axes);
    });
    for (LoopScatter::Write& write : scatter_.writes) write.value = pack(write.value);
  }

  Loop own_lanes(Statements body) const {
    Loop lanes = cuda_ ? shared_loop(lane_, first_lane_, end_lane_, thread_lanes(), kernel_.thread,
                                     std::move(body))
                       : serial_loop(lane_, first_lane_, end_lane_, static_cast<int>(span_),
                                     std::move(body));
    lanes.step = {};
    lanes.tail_lanes = std::min(setting_.cpu_lanes(), lanes.lanes / 2);
    return lanes;
  }

  Expr slot(Expr position) const { return position * pitch_ + (lane_ - first_lane_); }
  Expr origin(size_t moving) const {
    return tile_.numbers[scatter_.fixed.size() + moving] * extents_[moving];
  }

  /// Whether a write is made, and in the tile.
  Expr lands(const LoopScatter::Write& write) const {
    Expr inside = write.mask;
    for (size_t i = 0; i < extents_.size(); ++i) {
      const Expr index = write.indices[scatter_.moving[i]];
      inside = inside & ge(index, origin(i)) & lt(index, origin(i) + extents_[i]);
    }
    return inside;
  }

  /// The loops from number `depth` in, for one item.
  Statements steps(size_t depth) const {
    if (depth == scatter_.loops.size()) return additions();
    const Expr loop = scatter_.loops[depth];
    const auto inner = llvm::ArrayRef<Expr>(scatter_.loops).drop_front(depth + 1);
    Statements body = steps(depth + 1);
    if (!inner.empty()) {
      Expr any = context_.boolean(false);
      for (const LoopScatter::Write& write : scatter_.writes) {
        Expr may = context_.boolean(true);
        for (const Expr test : conjuncts(lands(write))) {
          if (llvm::none_of(inner, [test](Expr var) { return test.uses(var); })) may = may & test;
        }
        any = any | may;
      }
      body = {Branch{any, std::move(body), {}}};
    }
    const auto [early, late] = skipped_steps(loop, inner);
    return {serial_loop(loop, loop[0] + early, loop[1] - late, 1, std::move(body))};
  }

  /// How many steps at each end of `loop` are sure to miss the tile, along any axis.
  std::pair<Expr, Expr> skipped_steps(Expr loop, llvm::ArrayRef<Expr> inner) const {
    const Expr zero = context_.integer(0);
    Expr early = zero;
    Expr late = zero;
    for (size_t i = 0; i < extents_.size(); ++i) {
      Window all{0, {}, context_.boolean(true)};
      for (const LoopScatter::Write& write : scatter_.writes) {
        const Expr index = write.indices[scatter_.moving[i]];
        Exprs outer(index->vars.begin(), index->vars.end());
        llvm::erase_if(outer, [inner](Expr var) { return llvm::is_contained(inner, var); });
        const std::optional<Window> own = window_of(index, loop, outer);
        all.valid = own ? all.valid & own->valid : context_.boolean(false);
        if (own) llvm::append_range(all.edges, own->edges);
      }
      if (all.valid.equals(0)) continue;
      const Expr side = context_.axis(
          select(ge(footprints_.level, kFirstSearchedLevel), context_.integer(2), zero));
      const Expr steps =
          steps_outside(all, loop, eq(side, 1), origin(i), origin(i) + extents_[i] - 1);
      const Exprs ends = reduce(side, {{Combiner::Max, select(eq(side, 0), steps, zero)},
                                       {Combiner::Max, select(eq(side, 1), steps, zero)}});
      const Expr length = max(loop[1] - loop[0], 0);
      early = max(early, clamp(ends[0], zero, length));
      late = max(late, clamp(ends[1], zero, length));
    }
    return {early, late};
  }

  Statements additions() const {
    Statements all;
    for (const LoopScatter::Write& write : scatter_.writes) {
      Expr position = context_.integer(0);
      for (size_t i = 0; i < extents_.size(); ++i) {
        position = position * extents_[i] + (write.indices[scatter_.moving[i]] & (extents_[i] - 1));
      }
      const Expr after = read(sums_, slot(position)) + write.value;
      all.emplace_back(Branch{lands(write), {Store{sums_, slot(position), {after}, {}}}, {}});
    }
    return all;
  }

  /// Copies the part of the tile that lies within `out`.
  Statements write_out(const Tensor* out) {
    Exprs indices = scatter_.writes[0].indices;
    for (size_t i = 0; i < scatter_.fixed.size(); ++i)
      indices[scatter_.fixed[i]] = tile_.numbers[i];
    Exprs within, ends;
    for (size_t i = 0; i < extents_.size(); ++i) {
      within.push_back(context_.axis(context_.integer(extents_[i])));
      indices[scatter_.moving[i]] = origin(i) + within.back();
      ends.push_back(min(extents_[i], out->shape[scatter_.moving[i]] - origin(i)));
    }
    const Expr offset = setting_.layouts.offset(out, indices).to_expr(context_);
    const Expr sum = read(sums_, slot(ravel(context_, within, shape_of(within))));

    const bool transposes =
        span_ > 1 && !within.empty() && scatter_.moving.back() + 1 == out->rank();
    Statements body{Store{out, offset, {sum}, {}}};
    if (transposes) {
      const Expr x = within.pop_back_val();
      const auto first = [&](Expr e) { return substitute(e, {x, lane_}, {x[0], first_lane_}); };
      const Expr stride = address_polynomial(offset).split(lane_).first.to_expr(context_);
      const TransposedTile rows{sums_,       first(offset_of(sum)),   pitch_, extents_.back(),
                                ends.back(), end_lane_ - first_lane_, out,    first(offset),
                                stride};
      body = cuda_ ? transposed_by_threads(std::get<Store>(body[0]), x, ends.back())
                   : Statements{transpose_out(rows, stage_, kernel_, setting_)};
    }
    for (size_t i = within.size(); i-- > 0;) {
      body = {serial_loop(within[i], within[i][0], ends[i], 1, std::move(body))};
    }
    return transposes ? body : Statements{own_lanes(std::move(body))};
  }

  Statements transposed_by_threads(const Store& store, Expr x, Expr end) const {
    const int width = 16 / size_of(sums_->type);
    const Expr column = context_.axis(x[1] / width);
    const Expr row = context_.axis(kernel_.thread[1] / column[1]);
    Statements body = bind_axes({row, column}, kernel_.thread);
    Loop along = shared_loop(x, x[0], end, width, column, {store});
    along.step = {};
    body.emplace_back(shared_loop(lane_, first_lane_, end_lane_, 1, row, {along}));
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

  /// The channel that lanes and threads run along, and a block's part of it.
  Expr lane_;
  Expr first_lane_;
  Expr end_lane_;
  int64_t span_ = 1;
  int64_t pitch_ = 1;
  Footprints::Tile tile_;
  const Tensor* sums_ = nullptr;
  const Tensor* stage_ = nullptr;
  Kernel kernel_;
};

}  // namespace

std::vector<Kernel> owned_tile_kernels(const Group& group, Setting& setting) {
  return TileOwner(group, setting).run();
}

}  // namespace detfuse::scheduler
