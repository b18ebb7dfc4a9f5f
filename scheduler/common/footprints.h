#pragma once

#include "scheduler/common/backend.h"
#include "scheduler/fusion/loop_scatter.h"

/// The items of Scatters with loops, filed by the tiles of the result that they write.
///
/// An item's footprint is the box of tiles between its least and greatest indices, which running
/// its loops finds, without the channels. It is filed once, at the first level of a pyramid of ever
/// coarser grids on which it spans at most two cells a side. So a tile looks through a few cells of
/// each level, and memory does not depend on how large the footprints are.
namespace detfuse::scheduler {

class Footprints {
 public:
  /// A tile of one of the outputs, with its number along each fixed and then each moving axis.
  struct Tile {
    ir::Expr output;
    ir::Exprs numbers;
  };

  /// `extents` has a tile's size along each moving axis.
  Footprints(const Group& group, const LoopScatter& scatter, llvm::ArrayRef<int64_t> extents,
             Setting& setting);

  /// They file the items.
  std::vector<Kernel> kernels;

  ir::Expr tile_count() const { return firsts_.back(); }
  /// The tile at a position among those of all outputs. Its numbers are Vars that `lets` then bind.
  Tile tile_at(ir::Expr position, Statements& lets) const;

  /// Items are filed in an order that depends on the data alone. Those that may touch a tile are at
  /// one range of places for each value of two Vars: the level of the pyramid, and a cell near it.
  ir::Expr level;
  ir::Expr corner;
  ir::Expr place;
  std::pair<ir::Expr, ir::Expr> places_near(const Tile& tile) const;

  /// Runs `body`, with the item's axes bound, if the footprint at `place` holds `tile`.
  Statement if_touches(const Tile& tile, const Statements& body) const;

 private:
  ir::Expr cell_at(size_t output, ir::Expr cell_level, llvm::ArrayRef<ir::Expr> numbers) const;
  void measure(const Group& group, llvm::ArrayRef<int64_t> extents);
  void file(const Group& group);
  void add_kernels(const Group& like, llvm::ArrayRef<ir::Expr> axes,
                   llvm::ArrayRef<const ir::Tensor*> outputs, ir::Exprs values);

  const LoopScatter& scatter_;
  Setting& setting_;
  ir::Expr item_count_;
  /// For each output, its tiles along each fixed and moving axis, and the position of its first.
  std::vector<ir::Exprs> counts_;
  ir::Exprs firsts_;

  /// For each item: its cell, and its first and last tile along each moving axis.
  const ir::Tensor* cells_ = nullptr;
  std::vector<const ir::Tensor*> edges_;
  /// The items by cell, and the place among those of each cell's first.
  const ir::Tensor* order_ = nullptr;
  const ir::Tensor* starts_ = nullptr;
  /// The edges again, as a record for each place, so that culling reads one run of memory.
  const ir::Tensor* records_ = nullptr;
};

}  // namespace detfuse::scheduler
