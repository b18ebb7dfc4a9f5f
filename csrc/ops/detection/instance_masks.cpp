#include "csrc/detail/detection/box.h"
#include "csrc/detail/detection/planes.h"
#include "csrc/detail/detection/regions.h"
#include "csrc/ops/detection/instances.h"
#include "ir/core/surrogate.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;

/// Far past any image, and small enough that a box's side fits in int32.
constexpr int64_t kFurthestPixel = int64_t{1} << 29;

/// How one pixel reads a soft mask along one axis. The mask has `cells`, without its border.
struct SoftReading {
  SoftReading(Expr pixel, Expr from, Expr to, Expr cells) {
    const DType type = from->type;
    const Expr bordered = cells + 2;
    const Expr growth = cast(cast(bordered, DType::Float64) / cast(cells, DType::Float64), type);
    const Expr half = (to - from) * 0.5 * growth;
    const Expr centre = (to + from) * 0.5;
    const auto whole = [&](Expr x) {
      return detail::to_index(x, literal(pixel, -kFurthestPixel), literal(pixel, kFurthestPixel));
    };
    const Expr first = whole(centre - half);
    const Expr end = whole(centre + half) + 1;
    inside = ge(pixel, first) & lt(pixel, end);
    const Expr step = cast(bordered, type) / detail::to_coordinate(max(1, end - first), type);
    taps = detail::linear_taps(detail::source_position(pixel - first, step), bordered - 1);
  }

  Expr inside;
  /// Among the cells with their border.
  detail::ResizeTaps taps;
};

}  // namespace

Value crop_masks(const List& masks, const Value& boxes, const Value& objects, const Value& side,
                 bool aligned, const std::optional<Value>& sizes) {
  Builder b("crop_masks", {boxes, objects});
  const detail::Planes planes(b, masks, "masks");
  const Source rows = boxes_of_images(b, boxes, "boxes");
  const Source chosen = b.tensor(objects);
  if (!is_integer(chosen.type())) {
    b.fail<DTypeError>("objects must be integers, got ", chosen.type());
  }
  b.require(eq(planes.images(), rows.shape[0]), "masks must hold one tensor for each of ",
            rows.shape[0], " images, got ", planes.images());
  b.require(has_shape(chosen, Indices(rows.shape).drop_back()), "objects must be [B, L] for boxes ",
            rows.shape, ", got ", chosen.shape);
  std::optional<Source> resized;
  if (sizes) resized = image_sizes(b, *sizes, rows.shape[0], "sizes");
  const detail::Binning binning(b, {side}, -1, aligned);
  const DType type = detail::coordinate_type(rows.type());

  const Exprs shape{planes.images(), rows.shape[1], b.integer(binning.rows),
                    b.integer(binning.columns)};
  return b.map_value(shape, [&](Indices at) {
    const Expr image = at[0];
    const Expr object = cast(lookup(chosen, at.take_front(2)), DType::Int64);
    const Expr exists = planes.has(image, object);
    const auto seen = [&](int axis) {
      if (!resized) return planes.size(image, axis + 1);
      return detail::to_index(lookup(*resized, {image, b.integer(axis)}), b.integer(0),
                              b.integer(INT32_MAX));
    };
    const auto stored = [&](int axis, Expr index) {
      if (!resized) return index;
      const Expr own = planes.size(image, axis + 1);
      const Expr step = cast(own, DType::Float32) / cast(seen(axis), DType::Float32);
      return detail::to_index(detail::to_coordinate(index, DType::Float32) * step, b.integer(0),
                              own - 1);
    };
    const detail::Box box = detail::Box::read(rows, at.take_front(2), type);
    const detail::Region region{{image, exists},
                                ir::detached(box.x1),
                                ir::detached(box.y1),
                                ir::detached(box.x2),
                                ir::detached(box.y2)};
    const Expr one = literal(box.x1, 1);
    const detail::Bin row(binning, region.y1, region.y2, one, at[2], seen(0));
    const detail::Bin column(binning, region.x1, region.x2, one, at[3], seen(1));
    return bin_mean(region, exists, row, column, type, [&](Expr y, Expr x) {
      return planes({image, object, stored(0, y), stored(1, x)}, exists);
    });
  });
}

Value paste_soft_masks(const Value& masks, const Value& boxes, const Shape& image_shape) {
  Builder b("paste_soft_masks", {masks, boxes});
  const Source cells = b.tensor(masks);
  b.require_float(cells, "masks");
  const Source rows = box_rows(b, boxes, "boxes");
  const Expr side = cells.rank() == 3 ? cells.shape[2] : b.integer(0);
  b.require(has_shape(cells, {rows.shape[0], side, side}) & gt(side, 0) & lt(side, kFurthestPixel),
            "masks must be [K, M, M] for boxes ", rows.shape, ", got ", cells.shape);
  if (image_shape.size() != 2) {
    b.fail<ShapeError>("image_shape must be (height, width), got ", image_shape.size(), " entries");
  }
  const Exprs image = b.sizes(image_shape, "image_shape");
  require_addressable(b, image);
  const DType type = detail::coordinate_type(cells.type(), rows.type());

  return b.map_value({rows.shape[0], image[0], image[1]}, [&](Indices at) {
    const detail::Box box = detail::Box::read(rows, at[0], type);
    const SoftReading y(at[1], ir::detached(box.y1), ir::detached(box.y2), side);
    const SoftReading x(at[2], ir::detached(box.x1), ir::detached(box.x2), side);
    const Expr value = detail::blend(y.taps, x.taps, [&](Expr row, Expr column) {
      return cast(lookup(cells, {at[0], row - 1, column - 1}), type);
    });
    return cast(select(y.inside & x.inside, value, literal(value, 0)), cells.type());
  });
}

}  // namespace detfuse
