#include "csrc/detail/detection/rotated_box.h"

#include <limits>
#include <numbers>

#include "csrc/detail/detection/selection.h"
#include "csrc/detail/gradient_rules.h"

namespace detfuse::detail {
namespace {

/// A steepness is the ratio of a sine and a cosine. This floor on its divisor keeps it finite.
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

std::array<Expr, 8> fields_of(Builder& b, const Source& rows, Expr row, DType type) {
  const auto column = [&](int i) { return cast(lookup(rows, {row, b.integer(i)}), type); };
  Expr usable = b.context().boolean(true);
  for (int i = 0; i < 5; ++i) usable = usable & is_finite(column(i));
  const Expr width = column(2);
  const Expr height = column(3);
  const Expr solid = (gt(width, 0) & gt(height, 0)) | (lt(width, 0) & lt(height, 0));
  const auto [cos, sin] = direction(column(4));
  return {column(0),
          column(1),
          0.5 * abs(width),
          0.5 * abs(height),
          cos,
          sin,
          score_if(b, usable, select(solid, literal(width, 4), literal(width, 0))),
          zoom_for(select(solid, sqrt(abs(width)) * sqrt(abs(height)), literal(width, 1)))};
}

Expr bounded(Expr x, Expr lo, Expr hi) { return lesser(greater(x, lo), hi); }
Expr within(Expr x, Expr reach) { return bounded(x, -reach, reach); }
Expr steepness(Expr rise, Expr run) {
  return rise / select(lt(abs(run), kLeastRun), literal(run, kLeastRun), run);
}

/// The integral of x dy along an edge, each of whose points is clamped into the rectangle that
/// reaches to `corner` and its opposite. `along` is the edge's direction, or the reverse.
Expr swept(Point from, Point to, Point along, Point corner) {
  const Expr y0 = within(from.y, corner.y);
  const Expr y1 = within(to.y, corner.y);
  const auto x_at = [&](Expr y) {
    return within(fma(y - from.y, steepness(along.x, along.y), from.x), corner.x);
  };
  const auto y_at = [&](Expr x) {
    const Expr y = fma(x - from.x, steepness(along.y, along.x), from.y);
    return bounded(y, lesser(y0, y1), greater(y0, y1));
  };
  // x stays at one value, moves evenly, and stays at another. That sweeps as much as a jump
  // half-way through the move. A crossing that is ill-conditioned has next to no weight.
  const Expr jump = 0.5 * (y_at(-corner.x) + y_at(corner.x));
  return fma(x_at(y0), jump - y0, x_at(y1) * (y1 - jump));
}

/// Where a box lies in the frame of another: its centre, and its turn.
struct Pose {
  /// `offset` leads from the centre of `frame` to that of `box`.
  Pose(const RotatedBox& frame, const RotatedBox& box, Point offset)
      : centre{offset.x * frame.cos - offset.y * frame.sin,
               offset.x * frame.sin + offset.y * frame.cos} {
    // Where one of these is 0, rounding must not keep the other from being 1.
    const auto snapped = [](Expr x, Expr other) {
      return with_surrogate(select(eq(other, 0), round(x), x), x);
    };
    const Expr dot = frame.cos * box.cos + frame.sin * box.sin;
    const Expr cross = frame.cos * box.sin - frame.sin * box.cos;
    cos = snapped(dot, cross);
    sin = snapped(cross, dot);
  }

  /// The directions of the box's width and of its height.
  std::array<Point, 2> axes() const { return {{{cos, -sin}, {sin, cos}}}; }

  Point centre;
  Expr cos, sin;
};

/// In the frame of `a`, clamping the outline of `b` into `a` leaves the outline of what they share,
/// with detours along the sides that enclose nothing. So there is no polygon to build or sort.
Expr shared_area(const RotatedBox& a, const RotatedBox& b, Point offset) {
  const Pose pose(a, b, offset);
  const auto corner = [&](int across, int down) {
    const Expr u = across > 0 ? b.half_width : -b.half_width;
    const Expr v = down > 0 ? b.half_height : -b.half_height;
    return Point{fma(u, pose.cos, fma(v, pose.sin, pose.centre.x)),
                 fma(-u, pose.sin, fma(v, pose.cos, pose.centre.y))};
  };
  const std::array corners{corner(-1, -1), corner(1, -1), corner(1, 1), corner(-1, 1)};
  const auto edge = [&](size_t i) {
    return swept(corners.at(i), corners.at((i + 1) % 4), pose.axes().at(i % 2),
                 {a.half_width, a.half_height});
  };
  const Expr area = (edge(0) + edge(2)) + (edge(1) + edge(3));

  // The detours cancel only up to rounding, so boxes that a side separates are told apart.
  const auto reaches = [&](const RotatedBox& box, const RotatedBox& other) {
    const auto [x, y] = Pose(box, other, offset).centre;
    const auto span = [&](Expr own, Expr by_width, Expr by_height) {
      return fma(other.half_width, abs(by_width), fma(other.half_height, abs(by_height), own));
    };
    return lt(abs(x), span(box.half_width, pose.cos, pose.sin)) &
           lt(abs(y), span(box.half_height, pose.sin, pose.cos));
  };
  const Expr zero = literal(area, 0);
  return select(reaches(a, b) & reaches(b, a), bounded(area, zero, lesser(a.area(), b.area())),
                zero);
}

/// The part of an edge that lies inside `frame`. It counts half where it runs along a side.
struct Chord {
  /// The edge goes `reach` each way `along` from `middle`, in the frame's coordinates.
  Chord(const RotatedBox& frame, Point middle, Point along, Expr reach) {
    Expr from = -reach;
    Expr to = reach;
    Expr weight = literal(reach, 1);
    const auto clip = [&](Expr place, Expr pace, Expr half) {
      const Expr parallel = lt(abs(pace), kLeastRun);
      const Expr one = steepness(-half - place, pace);
      const Expr other = steepness(half - place, pace);
      from = select(parallel, from, greater(lesser(one, other), from));
      to = select(parallel, to, lesser(greater(one, other), to));
      const Expr inside = cast(lt(abs(place), half), half->type);
      weight = select(parallel, weight * select(eq(abs(place), half), literal(half, 0.5), inside),
                      weight);
    };
    clip(middle.x, along.x, frame.half_width);
    clip(middle.y, along.y, frame.half_height);
    const Expr zero = literal(reach, 0);
    length = select(lt(from, to), (to - from) * weight, zero);
    moment = select(lt(from, to), length * (0.5 * (from + to)), zero);
  }

