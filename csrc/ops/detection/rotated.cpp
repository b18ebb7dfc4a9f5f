#include "csrc/ops/detection/rotated.h"

#include <numbers>

#include "csrc/detail/detection/ranked_rows.h"
#include "csrc/detail/detection/regions.h"
#include "csrc/detail/detection/rotated_box.h"
#include "ir/core/surrogate.h"

namespace detfuse {
namespace {

using detail::Bin;
using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::RotatedBoxes;
using detail::Source;

constexpr int kFields = 5;

/// One axis of a feature map, as a box sees it.
struct MapAxis {
  Expr size;
  /// The box's centre, and how far a step along its width or its height moves.
  Expr centre, by_u, by_v;

  /// From the box's centre to the map's middle, and from there to a little past its edge.
  Expr to_middle() const { return 0.5 * cast(size, centre->type) - centre; }
  Expr reach() const { return 0.5 * cast(size, centre->type) + detail::kSampleSlack; }
  /// In detectron2's order.
  detail::Taps taps(Expr u, Expr v) const { return {v * by_v + u * by_u + centre, size}; }
};

/// The samples of a bin, at (u, v) from the box's centre. The loops cover just the rows that cross
/// the map, and the part of each that does, so a huge box costs no more than the map.
detail::Samples open_samples(const Bin& row, const Bin& column, const MapAxis& y, const MapAxis& x,
                             Expr runs) {
  const Expr middle = y.to_middle() * y.by_v + x.to_middle() * x.by_v;
  const Expr reach = y.reach() * abs(y.by_v) + x.reach() * abs(x.by_v);
  const Bin::Step v = row.open_between(runs, middle - reach, middle + reach);

  // A row that is parallel to an edge meets it at infinity, on the side that it should.
  const auto crossings = [&](const MapAxis& axis) {
    const Expr distance = axis.to_middle() - v.position * axis.by_v;
    const Expr pace = 1 / axis.by_u;
    const Expr one = (distance - axis.reach()) * pace;
    const Expr other = (distance + axis.reach()) * pace;
    return std::pair(min(one, other), max(one, other));
  };
  const auto [from_y, to_y] = crossings(y);
  const auto [from_x, to_x] = crossings(x);
  const Bin::Step u = column.open_between(literal(runs, 1), max(from_y, from_x), min(to_y, to_x));
  return {v.var, u.var, y.taps(u.position, v.position), x.taps(u.position, v.position)};
}

Value kept_rotated(Builder& b, const Value& boxes, const Value& scores,
                   const std::optional<Value>& idxs, const Value& iou_threshold,
                   const std::optional<Value>& max_output) {
  const Source rows = box_rows(b, boxes, "boxes", kFields);
  const detail::RankedRows ranked(b, rows, scores, idxs, max_output);
  const DType type = detail::coordinate_type(rows.type());
  const Expr threshold = cast(b.scalar(iou_threshold, "iou_threshold"), type);
  const RotatedBoxes candidates(b, rows, type, [&](Expr place) { return ranked.row(place)[0]; });
  const Exprs shape{rows.shape[0]};
  const auto eligible = [&](Indices at) {
    return ge(candidates(at).solidity, 0) & ranked.has_score(at);
  };
  std::optional<Source> labels;
  if (idxs) labels = b.map(shape, [&](Indices at) { return ranked.label(at); });
  const auto conflict = [&](Indices earlier, Indices later) {
    const detail::RotatedBox one = candidates(earlier);
    const detail::RotatedBox other = candidates(later);
    const Expr overlaps = cores_meet(one, other, threshold) & gt(iou(one, other), threshold);
    return labels ? eq((*labels)(earlier), (*labels)(later)) & overlaps : overlaps;
  };
  return ranked.rows_of(b, suppress(b, shape, conflict, eligible, ranked.limit()));
}

}  // namespace

Value roi_align_rotated(const Value& input, const Boxes& boxes, const Shape& output_size,
                        const Value& spatial_scale, const Value& sampling_ratio) {
  Builder b("roi_align_rotated", input);
  const Source maps = feature_maps(b, List{input}, "input")[0];
  const detail::Binning binning(b, output_size, sampling_ratio);
  const detail::BoxTable table(b, boxes, maps.shape[0], kFields);
  const DType summed = compute_type(maps.type());
  const DType type = detail::promote(summed, table.type());
  const Expr scale = ir::detached(cast(b.scalar(spatial_scale, "spatial_scale"), type));
  const auto of_angle = [&](ir::MathFn fn) {
    return b.map(table.count(), [&](Indices at) {
      const Expr radians = table.field(at[0], 4, DType::Float64) * std::numbers::pi / 180;
      return detail::math(fn, cast(radians, type));
    });
  };
  const Source cosines = of_angle(ir::MathFn::Cos);
  const Source sines = of_angle(ir::MathFn::Sin);

  const Exprs shape{table.count(), maps.shape[1], b.integer(binning.rows),
                    b.integer(binning.columns)};
  return b.map_value(shape, [&](Indices at) {
    const auto scaled = [&](int field) { return table.field(at[0], field, type) * scale; };
    Expr finite = b.context().boolean(true);
    for (int i = 0; i < kFields; ++i)
      finite = finite & detail::is_finite(table.field(at[0], i, type));
    const MapAxis x{maps.shape[3], scaled(0) - 0.5, cosines(at[0]), sines(at[0])};
    const MapAxis y{maps.shape[2], scaled(1) - 0.5, -sines(at[0]), cosines(at[0])};
    const Bin column(binning.ratio, {-0.5 * scaled(2), scaled(2)}, at[3], x.size);
    const Bin row(binning.ratio, {-0.5 * scaled(3), scaled(3)}, at[2], y.size);
    const detail::Image image = table.image(at[0]);
    const auto open = [&](Expr runs) { return open_samples(row, column, y, x, runs); };
    const auto element = [&](Expr i, Expr j) { return maps({image.number, at[1], i, j}); };
    return cast(sample_mean(finite, image.known, row, column, summed, open, element), maps.type());
  });
}

Value box_iou_rotated(const Value& first, const Value& second) {
  Builder b("box_iou_rotated", {first, second});
  const Source rows = box_rows(b, first, "a", kFields);
  const Source columns = box_rows(b, second, "b", kFields);
  const DType type = detail::coordinate_type(rows.type(), columns.type());
  const RotatedBoxes one(b, rows, type, std::identity());
  const RotatedBoxes other(b, columns, type, std::identity());
  return b.map_value({rows.shape[0], columns.shape[0]}, [&](Indices at) {
    const detail::RotatedBox frame = one(at[0]);
    return iou(frame, other(at[1]));
  });
}

Value nms_rotated(const Value& boxes, const Value& scores, const Value& iou_threshold,
                  const std::optional<Value>& max_output) {
  Builder b("nms_rotated", {boxes, scores});
  return kept_rotated(b, boxes, scores, std::nullopt, iou_threshold, max_output);
}

Value batched_nms_rotated(const Value& boxes, const Value& scores, const Value& idxs,
                          const Value& iou_threshold, const std::optional<Value>& max_output) {
  Builder b("batched_nms_rotated", {boxes, scores, idxs});
  return kept_rotated(b, boxes, scores, idxs, iou_threshold, max_output);
}

}  // namespace detfuse
