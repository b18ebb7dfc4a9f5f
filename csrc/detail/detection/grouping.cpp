#include "csrc/detail/detection/grouping.h"

#include <limits>

namespace detfuse::detail {
namespace {

using ir::Combiner;
using Items = ir::Tensor::Items;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// A few passes over this many cells take about as long as sorting one point.
constexpr int64_t kCellsPerPoint = 16;

/// How many cells of the grid have room as slots. It never falls as the points grow.
Expr affordable_cells(const Cells& cells) {
  return min(cast(cells.nowhere, DType::Int64),
             min(cells.points() * kCellsPerPoint, INT32_MAX - 1));
}

}  // namespace

const Grouping& Grouping::of(Builder& b, const Source& coors, VoxelReduction first) {
  return b.trace().memo<Grouping>(coors.tensor, [&] {
    const Cells& cells =
        b.trace().memo<Cells>(coors.tensor, [&] { return Cells::of_rows(b, coors); });
    // Only a number of points that the host knows can choose the kernels.
    const bool may_mark = first == VoxelReduction::Max && !cells.shape.empty() &&
                          ir::counts_needed(cells.points()) == 0;
    return Grouping(b, coors.shape[1], cells,
                    may_mark ? eq(affordable_cells(cells), cast(cells.nowhere, DType::Int64))
                             : b.context().boolean(false));
  });
}

Grouping::Grouping(Builder& b, Expr columns, const Cells& cells, Expr by_cell)
    : cells_(cells), by_cell_(by_cell), runs_(b, cells, ~by_cell) {
  runs_.keep_keys_in_order(b);
  opened_ = count_openings(b);
  voxels_ = b.trace().program.add_count(b.op(), cast(all_opened() - 1, DType::Int64), cells.most);

  const Expr slot = b.domain(opened_.shape)[0];
  slots_ = b.source(b.context().scatter(b.op(), voxels_ + 1, slot, Combiner::Min,
                                        cast(slot, DType::Int32),
                                        ne(opened_(slot), lookup(opened_, slot - 1)),
                                        cast(opened_(slot) - 1, DType::Int64), Items::OneEach));
  coors = b.map({voxels_, columns}, [&](Indices at) {
    const Expr own = slot_of(at[0]);
    if (is_sorted()) return pick(at[1], runs_.row_at(own));
    const Expr number = select(by_cell, cast(own, cells.nowhere->type), runs_.key_at(own));
    return pick(at[1], cells.row_of_number(number));
  });

  number_points(b);
  inverse = b.map(cells.points(),
                  [&](Indices at) { return clamp(voxel_of(at[0]), b.integer(-1), voxels_ - 1); });
}

void Grouping::number_points(Builder& b) {
  const auto voxel_in = [&](Expr slot) {
    const Expr opened = lookup(opened_, slot);
    return select(ne(opened, all_opened()), opened - 1, literal(opened, -1));
  };
  const Expr place = b.domain(cells_.points())[0];
  by_sort_ = b.source(b.context().scatter(b.op(), cells_.points(), place, Combiner::Max,
                                          voxel_in(place), b.context().boolean(true),
                                          runs_.point_at(place), Items::OneEach));
  by_marks_ = b.map(cells_.points(),
                    [&](Indices at) { return voxel_in(cast(cells_.keys[0](at), DType::Int64)); });
}

Source Grouping::count_openings(Builder& b) const {
  const Expr points = cells_.points();
  const auto starts_run = [&](Expr place) {
    return select(lt(place, points), runs_.starts_at(place),
                  eq(place, 0) | ~runs_.is_dropped(place - 1));
  };
  if (is_sorted()) return running_count(b, points + 1, starts_run);

  const Expr cells = affordable_cells(cells_);
  const Expr point = b.domain(points)[0];
  const Expr one = b.context().integer(1, DType::Int32);
  const Source marks = b.source(b.context().scatter(b.op(), cells, point, Combiner::Max, one,
                                                    b.context().boolean(true),
                                                    cast(cells_.keys[0](point), DType::Int64)));
  return running_count(b, select(by_cell_, cells, points) + 1, [&](Expr slot) {
    return select(by_cell_, eq(marks(slot, by_cell_ & lt(slot, cells), one), one),
                  starts_run(slot));
  });
}

Source Grouping::reduce(Builder& b, VoxelReduction reduction, const Source& rows,
                        Expr channels) const {
  const auto feature = [&](Expr point, Expr channel) {
    return cast(lookup(rows, {point, channel}), compute_type(rows.type()));
  };
  const bool greatest = reduction == VoxelReduction::Max;
  const Source totals = combine(b, greatest ? Combiner::Max : Combiner::Sum, channels,
                                [&](Expr point, Expr, Expr channel) {
                                  const Expr value = feature(point, channel);
                                  const Expr least = literal(value, -kInfinity);
                                  return greatest ? select(gt(value, least), value, least) : value;
                                });
  // Taken point by point, a sum has a plain gather through `inverse` for its gradient.
  b.with_gradient(totals, [&] {
    const Exprs item = b.domain({rows.shape[0], channels});
    const Exprs cell{inverse(item[0]), item[1]};
    Expr counts = b.context().boolean(true);
    if (greatest) {
      const Source winners = first_points(b, b.detached(totals), feature);
      counts = eq(lookup(winners, cell), cast(item[0], DType::Int32));
    }
    return b.source(b.context().scatter(b.op(), totals.shape, item, Combiner::Sum,
                                        feature(item[0], item[1]), counts, cell));
  });
  if (reduction != VoxelReduction::Mean) return totals;
  const Source counts = sizes(b);
  return b.map(totals.shape,
               [&](Indices at) { return totals(at) / cast(counts(at[0]), totals.type()); });
}

Source Grouping::combine(Builder& b, Combiner combiner, Expr channels, Term term) const {
  const Exprs item = b.domain({cells_.points(), channels});
  const auto over = [&](Expr point, Expr voxel, Expr exists, Items items) {
    return b.source(b.context().scatter(b.op(), {voxels_, item[1][1]}, item, combiner,
                                        term(point, voxel, item[1]), exists, {voxel, item[1]},
                                        items));
  };
  if (!is_sorted()) return over(item[0], voxel_of(item[0]), b.context().boolean(true), Items::Any);
  const Expr voxel = cast(opened_(item[0]), DType::Int64) - 1;
  return over(runs_.point_at(item[0]), voxel, lt(voxel, voxels_), Items::Ordered);
}

Source Grouping::first_points(Builder& b, const Source& wanted, Feature feature) const {
  return combine(b, Combiner::Min, wanted.shape[1], [&](Expr point, Expr voxel, Expr channel) {
    const Expr number = cast(point, DType::Int32);
    return select(eq(feature(point, channel), lookup(wanted, {voxel, channel})), number,
                  literal(number, INT32_MAX));
  });
}

Source Grouping::sizes(Builder& b) const {
  if (is_sorted())
    return b.map(voxels_, [&](Indices at) { return slot_of(at[0] + 1) - slot_of(at[0]); });
  const Expr point = b.domain(cells_.points())[0];
  return b.source(b.context().scatter(b.op(), voxels_, point, Combiner::Sum,
                                      b.context().integer(1, DType::Int32),
                                      b.context().boolean(true), voxel_of(point)));
}

Expr Grouping::voxel_of(Expr point) const {
  const Expr voxel = select(by_cell_, by_marks_(point, by_cell_), by_sort_(point, ~by_cell_));
  // The bound shows that a sort by voxel needs only 32-bit keys.
  return cast(min(voxel, INT32_MAX - 1), DType::Int64);
}

Expr Grouping::all_opened() const { return lookup(opened_, opened_.shape[0] - 1); }

Expr Grouping::slot_of(Expr voxel) const {
  return clamp(cast(slots_(voxel), DType::Int64), literal(voxel, 0), opened_.shape[0] - 1);
}

}  // namespace detfuse::detail
