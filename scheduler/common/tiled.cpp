#include "scheduler/common/tiled.h"

#include <llvm/ADT/MapVector.h>

#include "ir/analysis/window.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/fusion/fusion.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

constexpr int kTiledThreads = 128;
/// A block's share of a row, and the longest window that a tile holds for it.
constexpr int64_t kWidth = 512;
constexpr int64_t kCapacity = 3 * kWidth + 64;
constexpr int64_t kLeastPart = 16;
/// Windows start at a multiple of this, so that the loads that fill them can be aligned.
constexpr int64_t kAlignment = 16;
constexpr int kWovenRegisters = 2;

/// The rows of one Map that a block keeps. They share one window.
struct Tile {
  const Tensor* map = nullptr;
  size_t axis = 0;
  Exprs edges;
  /// The Map's indices for each row, with its own Var at `axis`.
  std::vector<Exprs> rows;
  /// Each Load that the tile serves, and its row.
  llvm::MapVector<Expr, int64_t> loads;

  /// How many neighbouring rows are interleaved in the buffer, along which of the Map's axes.
  int64_t weave = 1;
  size_t woven_axis = 0;
  const Tensor* buffer = nullptr;
  Expr begin;
  Expr end;

  int64_t size() const { return std::ssize(rows) * kCapacity; }
  int64_t start_of(int64_t row) const { return row / weave * weave * kCapacity + row % weave; }
};

class Tiler {
 public:
  Tiler(const Group& group, Setting& setting)
      : group_(group),
        setting_(setting),
        nest_(group, group.tiled_values, setting.layouts),
        x_(stream_axis(group.axes)),
        valid_(setting.context.boolean(true)) {}

  std::optional<Kernel> run() {
    nest_.unroll_axes();
    if (!x_ || nest_.axes.back() != x_) return std::nullopt;
    int64_t bytes = 0;
    for (const Tensor* map : group_.tiles) {
      Tile tile = collect(map);
      const int64_t own = tile.size() * size_of(map->type);
      if (tile.rows.empty() || bytes + own > kMaxLocalBytes) continue;
      bytes += own;
      tiles_.push_back(std::move(tile));
    }
    if (tiles_.empty()) return std::nullopt;

    Kernel kernel = cuda() ? cuda_kernel() : cpu_kernel();
    kernel.locals = locals_.locals;
    kernel.description = "elementwise, in tiles of " + std::to_string(kWidth) + " that keep";
    for (const Tile& tile : tiles_) {
      kernel.description += " " + std::to_string(tile.rows.size()) + " rows of " + tile.map->name;
    }
    return kernel;
  }

 private:
  bool cuda() const { return setting_.target.is_cuda(); }

  Kernel cpu_kernel() {
    return patch_kernel(group_, nest_, kWidth,
                        [&](Expr begin, Expr end) { return banded_row(begin, end); });
  }

  /// `row`, with no tiles for the CPU vectors or the CUDA blocks that a mask makes all padding.
  Statements banded_row(Expr begin, Expr end) {
    const std::optional<Band> band = find_band(nest_);
    if (!band) return row(begin, end);
    const Exprs edges = finish({band->lo, band->hi});
    const auto within = [&](Expr edge) { return clamp(edge, begin, end); };
    const Expr lo = within(edges[0] / kAlignment * kAlignment);
    const Expr hi =
        select(lt(edges[0], edges[1]), within(ceil_div(edges[1], kAlignment) * kAlignment), lo);
    Nest outside = band->outside;
    outside.set_values(finish(outside.values()));
    if (cuda()) return {Branch{lt(lo, hi), row(begin, end), {loop(x_, begin, end, outside)}}};
    return {loop(x_, begin, lo, outside), Branch{lt(lo, hi), row(lo, hi), {}},
            loop(x_, hi, end, outside)};
  }

