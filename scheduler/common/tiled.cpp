#include "scheduler/common/tiled.h"

#include "ir/analysis/window.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/fusion/fusion.h"
#include "scheduler/passes/simplify_reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// The range of a block's share of a row.
constexpr int64_t kMaxWidth = 512;
constexpr int64_t kMinWidth = 256;
constexpr int64_t kLeastPart = 16;

}  // namespace

Tiler::Tiler(const Request& request)
    : group_(request.group),
      setting_(request.setting),
      nest_(group_, group_.tiled_values, setting_.layouts),
      x_(inner_axis(group_.axes)),
      request_(request),
      valid_(setting_.context.boolean(true)) {}

Outcome Tiler::run(int64_t most_bytes) {
  nest_.unroll_axes();
  if (!x_ || nest_.axes.back() != x_)
    return request_.decline("it has no long axis, or short ones that are too large to unroll");
  std::vector<Tile> wanted;
  for (const Tensor* map : group_.tiles) wanted.push_back(collect(map));
  fit_tiles(std::move(wanted), most_bytes);
  if (tiles_.empty()) return request_.decline("no window is known that fits in local memory");

  Kernel kernel = build();
  kernel.locals = locals_.locals;
  kernel.description = "elementwise, in tiles of " + std::to_string(width_) + " that keep";
  for (const Tile& tile : tiles_) {
    kernel.description += " " + std::to_string(tile.rows.size()) + " rows of " + tile.map->name;
  }
  return request_.accept(std::move(kernel));
}

/// Keeps those that fit, at the greatest width at which any does. So a tile of more rows, as more
/// channels make, is narrower.
void Tiler::fit_tiles(std::vector<Tile> wanted, int64_t most_bytes) {
  for (width_ = kMaxWidth; width_ >= kMinWidth; width_ /= 2) {
    int64_t bytes = 0;
    for (Tile& tile : wanted) {
      // A window may be three times as long as the range that reads it, with room for its edges.
      tile.capacity = 3 * width_ + 64;
      const int64_t own = tile.size() * size_of(tile.map->type);
      if (tile.rows.empty() || bytes + own > most_bytes) continue;
      bytes += own;
      tiles_.push_back(tile);
    }
    if (!tiles_.empty()) return;
  }
}

std::optional<Tiler::Padding> Tiler::padding_of(Expr begin, Expr end) const {
  const std::optional<Band> band = find_band(nest_);
  if (!band) return std::nullopt;
  const Exprs edges = finish({band->lo, band->hi});
  const auto within = [&](Expr edge) { return clamp(edge, begin, end); };
  const Expr lo = within(edges[0] / kAlignment * kAlignment);
  const Expr hi =
      select(lt(edges[0], edges[1]), within(ceil_div(edges[1], kAlignment) * kAlignment), lo);
  LoopNest outside = band->outside;
  outside.set_values(finish(outside.values()));
  return Padding{lo, hi, std::move(outside)};
}

Tiler::Tile Tiler::collect(const Tensor* map) {
  Tile tile;
  tile.map = map;
  for (const Expr e : nodes_of(nest_.values())) {
    if (!e.is(Op::Load) || e->tensor != map) continue;
    const auto indices = Access(e).indices;
    const std::optional<Window> window = window_of(indices, x_, nest_.axes);
    if (!window || (!tile.rows.empty() && window->axis != tile.axis)) continue;
    tile.axis = window->axis;
    valid_ = valid_ & window->valid;
    for (const Expr edge : window->edges) {
      if (!llvm::is_contained(tile.edges, edge)) tile.edges.push_back(edge);
    }
    Exprs row(indices.begin(), indices.end());
    row[tile.axis] = map->axes[tile.axis];
    if (!llvm::is_contained(tile.rows, row)) tile.rows.push_back(row);
    tile.loads[e] = llvm::find(tile.rows, row) - tile.rows.begin();
  }
  if (!tile.rows.empty()) choose_interleave(tile);
  return tile;
}

/// If the rows are the channels of interleaved pixels, a tile that is interleaved too is filled
/// in the order of its source's memory, so that the loads of a warp or a register are contiguous.
void Tiler::choose_interleave(Tile& tile) const {
  const Tensor& map = *tile.map;
  const int64_t count = std::ssize(tile.rows);
  for (size_t axis = 0; axis < map.rank(); ++axis) {
    if (axis == tile.axis || !map.shape[axis].equals(count)) continue;
    // They may be read in any order, as after a flip.
    std::vector<Exprs> channels(count, tile.rows[0]);
    for (int64_t channel = 0; channel < count; ++channel)
      channels[channel][axis] = literal(x_, channel);
    const auto is_interleaved = [&](Expr e) {
      return e.is(Op::Load) && setting_.layouts.step(e, map.axes[axis]) == 1 &&
             setting_.layouts.step(e, map.axes[tile.axis]) == count;
    };
    if (std::ranges::is_permutation(channels, tile.rows) &&
        llvm::any_of(nodes_of(map.body), is_interleaved)) {
      for (auto& [load, row] : tile.loads) row = tile.rows[row][axis]->imm;
      tile.rows = channels;
      tile.interleave = count;
      tile.interleaved_axis = axis;
    }
  }
  if (tile.interleave > 1 && !may_interleave(tile)) tile.interleave = 1;
}

