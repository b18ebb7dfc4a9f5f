#include "csrc/detail/detection/box.h"
#include "csrc/detail/detection/planes.h"
#include "csrc/ops/detection/sampling.h"

namespace detfuse {

Value resize_images(const List& images, const Value& sizes, const Shape& canvas) {
  using detail::Expr;
  detail::Builder b = detail::Builder::of_list("resize_images", images);
  const detail::Planes planes(b, images, "images");
  if (!is_float(planes.type())) b.fail<DTypeError>("images must be floats, got ", planes.type());
  const Expr channels = planes.shapes()[0][0];
  for (const detail::Exprs& shape : planes.shapes()) {
    b.require(eq(shape[0], channels), "images must agree in their channels, got ", channels,
              " and ", shape[0]);
  }
  const detail::Source wanted = image_sizes(b, sizes, planes.images(), "sizes");
  if (canvas.size() != 2) {
    b.fail<ShapeError>("canvas must be (height, width), got ", canvas.size(), " entries");
  }
  const detail::Exprs sides = b.sizes(canvas, "canvas");
  require_addressable(b, sides);
  const DType type = detail::coordinate_type(planes.type());

  return b.map_value({planes.images(), channels, sides[0], sides[1]}, [&](detail::Indices at) {
    const auto side = [&](int axis) {
      return cast(wanted({at[0], b.integer(axis)}), DType::Int64);
    };
    const auto taps = [&](int axis) {
      const Expr own = planes.size(at[0], axis + 1);
      const Expr step = cast(own, type) / cast(side(axis), type);
      return detail::linear_taps(detail::source_position(at[axis + 2], step), own - 1);
    };
    const Expr value = detail::blend(taps(0), taps(1), [&](Expr y, Expr x) {
      return cast(planes({at[0], at[1], y, x}, planes.has(at[0], at[1])), type);
    });
    const Expr inside = lt(at[2], side(0)) & lt(at[3], side(1));
    return cast(select(inside, value, literal(value, 0)), planes.type());
  });
}

}  // namespace detfuse