  Kernel cuda_kernel() {
    // Pieces of even width leave no block nearly idle.
    const Expr width = max(x_[1], 1);
    const Pieces columns(x_, max(1, ceil_div(ceil_div(width, ceil_div(width, kWidth)), 32)) * 32);
    Exprs grid = nest_.axes;
    grid.back() = columns.piece;
    Kernel kernel = new_kernel(group_, grid, kTiledThreads);
    thread_ = kernel.thread;
    llvm::append_range(kernel.body, banded_row(columns.begin, columns.end));
    return kernel;
  }

  Tile collect(const Tensor* map) {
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
    if (!tile.rows.empty()) choose_weave(tile);
    return tile;
  }

  /// If the rows are the channels of interleaved pixels, a tile that is interleaved too is filled
  /// in the order of its source's memory, so that the loads of a warp or a register are contiguous.
  void choose_weave(Tile& tile) const {
    const Tensor& map = *tile.map;
    const int64_t count = std::ssize(tile.rows);
    for (size_t axis = 0; axis < map.rank(); ++axis) {
      if (axis == tile.axis || !map.shape[axis].equals(count)) continue;
      const auto in_order = [&](const auto& row) {
        Exprs expected = tile.rows[0];
        expected[axis] = literal(x_, row.index());
        return row.value() == expected;
      };
      const auto is_woven = [&](Expr e) {
        return e.is(Op::Load) && setting_.layouts.step(e, map.axes[axis]) == 1 &&
               setting_.layouts.step(e, map.axes[tile.axis]) == count;
      };
      if (llvm::all_of(llvm::enumerate(tile.rows), in_order) &&
          llvm::any_of(nodes_of(map.body), is_woven)) {
        tile.weave = count;
        tile.woven_axis = axis;
      }
    }
    if (tile.weave > 1 && !cuda() && !suits_registers(tile)) tile.weave = 1;
  }

  /// Whether a woven tile is faster on the CPU. Its lanes must treat all channels alike, and the
  /// widest registers pick from a plain row faster than they gather records.
  bool suits_registers(const Tile& tile) const {
    if (size_of(tile.map->type) != 4 || tile.weave < 3 || setting_.cpu_lanes() > 8) return false;
    const Expr position = setting_.context.axis(tile.map->shape[tile.axis] * tile.weave);
    return llvm::none_of(nodes_of(element_at(tile, 0, position)), [&](Expr e) {
      return (e.is(Op::Div) || e.is(Op::Mod)) && e[0] == position;
    });
  }

  /// What a tile holds at `position` of the rows that are woven from `row` on.
  Expr element_at(const Tile& tile, int64_t row, Expr position) const {
    const Expr column = position / tile.weave;
    Exprs indices = tile.rows[row];
    if (tile.weave > 1) indices[tile.woven_axis] = position % tile.weave;
    indices[tile.axis] = column;
    Rewriter by_position(setting_.context, [&](Expr e, Rewriter&) {
      const bool bounds = e.is(Op::Lt) && e[0] == column && e[1]->bounded() && !e[1].uses(position);
      return bounds ? lt(position, e[1] * tile.weave) : Expr();
    });
    return by_position(finish(load(setting_.context, tile.map, indices))[0]);
  }

  /// `exprs` as a kernel evaluates them, with nothing taken from a tile.
  Exprs finish(llvm::ArrayRef<Expr> exprs) const {
    return setting_.flatten(
        inline_maps(exprs, [&](const Tensor* t) { return llvm::is_contained(group_.tiles, t); }));
  }

  Loop loop(Expr var, Expr begin, Expr end, const Nest& nest, int lanes = 0) const {
    if (!cuda()) return serial_loop(var, begin, end, setting_.cpu_lanes(), nest.statements());
    return shared_loop(var, begin, end, lanes != 0 ? lanes : cuda_lanes(nest, var), thread_,
                       nest.statements());
  }

