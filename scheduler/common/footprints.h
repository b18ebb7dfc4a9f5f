#pragma once

#include "scheduler/common/backend.h"
#include "scheduler/fusion/loop_scatter.h"

/// How a tile of a Scatter's result finds the items that write to it.
///
/// An item's footprint is the box of tiles between its least and greatest indices, which running
/// its loops finds, without the channels. Items stand on "shelves", and a tile looks through only
/// some of those. There are two arrangements, and a call's sizes pick one.
///
/// - Direct, while tiles and items are few. Each family of items (LoopScatter) is a shelf, with a
///   footprint of its own, and every tile tests all of those. Nothing is sorted.
/// - Filed. An item goes to the first level of a pyramid of ever coarser grids on which it spans at
///   most two cells a side. A tile's shelves are the cells near it on each level, so memory does
///   not depend on how large the footprints are.
namespace detfuse::scheduler {

class Footprints {
 public:
  /// A tile: its position among those of all outputs, its output, and its number along each fixed
  /// and then each moving axis.
  struct Tile {
    ir::Expr position;
    ir::Expr output;
    ir::Exprs numbers;
  };

  /// `extents` has a tile's size along each moving axis. Along the last, it has `patches` equal
  /// parts that footprints tell apart. Up to `direct_tests` pairs of a tile and a family are tested
  /// directly.
  Footprints(const Group& group, const LoopScatter& scatter, llvm::ArrayRef<int64_t> extents,
             int patches, int64_t direct_tests, Setting& setting);

  ir::Expr tile_count() const { return firsts_.back(); }
  /// How many tiles the last outputs have, for as many of those as have at most `most` together.
  ir::Expr last_tiles(ir::Expr most) const;
  /// The tile at a position. It is all Vars, which `lets` then bind.
  Tile tile_at(ir::Expr position, std::vector<Let>& lets) const;

  // A back end's first kernel runs `measure` for each value of the Var `item`. If `direct` may
  // hold, it also stores the least and greatest edges of each family's records.

  ir::Expr item;
  Statements measure;
  /// An int32 record for each item and for each family. It has pairs of a first and a last: the
  /// positions of tiles, and then their numbers, or those of patches, along some axes.
  const ir::Tensor* item_records = nullptr;
  const ir::Tensor* family_records = nullptr;
  int64_t fields = 0;
  /// They come next, and file the items unless `direct`.
  std::vector<Kernel> filing;

  /// Uniform: the arrangement, and how many shelves a tile has.
  ir::Expr direct;
  ir::Expr shelves;
  /// False if no item on `shelf` touches `tile`.
  ir::Expr may_hold(const Tile& tile, ir::Expr shelf) const;
  /// A shelf's range of places. The order of places depends on the data and its sizes alone.
  std::pair<ir::Expr, ir::Expr> places_on(const Tile& tile, ir::Expr shelf) const;
  /// This and `overlap` read nothing unless `exists` holds, if that is set.
  ir::Expr item_at(ir::Expr place, ir::Expr exists = {}) const;

  /// Whether the footprint of item `number` meets `tile`, and if so its first and last patch there.
  struct Overlap {
    ir::Expr any;
    ir::Expr first, last;
  };
  Overlap overlap(const Tile& tile, ir::Expr number, ir::Expr exists = {}) const;

 private:
  /// Moving axes from this one on have a pair in a record. The positions stand for any before.
  size_t first_recorded_axis() const;
  Overlap overlap(const Tile& tile, const ir::Tensor* records, ir::Expr number,
                  ir::Expr exists) const;
  ir::Expr cell_at(size_t output, ir::Expr level, llvm::ArrayRef<ir::Expr> numbers) const;
  void add_measure(llvm::ArrayRef<int64_t> extents);
  void add_filing(const Group& group);

  const LoopScatter& scatter_;
  const int patches_;
  Setting& setting_;
  /// For each output, its tiles along each fixed and moving axis, and the position of its first.
  std::vector<ir::Exprs> counts_;
  ir::Exprs firsts_;

  /// The levels of the pyramid, and the runs of cells that a tile looks through on each.
  ir::Expr levels_;
  int64_t corners_ = 1;
  /// Each item's cell; the items by cell; and the place among those of each cell's first.
  const ir::Tensor* cells_ = nullptr;
  const ir::Tensor* order_ = nullptr;
  const ir::Tensor* starts_ = nullptr;
};

}  // namespace detfuse::scheduler
