#include "csrc/ops/iou.h"

#include <numbers>

#include "csrc/detail/rules.h"
#include "csrc/detail/selection.h"
#include "csrc/ops/elementwise.h"
#include "csrc/ops/reductions.h"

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

Expr overlap(const Box& a, const Box& b) {
  return not_negative(even_min(a.x2, b.x2) - even_max(a.x1, b.x1)) *
         not_negative(even_min(a.y2, b.y2) - even_max(a.y1, b.y1));
}

Expr united(const Box& a, const Box& b) { return a.area() + b.area() - overlap(a, b); }

Expr iou(const Box& a, const Box& b) {
  const Expr shared = overlap(a, b);
  return select(eq(shared, 0), shared, shared / united(a, b));
}

Box enclosing(const Box& a, const Box& b) {
  return {even_min(a.x1, b.x1), even_min(a.y1, b.y1), even_max(a.x2, b.x2), even_max(a.y2, b.y2)};
}

Expr squared_distance(const Box& a, const Box& b) {
  return square(0.5 * (a.x1 + a.x2) - 0.5 * (b.x1 + b.x2)) +
         square(0.5 * (a.y1 + a.y2) - 0.5 * (b.y1 + b.y2));
}

/// atan(width / height), with no division, so that a box of no height has a value and a gradient.
Expr aspect(const Box& box) {
  const Expr height = box.height();
  const Expr sign = select(lt(height, 0), literal(height, -1), literal(height, 1));
  return detail::math(ir::MathFn::Atan2,
                      {sign * box.width(), with_surrogate(abs(height), sign * height)});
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

  const Exprs& shape() const { return shape_; }
  DType type() const { return detail::coordinate_type(sides_[0].type(), sides_[1].type()); }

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
  const auto divide_areas = [&](Expr x, Expr y) { return ratio(x, loss ? y + eps : y); };
  std::array<Source, 2> aspects;
  if (measure == Measure::Complete) aspects = {pairs.aspects(b, 0), pairs.aspects(b, 1)};

  return b.map_value(pairs.shape(), [&](Indices at) {
    const Box one = pairs.box(0, at);
    const Box other = pairs.box(1, at);
    const Box hull = enclosing(one, other);
    const Expr width = loss ? hull.width() : not_negative(hull.width());
    const Expr height = loss ? hull.height() : not_negative(hull.height());
    const Expr plain = divide_areas(overlap(one, other), united(one, other));
    if (measure == Measure::Generalized) {
      const Expr giou = plain - divide_areas(width * height - united(one, other), width * height);
      return loss ? 1 - giou : giou;
    }
    const Expr apart = ratio(squared_distance(one, other), square(width) + square(height) + eps);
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
  return b.map_value(pairs.shape(), [&](Indices at) {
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
