// The detection ops, with features, scores or points from earlier steps.

#include "tests/fuzz/draft.h"

namespace detfuse::fuzz {
namespace {

/// [count, 4] around an image of about `side`; or [count, 5], if there are `images` to choose from.
Array box_array(Draft& d, int64_t count, int64_t side, DType type, int64_t images = -1) {
  const auto extent = static_cast<double>(std::min<int64_t>(side, d.large ? 40 : 12));
  const std::vector<double> corners = d.numbers(2 * count, -2, static_cast<double>(side), type);
  const std::vector<double> sides = d.numbers(2 * count, -0.5, extent, type, true);
  const bool loose = images >= 0 && d.one_in(8);
  const std::vector<double> owners =
      d.numbers(count, 0, static_cast<double>(images + (loose ? 1 : 0)), DType::Int32, !loose);
  std::vector<double> rows;
  for (int64_t i = 0; i < 2 * count; i += 2) {
    if (images >= 0) rows.push_back(owners[i / 2]);
    rows.insert(rows.end(),
                {corners[i], corners[i + 1], corners[i] + sides[i], corners[i + 1] + sides[i + 1]});
  }
  return d.array({count, images >= 0 ? 5 : 4}, type, rows);
}

/// [rows..., 4].
Value boxes_for(Draft& d, const Shape& rows, DType type) {
  Shape shape = rows;
  shape.emplace_back(2);
  if (rows.size() == 1 && !rows[0].is_counted()) {
    return d.input(box_array(d, Draft::most(rows[0]), 20, type));
  }
  const Value corner = d.filling(shape, 0, 20, type);
  return cat({corner, corner + d.filling(shape, 0, 12, type)}, -1);
}

/// An operand with `rank` axes, each at most as long as `most` says.
Value cropped(Draft& d, const Sizes& most, int64_t growth) {
  Value x = d.real_operand(std::ssize(most), growth);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (Draft::most(x.size(axis)) > most[axis]) x = slice(x, axis, {{}, most[axis]});
  }
  return x;
}

/// [rows, columns].
Value records(Draft& d, int64_t columns, int64_t growth) {
  const Value flat = d.real_operand(1, growth);
  const Value rows = floor_divide(flat.size(0), columns);
  return reshape(slice(flat, 0, {{}, rows * columns}), {rows, columns});
}

Value pooled(Draft& d) {
  const Value x = cropped(d, {3, d.large ? 140 : 20, 200, 200}, 1);
  const Sizes sizes = Draft::most(x.shape());
  const int64_t side = std::max(sizes[2], sizes[3]);
  const DType type = compute_type(x.dtype());
  std::vector<Array> items(!x.size(0).is_counted() && d.one_in(2) ? sizes[0] : 0);
  for (Array& item : items) item = box_array(d, d.between(0, 2), side, type);
  const Boxes boxes = items.empty()
                          ? Boxes(d.input(box_array(d, d.between(0, 6), side, type, sizes[0])))
                          : Boxes(d.input(items));
  const Shape bins{d.between(1, 3), d.pick({1, 2, 4, 7})};
  const int64_t ratio = d.pick({2, -1, -1});
  if (!d.one_in(3))
    return roi_align(x, boxes, bins, d.real(d.pick({1.0, 0.5})), ratio, d.one_in(2));
  const Value half = x(Ellipsis{}, Slice{{}, {}, 2}, Slice{{}, {}, 2});
  return multiscale_roi_align({x, half}, boxes, bins, {1.0, 0.5}, ratio, d.one_in(2), 5, 1);
}

/// A user's own pooling, in one of several styles, which may read out of range.
Value own_pooled(Draft& d) {
  const Value x = cropped(d, {d.large ? 140 : 20, 200, 200}, 1);
  const DType type = compute_type(x.dtype());
  const int64_t regions = d.between(0, 4);
  const Value starts = d.data({regions, 2}, -2, 8, type);
  const Value lengths = d.data({regions, 2}, -1, d.one_in(3) ? 20 : 4, type, true);
  const Sizes bins{d.between(1, 3), d.pick({1, 2, 7})};
  const int64_t fixed = d.pick({0, 0, 2, 5, 17});
  const int64_t style = d.between(0, 2);
  const bool masked = d.one_in(2);
  const bool clamped = !d.one_in(8);
  const bool channels_last = d.one_in(3);
  const auto sum_along = [&](int axis, const Value& k, const Value& bin, const auto& at) {
    const Value length = lengths(k, axis);
    const Value samples = fixed > 0 ? Value(fixed) : to(ceil(length), DType::Int64);
    return reduce(d.graph, 0, samples, [&](const Value& i) {
      const Value place = starts(k, axis) + (bin + (i + 0.5) / samples) * length;
      const Value low = to(floor(place), DType::Int64);
      const auto tap = [&](const Value& index) {
        return at(clamped ? clamp(index, 0, x.size(axis + 1) - 1) : index);
      };
      const Value a = tap(low);
      const Value b = tap(minimum(low, 1000) + 1);
      const Value part = place - floor(place);
      const Value blend = style == 0   ? (1 - part) * a + part * b
                          : style == 1 ? a + part * (b - a)
                                       : (a + b) / length;
      return masked ? where(place >= 0, blend, 0) : blend;
    });
  };
  const Shape shape = channels_last ? Shape{starts.size(0), bins[0], bins[1], x.size(0)}
                                    : Shape{starts.size(0), x.size(0), bins[0], bins[1]};
  return compute(d.graph, shape, [&](const Values& at) {
    const size_t row = channels_last ? 1 : 2;
    return sum_along(0, at[0], at[row], [&](const Value& i) {
      return sum_along(1, at[0], at[row + 1], [&](const Value& j) {
        return to(load(x, {at[channels_last ? 3 : 1], i, j}), type);
      });
    });
  });
}

Value sampled(Draft& d) {
  const Value x = cropped(d, {3, d.large ? 140 : 20, 200, 200}, 1);
  const Value grid =
      d.filling({x.size(0), d.between(0, 4), d.between(1, 9), 2}, -1.3, 1.3, x.dtype());
  const char* mode = d.pick({"nearest", "bilinear", "bilinear", "bicubic"});
  return grid_sample(x, grid, mode, d.pick({"zeros", "border", "reflection"}), d.one_in(2));
}

Value box_maths(Draft& d) {
  const Value x = records(d, 4, 2);
  if (d.one_in(2)) return box_iou(x, d.variable({d.between(0, 5), 4}, -6, 6, x.dtype()), "xywh");
  const Value moved = decode_boxes(x / 4, boxes_for(d, {x.size(0)}, x.dtype()));
  return clip_boxes_to_image(moved, {d.number(0, 30), d.number(0, 30)});
}

Value kept_boxes(Draft& d) {
  const Value scores = cropped(d, {d.large ? 700 : 80}, 1);
  const Value boxes = boxes_for(d, scores.shape(), compute_type(scores.dtype()));
  const Value threshold = d.real(d.pick({0.3, 0.0, 0.7}));
  const auto limit = d.one_in(2) ? std::optional(d.number(0, 20)) : std::nullopt;
  if (!d.one_in(3)) return scores(nms(boxes, scores, threshold, limit));
  return batched_nms(boxes, scores, d.indices(scores.shape(), 3, true), threshold, limit);
}

Value detections(Draft& d) {
  const Value scores = cropped(d, {3, 100, 5}, 2);
  const Value boxes = boxes_for(d, {scores.size(0), scores.size(1)}, scores.dtype());
  const Detections found =
      detect_nms(boxes, scores, d.real(0.5), d.real(0.4), d.number(0, 60), d.number(0, 9));
  return d.pick({found.scores, found.boxes, found.labels, found.counts});
}

Value proposals(Draft& d) {
  const DType type = DType::Float32;
  if (d.one_in(2)) {
    const Value scores = to(cropped(d, {2, 100}, 1), type);
    const Value first = floor_divide(scores.size(1), 2);
    const Proposals found = filter_proposals(
        boxes_for(d, scores.shape(), type), scores, d.filling({scores.size(0), 2}, 10, 30, type),
        {first, scores.size(1) - first}, {d.number(1, 20), d.number(1, 20)});
    return d.pick({found.boxes, found.scores, found.counts});
  }
  const Value scores = to(cropped(d, {2, 3, 7, 9}, 1), type);
  const Shape s = scores.shape();
  const Proposals found = generate_proposals(
      scores, d.filling({s[0], s[1] * 4, s[2], s[3]}, -1, 1, type),
      d.filling({s[0], 2}, 10, 30, type), boxes_for(d, {s[2], s[3], s[1]}, type),
      d.filling({s[2], s[3], s[1], 4}, 0, 2, type), {d.number(0, 40), d.number(0, 9)});
  return d.pick({found.boxes, found.scores, found.counts});
}

Value box_head(Draft& d) {
  const Value logits = cropped(d, {20, 4}, 1);
  const DType type = logits.dtype();
  const Value rows = logits.size(0);
  const Detections found = postprocess_detections(
      logits, d.filling({rows, logits.size(1) * 4}, -2, 2, type), boxes_for(d, {rows}, type),
      d.indices({2}, Draft::most(rows) / 2 + 1, false), d.data({2, 2}, 10, 30, DType::Int64, true));
  return d.pick({found.boxes, found.scores, found.labels});
}

Value pasted(Draft& d) {
  const Value masks = cropped(d, {4, 9, 9}, 1);
  return paste_masks(masks, boxes_for(d, {masks.size(0)}, compute_type(masks.dtype())),
                     {d.number(0, 12), d.number(0, d.large ? 300 : 40)}, d.pick({0.5, -1.0}));
}

Value lanes(Draft& d) {
  if (d.one_in(2)) {
    const Value x = cropped(d, {2, 20, 9, 200}, 1);
    return lane_anchor_features(x, d.indices({d.between(0, 9), x.size(2)}, x.size(3), true));
  }
  const Value scores = cropped(d, {60}, 1);
  const Value rows = d.filling({scores.size(0), 5 + d.between(2, 9)}, 0, 6, scores.dtype());
  return lane_nms(rows, scores, d.real(2.0), d.number(0, 5)).indices;
}

Value lidar(Draft& d) {
  const Value points = records(d, d.between(3, 5), 8);
  const Values cell{d.real(2.0), 2.0, 8.0};
  const Values range{-4.0, -4.0, -4.0, 4.0, 6.0, 4.0};
  const int64_t kind = d.between(0, 4);
  if (kind == 0) return voxelize(points, cell, range, d.number(1, 4), d.number(1, 20)).voxels;
  const Value coors = dynamic_voxelize(points, cell, range);
  if (kind == 1) return pillar_features(points, coors, cell, range);
  const VoxelFeatures voxels = dynamic_scatter(points, coors, d.pick({"max", "sum", "mean"}));
  if (kind == 2) return voxels.features;
  if (kind == 3) return voxel_to_point(voxels.features, voxels.inverse);
  return pillar_scatter(voxels.features, voxels.coors, {d.number(4, 6), 4}, 1,
                        d.pick({"drop", "raise"}));
}

}  // namespace

std::vector<Step> detection_steps() {
  return {{"roi_align", 4, pooled},
          {"grid_sample", 2, sampled},
          {"boxes", 2, box_maths},
          {"nms", 1, kept_boxes},
          {"detect_nms", 1, detections},
          {"proposals", 1, proposals, false},
          {"box head", 1, box_head},
          {"paste_masks", 1, pasted},
          {"own pooling", 3, own_pooled, false},
          {"lanes", 1, lanes},
          {"lidar", 1, lidar}};
}

}  // namespace detfuse::fuzz
