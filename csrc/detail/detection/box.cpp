#include "csrc/detail/detection/box.h"

#include <limits>

#include "csrc/detail/gradient_rules.h"

namespace detfuse::detail {

Box Box::read(const Source& boxes, Indices row, DType type) {
  return of([&](int column) {
    return cast(lookup(boxes, followed_by(row, boxes.context->integer(column))), type);
  });
}

Expr Box::is_finite() const {
  Expr all = x1->context->boolean(true);
  for (const Expr corner : corners()) all = all & detail::is_finite(corner);
  return all;
}

Box Box::clipped(Expr bottom, Expr right) const {
  return of([&](int column) {
    const Expr edge = cast(column % 2 == 0 ? right : bottom, x1->type);
    return at_least(at_most(corners()[column], edge), literal(edge, 0));
  });
}

Expr zoom_for(Expr size) {
  const bool wide = size->type == DType::Float64;
  const DType word = wide ? DType::Int64 : DType::Int32;
  const auto bits = [&](double x) { return bitcast(literal(size, x), word); };
  const double most = wide ? 0x1p1022 : 0x1p126;
  const Expr exponent = bitcast(lesser(size, literal(size, most)), word) &
                        bits(std::numeric_limits<double>::infinity());
  return bitcast(bits(2 * most) - exponent, size->type);
}

Expr zoom_for_area(Expr width, Expr height) {
  return select(eq(width, 0) | eq(height, 0), literal(width, 1), zoom_for(abs(width * height)));
}

// The boxes share more than t times the larger area, and on either side of a line between their
// cores, one of them has at most t / 2 of its own. The slack is for areas that are subnormal.
Core::Core(Expr iou_threshold)
    : share(0.5 *
            clamp(iou_threshold - 0x1p-7, literal(iou_threshold, 0), literal(iou_threshold, 1))),
      slack(select(ge(iou_threshold, 0), literal(iou_threshold, 0x1p-100),
                   literal(iou_threshold, std::numeric_limits<double>::infinity()))) {}

Source numbers(Builder& b, const Value& x, std::string_view what) {
  const Source source = b.tensor(x);
  if (source.type() == DType::Bool) b.fail<DTypeError>(what, " must hold numbers, got bool");
  return source;
}

Source box_rows(Builder& b, const Value& boxes, std::string_view what, int fields) {
  const Source source = numbers(b, boxes, what);
  b.require(has_shape(source, {Expr(), b.integer(fields)}), what, " must be [N, ", fields,
            "], got ", source.shape);
  return source;
}

Source boxes_of_images(Builder& b, const Value& boxes, std::string_view what) {
  const Source x = numbers(b, boxes, what);
  b.require(has_shape(x, {Expr(), Expr(), b.integer(4)}), what, " must be [B, N, 4], got ",
            x.shape);
  return x;
}

Source quadruples(Builder& b, const Value& x, std::string_view what) {
  const Source source = numbers(b, x, what);
  b.require(source.rank() > 0 ? eq(source.shape.back(), 4) : b.context().boolean(false), what,
            " must be [..., 4], got ", source.shape);
  return b.source(source.tensor);
}

Source image_sizes(Builder& b, const Value& sizes, Expr images, std::string_view what) {
  const Source source = numbers(b, sizes, what);
  b.require(has_shape(source, {images, b.integer(2)}), what,
            " must hold (height, width) for each of ", images, " images, got shape ", source.shape);
  return source;
}

Box decode(const Box& anchor, const std::array<Expr, 4>& deltas, Expr max_log_growth,
           bool inclusive) {
  return Box::of([&](int column) {
    const int axis = column % 2;
    const Expr from = anchor.corners()[axis];
    const Expr length = side(from, anchor.corners()[axis + 2], inclusive);
    const Expr centre = deltas[axis] * length + (from + 0.5 * length);
    const Expr growth = at_most(deltas[axis + 2], cast(max_log_growth, from->type));
    const Expr reach = 0.5 * (detail::math(ir::MathFn::Exp, growth) * length);
    return column < 2 ? centre - reach : centre + reach - (inclusive ? 1 : 0);
  });
}

}  // namespace detfuse::detail
