#include "csrc/detail/rotated_box.h"

#include <numbers>

#include "csrc/detail/selection.h"
#include "ir/surrogate.h"

namespace detfuse::detail {
namespace {

/// detectron2's.
constexpr double kLeastArea = 1e-14;
/// A slope is the ratio of a sine and a cosine. This floor on its divisor keeps it finite.
constexpr double kLeastRun = 1e-30;

struct Point {
  Expr x, y;
};

/// The cosine and sine of `degrees`. Right angles are taken out first, so they are exact.
Point direction(Expr degrees) {
  const Expr quarters = round(degrees / 90);
  const Expr rest = fma(quarters, literal(degrees, -90), degrees) * (std::numbers::pi / 180);
  const Expr cos = detail::math(ir::MathFn::Cos, rest);
  const Expr sin = detail::math(ir::MathFn::Sin, rest);
  const auto index = cast(cast(quarters - 4 * floor(quarters / 4), DType::Int32), DType::Int64);
  return {pick(index, {cos, -sin, -cos, sin}), pick(index, {sin, cos, -sin, -cos})};
}

std::array<Expr, 7> fields_of(Builder& b, const Source& rows, Expr row, DType type) {
  const auto column = [&](int i) {
    return ir::detached(cast(lookup(rows, {row, b.integer(i)}), type));
  };
  const Expr area = column(2) * column(3);
  // Twice the area, so that no union overflows.
  const Expr usable =
      is_finite(column(0)) & is_finite(column(1)) & is_finite(2 * area) & is_finite(column(4));
  const auto [cos, sin] = direction(column(4));
  return {column(0),
          column(1),
          0.5 * abs(column(2)),
          0.5 * abs(column(3)),
          cos,
          sin,
          score_if(b, usable, select(lt(area, kLeastArea), literal(area, 0), area))};
}

Expr bounded(Expr x, Expr lo, Expr hi) { return lesser(greater(x, lo), hi); }
Expr within(Expr x, Expr reach) { return bounded(x, -reach, reach); }
Expr slope(Expr rise, Expr run) {
  return rise / select(lt(abs(run), kLeastRun), literal(run, kLeastRun), run);
}

/// The integral of x dy along an edge, each of whose points is clamped into the rectangle that
/// reaches to `corner` and its opposite. `along` is the edge's direction, or the reverse.
Expr swept(Point from, Point to, Point along, Point corner) {
  const Expr y0 = within(from.y, corner.y);
  const Expr y1 = within(to.y, corner.y);
  const auto x_at = [&](Expr y) {
    return within(fma(y - from.y, slope(along.x, along.y), from.x), corner.x);
  };
  const auto y_at = [&](Expr x) {
    const Expr y = fma(x - from.x, slope(along.y, along.x), from.y);
    return bounded(y, lesser(y0, y1), greater(y0, y1));
  };
  // x stays at one value, moves evenly, and stays at another. That sweeps as much as a jump
  // half-way through the move. A crossing that is ill-conditioned has next to no weight.
  const Expr jump = 0.5 * (y_at(-corner.x) + y_at(corner.x));
  return fma(x_at(y0), jump - y0, x_at(y1) * (y1 - jump));
}

/// In the frame of `a`, clamping the outline of `b` into `a` leaves the outline of what they share,
/// with detours along the sides that enclose nothing. So there is no polygon to build or sort.
Expr shared_area(const RotatedBox& a, const RotatedBox& b) {
  const Point offset{b.x - a.x, b.y - a.y};
  const auto seen_from = [&](const RotatedBox& box) {
    return Point{offset.x * box.cos - offset.y * box.sin, offset.x * box.sin + offset.y * box.cos};
  };
  // Where one of these is 0, rounding must not keep the other from being 1.
  const auto snapped = [](Expr x, Expr other) { return select(eq(other, 0), round(x), x); };
  const Expr dot = a.cos * b.cos + a.sin * b.sin;
  const Expr cross = a.cos * b.sin - a.sin * b.cos;
  const Expr cos = snapped(dot, cross);
  const Expr sin = snapped(cross, dot);

  const auto corner = [&, centre = seen_from(a)](int across, int down) {
    const Expr u = across > 0 ? b.half_width : -b.half_width;
    const Expr v = down > 0 ? b.half_height : -b.half_height;
    return Point{fma(u, cos, fma(v, sin, centre.x)), fma(-u, sin, fma(v, cos, centre.y))};
  };
  const std::array corners{corner(-1, -1), corner(1, -1), corner(1, 1), corner(-1, 1)};
  const std::array<Point, 2> axes{{{cos, -sin}, {sin, cos}}};
  const auto edge = [&](size_t i) {
    return swept(corners.at(i), corners.at((i + 1) % 4), axes.at(i % 2),
                 {a.half_width, a.half_height});
  };
  const Expr area = (edge(0) + edge(2)) + (edge(1) + edge(3));

  // The detours cancel only up to rounding, so boxes that a side separates are told apart.
  const auto reaches = [&](const RotatedBox& box, const RotatedBox& other) {
    const auto [x, y] = seen_from(box);
    const auto span = [&](Expr own, Expr by_width, Expr by_height) {
      return fma(other.half_width, abs(by_width), fma(other.half_height, abs(by_height), own));
    };
    return lt(abs(x), span(box.half_width, cos, sin)) & lt(abs(y), span(box.half_height, sin, cos));
  };
  const Expr zero = literal(area, 0);
  return select(reaches(a, b) & reaches(b, a), bounded(area, zero, lesser(a.area, b.area)), zero);
}

}  // namespace

Expr iou(const RotatedBox& a, const RotatedBox& b) {
  const Expr shared = shared_area(a, b);
  return shared / max(kLeastArea, a.area + b.area - shared);
}

RotatedBoxes::RotatedBoxes(Builder& b, const Source& rows, DType type,
                           llvm::function_ref<Expr(Expr)> row_of) {
  for (size_t i = 0; i < fields_.size(); ++i) {
    fields_.at(i) = b.map(
        rows.shape[0], [&](Indices at) { return fields_of(b, rows, row_of(at[0]), type).at(i); });
  }
}

RotatedBox RotatedBoxes::operator()(Indices at) const {
  return std::apply([at](const auto&... field) { return RotatedBox{field(at)...}; }, fields_);
}

}  // namespace detfuse::detail