Expr Tiler::element_at(const Tile& tile, int64_t row, Expr position) const {
  const Expr column = position / tile.interleave;
  Exprs indices = tile.rows[row];
  if (tile.interleave > 1) indices[tile.interleaved_axis] = position % tile.interleave;
  indices[tile.axis] = column;
  Rewriter by_position(setting_.context, [&](Expr e, Rewriter&) {
    const bool bounds = e.is(Op::Lt) && e[0] == column && e[1]->bounded() && !e[1].uses(position);
    return bounds ? lt(position, e[1] * tile.interleave) : Expr();
  });
  return by_position(finish(load(setting_.context, tile.map, indices))[0]);
}

Exprs Tiler::finish(llvm::ArrayRef<Expr> exprs) const {
  return setting_.flatten(
      inline_maps(exprs, [&](const Tensor* t) { return llvm::is_contained(group_.tiles, t); }));
}

/// A loop reads a wide window of its producer for each element, which is far dearer without a
/// tile. So a piece whose window is too long is cut into parts whose windows should fit.
Statements Tiler::row(Expr begin, Expr end) {
  if (!nest_.values()[0]->has_loop) return part(begin, end);
  Expr longest = literal(begin, 0);
  for (Tile& tile : tiles_) {
    find_window(tile, begin, end);
    longest = max(longest, tile.end - tile.begin);
  }
  const Expr count =
      max(1, min(width_ / kLeastPart, ceil_div(longest, tiles_[0].capacity * 3 / 4)));
  const Expr width = max(1, ceil_div(end - begin, count * kLeastPart)) * kLeastPart;
  const Expr number = setting_.context.axis(literal(begin, width_ / kLeastPart));
  const Expr first = min(end - 1, begin + number * width);
  Statements body = part(first, min(end, first + width));
  synchronise(body);
  const Expr parts = min(number[1], ceil_div(end - begin, width));
  return {serial_loop(number, number[0], parts, 1, std::move(body))};
}

Statements Tiler::part(Expr begin, Expr end) {
  Expr fits = finish(valid_)[0];
  Statements tiled;
  for (Tile& tile : tiles_) {
    tile.buffer = setting_.add_local(locals_, tile.map->type, tile.size());
    find_window(tile, begin, end);
    fits = fits & le(tile.end - tile.begin, tile.capacity);
    llvm::append_range(tiled, fill(tile));
  }
  synchronise(tiled);

  LoopNest nest = nest_;
  nest.set_values(finish(read_tiles(nest_.values())));
  tiled.push_back(tiled_loop(begin, end, nest));
  nest.set_values(finish(nest_.values()));
  return {Branch{fits, std::move(tiled), {untiled_loop(begin, end, nest)}}};
}

void Tiler::find_window(Tile& tile, Expr begin, Expr end) const {
  Exprs ends = substitute(tile.edges, x_, begin);
  llvm::append_range(ends, substitute(tile.edges, x_, end - 1));
  ends = finish(ends);
  Expr least = ends[0];
  Expr most = ends[0];
  for (const Expr edge : ends) {
    least = min(least, edge);
    most = max(most, edge);
  }
  const Expr size = tile.map->shape[tile.axis];
  tile.begin = max(0, min(least, size)) / kAlignment * kAlignment;
  tile.end = max(-1, min(most, size - 1)) + 1;
}

Statements Tiler::fill(const Tile& tile) const {
  Context& context = setting_.context;
  const Expr size = tile.map->shape[tile.axis];
  const Expr position = context.axis(size * tile.interleave);
  LoopNest nest = nest_;
  nest.stores.clear();
  for (int64_t row = 0; row < std::ssize(tile.rows); row += tile.interleave) {
    const Expr offset = position - tile.begin * tile.interleave + tile.start_of(row);
    nest.stores.push_back({tile.buffer, offset, {element_at(tile, row, position)}, {}});
  }
  nest.set_values(join_loops(nest.values()));
  return fill_loops(tile, position, nest);
}

Exprs Tiler::read_tiles(llvm::ArrayRef<Expr> exprs) const {
  Rewriter rewrite(setting_.context, [&](Expr e, Rewriter& self) {
    for (const Tile& tile : tiles_) {
      const auto found = tile.loads.find(e);
      if (found == tile.loads.end()) continue;
      const Access access(e);
      Expr column = self(e[tile.axis]) - tile.begin;
      // The lanes of a stencil read a run, which a clamp would hide.
      const bool is_run = !setting_.target.is_cuda() && step_of(column, x_) == 1;
      const Expr inside = is_run ? in_range(column, literal(column, tile.capacity)) : Expr();
      if (!is_run) column = min(tile.capacity - 1, max(0, column));
      const Expr offset = column * tile.interleave + tile.start_of(found->second);
      return select(self(access.mask), read(tile.buffer, offset, inside), self(access.fill));
    }
    return Expr();
  });
  return rewrite(exprs);
}

}  // namespace detfuse::scheduler