  /// A loop reads a wide window of its producer for each element, which is far dearer without a
  /// tile. So a piece whose window is too long is cut into parts whose windows should fit.
  Statements row(Expr begin, Expr end) {
    if (!nest_.values()[0]->has_loop) return part(begin, end);
    Expr longest = literal(begin, 0);
    for (Tile& tile : tiles_) {
      find_window(tile, begin, end);
      longest = max(longest, tile.end - tile.begin);
    }
    const Expr count = max(1, min(kWidth / kLeastPart, ceil_div(longest, kCapacity * 3 / 4)));
    const Expr width = max(1, ceil_div(end - begin, count * kLeastPart)) * kLeastPart;
    const Expr number = setting_.context.axis(literal(begin, kWidth / kLeastPart));
    const Expr first = min(end - 1, begin + number * width);
    Statements body = part(first, min(end, first + width));
    if (cuda()) body.emplace_back(Barrier{});
    const Expr parts = min(number[1], ceil_div(end - begin, width));
    return {serial_loop(number, number[0], parts, 1, std::move(body))};
  }

  Statements part(Expr begin, Expr end) {
    Expr fits = finish(valid_)[0];
    Statements tiled;
    for (Tile& tile : tiles_) {
      tile.buffer = setting_.add_local(locals_, tile.map->type, tile.size());
      find_window(tile, begin, end);
      fits = fits & le(tile.end - tile.begin, kCapacity);
      tiled.push_back(fill(tile));
    }
    if (cuda()) tiled.emplace_back(Barrier{});
    Nest nest = nest_;
    nest.set_values(finish(read_tiles(nest_.values())));
    // A CPU picks from a plain row one register at a time.
    const bool wide = !cuda() && llvm::all_of(tiles_, [](const Tile& t) { return t.weave > 1; });
    tiled.push_back(
        wide ? wide_loop(x_, begin, end, setting_.cpu_lanes(), kWovenRegisters, nest.statements())
             : loop(x_, begin, end, nest));
    nest.set_values(finish(nest_.values()));
    return {Branch{fits, std::move(tiled), {loop(x_, begin, end, nest, 1)}}};
  }

  void find_window(Tile& tile, Expr begin, Expr end) const {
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

  Statement fill(const Tile& tile) const {
    Context& context = setting_.context;
    const Expr size = tile.map->shape[tile.axis];
    const Expr position = context.axis(size * tile.weave);
    Nest nest = nest_;
    nest.stores.clear();
    for (int64_t row = 0; row < std::ssize(tile.rows); row += tile.weave) {
      const Expr offset = position - tile.begin * tile.weave + tile.start_of(row);
      nest.stores.push_back({tile.buffer, offset, {element_at(tile, row, position)}, {}});
    }
    const Expr begin = tile.begin * tile.weave;
    // Whole vectors are cheaper than a ragged end, and what lies past the window is never used.
    const Expr end = min(ceil_div(tile.end, kAlignment) * kAlignment, size) * tile.weave;
    // The source may end before the Map does, as a list's item can. With tail lanes, the runs that
    // lie within it need no mask.
    if (!cuda()) {
      return wide_loop(position, begin, end, setting_.cpu_lanes(),
                       tile.weave > 1 ? kWovenRegisters : 1, nest.statements());
    }
    Nest sources = nest;
    for (Store& store : sources.stores) store.offset = context.integer(0);
    return loop(position, begin, end, nest, cuda_lanes(sources, position));
  }

  Exprs read_tiles(llvm::ArrayRef<Expr> exprs) const {
    Rewriter rewrite(setting_.context, [&](Expr e, Rewriter& self) {
      for (const Tile& tile : tiles_) {
        const auto found = tile.loads.find(e);
        if (found == tile.loads.end()) continue;
        const Access access(e);
        const Expr column = min(kCapacity - 1, max(0, self(e[tile.axis]) - tile.begin));
        return select(self(access.mask),
                      read(tile.buffer, column * tile.weave + tile.start_of(found->second)),
                      self(access.fill));
      }
      return Expr();
    });
    return rewrite(exprs);
  }

  const Group& group_;
  Setting& setting_;
  Nest nest_;
  Expr x_;
  Expr valid_;
  Expr thread_;
  std::vector<Tile> tiles_;
  Kernel locals_;
};

}  // namespace

std::optional<Kernel> tiled_kernel(const Group& group, Setting& setting) {
  return group.tiles.empty() ? std::nullopt : Tiler(group, setting).run();
}

}  // namespace detfuse::scheduler