  /// The integrals over it of 1, and of the distance from the edge's middle.
  Expr length, moment;
};

/// A surrogate for the shared area, by the fields of `box`: each of its edges adds what its chord
/// sweeps as it moves outward. The derivative of `shared_area` itself would cancel badly where
/// sides are nearly parallel.
Expr swept_by_chords(const RotatedBox& frame, const RotatedBox& box, Point offset) {
  const Pose pose(frame, box, offset);
  const std::array halves{box.half_width, box.half_height};
  std::array<Expr, 2> growth, push, twist;
  for (const size_t axis : {0, 1}) {
    const Point out = pose.axes().at(axis);
    const auto chord = [&](Expr distance) {
      return Chord(frame,
                   {fma(distance, out.x, pose.centre.x), fma(distance, out.y, pose.centre.y)},
                   pose.axes().at(1 - axis), halves.at(1 - axis));
    };
    const Chord ahead = chord(halves.at(axis));
    const Chord behind = chord(-halves.at(axis));
    growth.at(axis) = ahead.length + behind.length;
    push.at(axis) = ahead.length - behind.length;
    twist.at(axis) = ahead.moment - behind.moment;
  }
  const Expr turn = twist[0] - twist[1];
  return slope(growth[0], box.half_width) + slope(growth[1], box.half_height) +
         slope(push[0] * box.cos + push[1] * box.sin, box.x) +
         slope(push[1] * box.cos - push[0] * box.sin, box.y) + slope(turn * box.cos, box.sin) -
         slope(turn * box.sin, box.cos);
}

RotatedBox zoomed(RotatedBox box, Expr zoom) {
  for (Expr* length : {&box.x, &box.y, &box.half_width, &box.half_height}) *length = *length * zoom;
  return box;
}

}  // namespace

Expr iou(const RotatedBox& first, const RotatedBox& second) {
  const Expr zoom = lesser(first.zoom, second.zoom);
  const RotatedBox a = zoomed(first, zoom);
  const RotatedBox b = zoomed(second, zoom);
  const Point offset{(second.x - first.x) * zoom, (second.y - first.y) * zoom};
  const Expr area = shared_area(a, b, offset);
  const Expr shared = with_surrogate(
      area, swept_by_chords(a, b, offset) + swept_by_chords(b, a, {-offset.x, -offset.y}));
  const Expr united = a.area() + b.area() - shared;
  const Expr quotient = select(eq(united, 0), united, shared / united);
  return gated(quotient, quotient, gt(quotient, 0));
}

Expr cores_meet(const RotatedBox& a, const RotatedBox& b, Expr threshold) {
  const Core core(threshold);
  const auto radii = [&](const RotatedBox& box) {
    const auto radius = [&](Expr by_width, Expr by_height) {
      const Expr whole = fma(box.half_width, abs(by_width), box.half_height * abs(by_height));
      return fma(whole, 1 + 0x1p-16 - 2 * core.share, core.slack);
    };
    // An empty box, as padding is, overlaps nothing. So it has no core, unless all boxes conflict.
    const Expr endless = literal(core.slack, std::numeric_limits<double>::infinity());
    const Expr none = select(lt(core.slack, endless), -endless, endless);
    return Point{select(eq(box.solidity, 0), none, radius(box.cos, box.sin)),
                 radius(box.sin, box.cos)};
  };
  const auto meet = [](Expr one, Expr own_radius, Expr other, Expr other_radius) {
    return le(one - own_radius, other + other_radius) & le(other - other_radius, one + own_radius);
  };
  return meet(a.x, radii(a).x, b.x, radii(b).x) & meet(a.y, radii(a).y, b.y, radii(b).y);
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
