#include "scheduler/common/tiled.h"
#include "ir/core/rewrite.h"
#include "scheduler/cpu/schedules.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

constexpr int kInterleavedRegisters = 2;
constexpr int kFilterRegisters = 4;

class CacheTiler final : public Tiler {
 public:
  explicit CacheTiler(const Request& request) : Tiler(request) {}

 private:
  Kernel build() override {
    return patch_kernel(group_, nest_, width_, [&](Expr begin, Expr end) -> Statements {
      const std::optional<Padding> padding = padding_of(begin, end);
      if (!padding) return row(begin, end);
      const auto& [lo, hi, outside] = *padding;
      return {untiled_loop(begin, lo, outside), Branch{lt(lo, hi), row(lo, hi), {}},
              untiled_loop(hi, end, outside)};
    });
  }

  /// Lanes must treat all channels alike. The widest registers, and any that hold only pairs, pick
  /// from a plain row faster than they gather records.
  bool may_interleave(const Tile& tile) const override {
    if (size_of(tile.map->type) != 4 || tile.interleave == 2 || setting_.cpu_lanes() > 8)
      return false;
    const Expr position = setting_.context.axis(tile.map->shape[tile.axis] * tile.interleave);
    return llvm::none_of(nodes_of(element_at(tile, 0, position)), [&](Expr e) {
      return (e.is(Op::Div) || e.is(Op::Mod)) && e[0] == position;
    });
  }

  /// The source may end before the Map does, as a list's item can. With tail lanes, the runs that
  /// lie within it need no mask.
  Statements fill_loops(const Tile& tile, Expr position, const LoopNest& nest) const override {
    // A loop over the rows of a filter finds each weight once for all registers.
    const int registers = tile.interleave > 1          ? kInterleavedRegisters
                          : nest.values()[0]->has_loop ? kFilterRegisters
                                                       : 1;
    // Whole vectors are cheaper than a ragged end, and what lies past the window is never used.
    const Expr end = min(ceil_div(tile.end, kAlignment) * kAlignment, tile.map->shape[tile.axis]);
    return {wide_loop(position, tile.begin * tile.interleave, end * tile.interleave,
                      setting_.cpu_lanes(), registers, nest.statements())};
  }

  Loop tiled_loop(Expr begin, Expr end, const LoopNest& nest) const override {
    // From a plain row, lanes are picked one register at a time.
    if (llvm::any_of(tiles_, [](const Tile& tile) { return tile.interleave == 1; }))
      return untiled_loop(begin, end, nest);
    return wide_loop(x_, begin, end, setting_.cpu_lanes(), kInterleavedRegisters,
                     nest.statements());
  }

  Loop untiled_loop(Expr begin, Expr end, const LoopNest& nest) const override {
    return serial_loop(x_, begin, end, setting_.cpu_lanes(), nest.statements());
  }

  void synchronise(Statements&) const override {}
};

}  // namespace

Outcome tiled(const Request& request) { return tile_producers<CacheTiler>(request, kTileBytes); }

}  // namespace detfuse::scheduler::cpu
