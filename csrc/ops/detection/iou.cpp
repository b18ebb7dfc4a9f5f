#include "csrc/ops/detection/iou.h"

#include <numbers>

#include "csrc/detail/detection/selection.h"
#include "csrc/detail/gradient_rules.h"
#include "csrc/ops/tensor/elementwise.h"
#include "csrc/ops/tensor/reductions.h"

namespace detfuse {
namespace {

using detail::Box;
using detail::Builder;
using detail::even_max;
using detail::even_min;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;
using detail::zoomed_area;

enum class Format : uint8_t { Corners, CornerAndSize, CentreAndSize };
enum class Measure : uint8_t { Generalized, Distance, Complete };
enum class LossReduction : uint8_t { None, Mean, Sum };

Box corners_of(const Box& given, Format format) {
  const auto [x, y, width, height] = given;
  switch (format) {
    case Format::Corners: break;
    case Format::CornerAndSize: return {x, y, x + width, y + height};
    case Format::CentreAndSize:
      return {x - 0.5 * width, y - 0.5 * height, x + 0.5 * width, y + 0.5 * height};
  }
  return given;
}

Expr square(Expr x) { return x * x; }
Expr not_negative(Expr x) { return detail::at_least(x, literal(x, 0)); }
Expr ratio(Expr x, Expr y) { return select(eq(y, 0), literal(y, 0), x / y); }

// Areas and squared lengths are multiplied by a `zoom`, which their ratios do not show.

Expr area(const Box& box, Expr zoom) { return zoomed_area(box.width(), box.height(), zoom); }
Expr squared_length(Expr x, Expr y, Expr zoom) {
  return zoomed_area(x, x, zoom) + zoomed_area(y, y, zoom);
}

/// How the edges of two boxes are compared.
struct Extremes {
  Expr (*least)(Expr, Expr);
  Expr (*most)(Expr, Expr);
};
constexpr Extremes kKeepingNan{even_min, even_max};
/// These cost less, and serve where a NaN reaches the result through a box's own area.
constexpr Extremes kQuick{
    [](Expr a, Expr b) { return with_surrogate(detail::lesser(a, b), even_min(a, b)); },
    [](Expr a, Expr b) { return with_surrogate(detail::greater(a, b), even_max(a, b)); }};

Expr overlap(const Box& a, const Box& b, Expr zoom, Extremes edge) {
  return zoomed_area(not_negative(edge.least(a.x2, b.x2) - edge.most(a.x1, b.x1)),
                     not_negative(edge.least(a.y2, b.y2) - edge.most(a.y1, b.y1)), zoom);
}

Expr united(const Box& a, const Box& b, Expr zoom, Expr shared) {
  return area(a, zoom) + area(b, zoom) - shared;
}

/// An IoU of 0 has no slope, even if those of its parts are infinite.
Expr flat_at_zero(Expr iou) { return detail::gated(iou, iou, ne(iou, 0)); }

/// The zoom comes from `a` alone, so a table finds it once for a row. A `b` that overflows at that
/// zoom gives 0, as it should.
Expr iou(const Box& a, const Box& b) {
  const Expr zoom = detail::zoom_for_area(a.width(), a.height());
  const Expr shared = overlap(a, b, zoom, kKeepingNan);
  return flat_at_zero(select(eq(shared, 0), shared, shared / united(a, b, zoom, shared)));
}

Box enclosing(const Box& a, const Box& b) {
  const auto [least, most] = kQuick;
  return {least(a.x1, b.x1), least(a.y1, b.y1), most(a.x2, b.x2), most(a.y2, b.y2)};
}

/// Between the centres. Corners are subtracted first, which loses nothing far from the origin.
Expr squared_distance(const Box& a, const Box& b, Expr zoom) {
  return squared_length((a.x1 - b.x1) + (a.x2 - b.x2), (a.y1 - b.y1) + (a.y2 - b.y2), zoom) * 0.25;
}

/// The zoom for the squares of all the sides of `boxes`, and `slack`.
Expr zoom_for_sides(std::initializer_list<Box> boxes, Expr slack) {
  Expr total = abs(slack);
  for (const Box& box : boxes)
    total = fma(box.width(), box.width(), fma(box.height(), box.height(), total));
  return detail::zoom_for(total);
}

/// atan(width / height), with no division, so that a box of no height has a value and a gradient.
Expr aspect(const Box& box) {
  const Expr height = box.height();
  const Expr zoom = detail::zoom_for(abs(box.width()) + abs(height));
  const Expr signed_zoom = select(lt(height, 0), -zoom, zoom);
  return detail::math(
      ir::MathFn::Atan2,
      {signed_zoom * box.width(), with_surrogate(zoom * abs(height), signed_zoom * height)});
}

/// Two tensors of boxes, [..., 4], that are broadcast against each other.
class Pairs {
 public:
  /// Each row of one with each row of the other.
  static Pairs table(Builder& b, const Value& boxes1, const Value& boxes2) {
    const auto spread = [&](const Value& boxes, std::string_view what, ptrdiff_t from_end) {
      const Source rows = detail::numbers(b, boxes, what);
      b.require(rows.rank() > 1 ? eq(rows.shape.back(), 4) : b.context().boolean(false), what,
                " must be [..., N, 4], got ", rows.shape);
      Exprs shape = b.source(rows.tensor).shape;
      shape.insert(shape.end() - from_end, b.integer(1));
      return b.map(shape, [&](Indices at) {
        Exprs indices(at.begin(), at.end());
        indices.erase(indices.end() - from_end - 1);
        return rows(indices);
      });
    };
    return {b, {spread(boxes1, "boxes1", 1), spread(boxes2, "boxes2", 2)}};
  }

