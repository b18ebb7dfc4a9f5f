#include "csrc/detail/detection/box.h"
#include "csrc/detail/sampling.h"
#include "csrc/ops/detection/detection.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::MaskedTap;
using detail::Source;
using detail::to_index;

/// The rounding of a pixel's place in its box moves it by far less than this share of the box's
/// coordinates.
constexpr double kRoundingSlack = 1e-5;

/// How one pixel reads a mask along one axis.
struct Reading {
  /// The mask has `cells` along this axis and the image has `size` pixels. The box may be inverted.
  Reading(Expr pixel, Expr size, Expr from, Expr to, Expr cells) {
    const DType type = from->type;
    const Expr extent = cast(cells, type);
    const Expr zero = literal(pixel, 0);
    // The mask fades out within half a cell of the box.
    const Expr reach = abs(to - from) / (2 * extent) + kRoundingSlack * (abs(from) + abs(to)) + 2;
    first = to_index(min(from, to) - reach, zero, size);
    end = to_index(max(from, to) + reach, zero, size);

    // The coordinate rounds as detectron2's does: it goes through [-1, 1], and back by an FMA.
    const Expr centre = detail::to_coordinate(pixel, type) + 0.5;
    const Expr grid = (centre - from) / (to - from) * 2 - 1;
    const Expr x = fma(grid + 1, extent / 2, literal(grid, -0.5));
    // An empty box gives infinities and NaN, which must not reach the weights.
    const Expr tame = select(gt(x, -2) & lt(x, extent), x, literal(x, -2));
    const Expr low = floor(tame);
    const auto tap = [&](Expr cell, Expr weight) {
      return MaskedTap{{to_index(cell, zero, cells - 1), weight}, ge(cell, 0) & lt(cell, extent)};
    };
    taps = {tap(low, 1 - (tame - low)), tap(low + 1, tame - low)};
  }

  /// For a pixel outside [first, end), both taps miss the mask.
  Expr first, end;
  std::array<MaskedTap, 2> taps;
};

}  // namespace

Value paste_masks(const Value& masks, const Value& boxes, const Shape& image_shape,
                  const Value& threshold) {
  Builder b("paste_masks", {masks, boxes});
  const Source cells = b.tensor(masks);
  const Source rows = box_rows(b, boxes, "boxes");
  b.require(has_shape(cells, {rows.shape[0], Expr(), Expr()}),
            "masks must be [K, MH, MW] for boxes ", rows.shape, ", got ", cells.shape);
  if (image_shape.size() != 2) {
    b.fail<ShapeError>("image_shape must be (height, width), got ", image_shape.size(), " entries");
  }
  const Exprs image = b.sizes(image_shape, "image_shape");
  require_addressable(b, image);
  require_addressable(b, Indices(cells.shape).drop_front());
  const DType type = detail::coordinate_type(cells.type(), rows.type());
  const Expr level = cast(b.uniform(threshold, "threshold"), DType::Float64);
  const bool soft = b.adopt(lt(level, 0));
  b.require(soft ? lt(level, 0) : ge(level, 0),
            "threshold must be at least 0, unless it is negative when the graph is built, got ",
            level);
  // If the zeros far from a box pass the threshold, its window is the whole image.
  const Expr whole = soft ? b.context().boolean(false) : le(cast(level, type), 0);
  const auto in_window = [&](Expr pixel, const Reading& reading, Expr size) {
    return ge(pixel, select(whole, b.integer(0), reading.first)) &
           lt(pixel, select(whole, size, reading.end));
  };

  return b.map_value({rows.shape[0], image[0], image[1]}, [&](Indices at) {
    const detail::Box box = detail::Box::read(rows, at[0], type);
    const Reading y(at[1], image[0], box.y1, box.y2, cells.shape[1]);
    const Reading x(at[2], image[1], box.x1, box.x2, cells.shape[2]);
    const Expr readable = box.is_finite() & gt(cells.shape[1], 0) & gt(cells.shape[2], 0);
    Expr value;
    for (const MaskedTap& v : y.taps) {
      for (const MaskedTap& u : x.taps) {
        // A mask that is the same along a row lets neighbouring pixels share their loads.
        const Expr cell = cast(cells({at[0], v.index, u.index}, readable & v.inside), type);
        value = detail::accumulate(value, v.weight * u.weight,
                                   select(u.inside, cell, literal(cell, 0)));
      }
    }
    const Expr near = in_window(at[1], y, image[0]) & in_window(at[2], x, image[1]);
    return soft ? cast(select(near, value * 255, literal(value, 0)), DType::UInt8)
                : near & ge(value, cast(level, type));
  });
}

}  // namespace detfuse