  Pairs(Builder& b, std::array<Source, 2> sides)
      : sides_(std::move(sides)), shape_(b.broadcast(sides_)) {
    shape_.pop_back();
  }

  DType result_type() const { return detail::coordinate_type(sides_[0].type(), sides_[1].type()); }
  /// That of the arithmetic. float32 would round integers that are far from the origin.
  DType type() const {
    const DType given = detail::promote(sides_[0].type(), sides_[1].type());
    return is_integer(given) && size_of(given) >= 4 ? DType::Float64 : result_type();
  }
  Value map(Builder& b, llvm::function_ref<Expr(Indices)> measure) const {
    return b.map_value(shape_, [&](Indices at) { return cast(measure(at), result_type()); });
  }

  Box box(size_t side, Indices at) const {
    const Source& boxes = sides_.at(side);
    return Box::of([&](int column) {
      return cast(boxes.broadcast_at(detail::followed_by(at, boxes.context->integer(column))),
                  type());
    });
  }

  /// A Map of their own, so that a table need not work one out again for each pair.
  Source aspects(Builder& b, size_t side) const {
    return b.map(Indices(sides_.at(side).shape).drop_back(),
                 [&](Indices at) { return aspect(box(side, at)); });
  }

 private:
  std::array<Source, 2> sides_;
  Exprs shape_;
};

/// The measure of each pair, or its loss, in torchvision's order. Its tables differ from its losses
/// in that they add `eps` to no area, and clamp the sides of the enclosing box.
Value measured(Builder& b, const Pairs& pairs, Measure measure, const Value& epsilon, bool loss) {
  const Expr eps = cast(b.scalar(epsilon, "eps"), pairs.type());
  std::array<Source, 2> aspects;
  if (measure == Measure::Complete) aspects = {pairs.aspects(b, 0), pairs.aspects(b, 1)};

  return pairs.map(b, [&](Indices at) {
    const Box one = pairs.box(0, at);
    const Box other = pairs.box(1, at);
    const Box hull = enclosing(one, other);
    const Expr width = loss ? hull.width() : not_negative(hull.width());
    const Expr height = loss ? hull.height() : not_negative(hull.height());
    const Expr zoom = zoom_for_sides({one, other, hull}, loss ? eps : literal(eps, 0));
    const auto padded = [&](Expr area) { return loss ? area + eps * zoom : area; };
    const Expr shared = overlap(one, other, zoom, kQuick);
    const Expr covered = united(one, other, zoom, shared);
    const Expr plain = flat_at_zero(ratio(shared, padded(covered)));
    if (measure == Measure::Generalized) {
      const Expr whole = zoomed_area(width, height, zoom);
      const Expr empty = ratio(whole - covered, padded(whole));
      // A hull that is no more than a very long line has slopes that would overflow.
      const double steepest = pairs.type() == DType::Float64 ? 0x1p1000 : 0x1p120;
      const Expr tame = lt(abs(width) + abs(height), abs(padded(whole)) * steepest);
      const Expr giou = plain - detail::gated(empty, empty, tame);
      return loss ? 1 - giou : giou;
    }
    const Expr apart =
        ratio(squared_distance(one, other, zoom), squared_length(width, height, zoom) + eps * zoom);
    const Expr result = loss ? 1 - plain + apart : plain - apart;
    if (measure == Measure::Distance) return result;
    const Expr unlike = square(2 * std::numbers::inv_pi *
                               (aspects[0].broadcast_at(at) - aspects[1].broadcast_at(at)));
    const Expr weight = ir::detached(ratio(unlike, 1 - plain + unlike + eps));
    return loss ? result + weight * unlike : result - weight * unlike;
  });
}

Value table_of(std::string_view op, Measure measure, const Value& boxes1, const Value& boxes2,
               const Value& eps) {
  Builder b(op, {boxes1, boxes2});
  return measured(b, Pairs::table(b, boxes1, boxes2), measure, eps, false);
}

Value loss_of(std::string_view op, Measure measure, const Value& boxes1, const Value& boxes2,
              std::string_view reduction, const Value& eps) {
  Builder b(op, {boxes1, boxes2});
  const auto how =
      static_cast<LossReduction>(b.option("reduction", reduction, {"none", "mean", "sum"}));
  const Pairs pairs(b, {quadruples(b, boxes1, "boxes1"), quadruples(b, boxes2, "boxes2")});
  Value losses = measured(b, pairs, measure, eps, true);
  if (how == LossReduction::None) return losses;
  return how == LossReduction::Sum ? sum(losses) : div(sum(losses), maximum(losses.numel(), 1));
}

}  // namespace

Value box_iou(const Value& boxes1, const Value& boxes2, std::string_view fmt) {
  Builder b("box_iou", {boxes1, boxes2});
  const auto format = static_cast<Format>(b.option("fmt", fmt, {"xyxy", "xywh", "cxcywh"}));
  const Pairs pairs = Pairs::table(b, boxes1, boxes2);
  return pairs.map(b, [&](Indices at) {
    const Box row = corners_of(pairs.box(0, at), format);
    return iou(row, corners_of(pairs.box(1, at), format));
  });
}

Value generalized_box_iou(const Value& boxes1, const Value& boxes2) {
  return table_of("generalized_box_iou", Measure::Generalized, boxes1, boxes2, 0.0);
}

Value distance_box_iou(const Value& boxes1, const Value& boxes2, const Value& eps) {
  return table_of("distance_box_iou", Measure::Distance, boxes1, boxes2, eps);
}

Value complete_box_iou(const Value& boxes1, const Value& boxes2, const Value& eps) {
  return table_of("complete_box_iou", Measure::Complete, boxes1, boxes2, eps);
}

Value generalized_box_iou_loss(const Value& boxes1, const Value& boxes2, std::string_view reduction,
                               const Value& eps) {
  return loss_of("generalized_box_iou_loss", Measure::Generalized, boxes1, boxes2, reduction, eps);
}

Value distance_box_iou_loss(const Value& boxes1, const Value& boxes2, std::string_view reduction,
                            const Value& eps) {
  return loss_of("distance_box_iou_loss", Measure::Distance, boxes1, boxes2, reduction, eps);
}

Value complete_box_iou_loss(const Value& boxes1, const Value& boxes2, std::string_view reduction,
                            const Value& eps) {
  return loss_of("complete_box_iou_loss", Measure::Complete, boxes1, boxes2, reduction, eps);
}

}  // namespace detfuse
