#include "csrc/detail/rules.h"
#include "csrc/detail/selection.h"
#include "csrc/ops/detection.h"

namespace detfuse {
namespace {

using detail::Box;
using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;

enum class Format : uint8_t { Corners, CornerAndSize, CentreAndSize };

Box read_box(const Source& boxes, Expr row, Format format, DType type) {
  const Box given = Box::read(boxes, row, type);
  const auto [x, y, width, height] = given;
  switch (format) {
    case Format::Corners: break;
    case Format::CornerAndSize: return {x, y, x + width, y + height};
    case Format::CentreAndSize:
      return {x - 0.5 * width, y - 0.5 * height, x + 0.5 * width, y + 0.5 * height};
  }
  return given;
}

Expr iou(const Box& a, const Box& b) {
  const auto shared = [](Expr from1, Expr to1, Expr from2, Expr to2) {
    const Expr length = detail::even_min(to1, to2) - detail::even_max(from1, from2);
    return detail::at_least(length, literal(length, 0));
  };
  const Expr overlap = shared(a.x1, a.x2, b.x1, b.x2) * shared(a.y1, a.y2, b.y1, b.y2);
  return select(eq(overlap, 0), overlap, overlap / (a.area() + b.area() - overlap));
}

/// A tensor of numbers of shape [..., 4].
Source quadruples(Builder& b, const Value& x, std::string_view what) {
  const Source source = detail::numbers(b, x, what);
  b.require(source.rank() > 0 ? eq(source.shape.back(), 4) : b.context().boolean(false), what,
            " must be [..., 4], got ", source.shape);
  return b.source(source.tensor);
}

}  // namespace

Value box_iou(const Value& boxes1, const Value& boxes2, std::string_view fmt) {
  Builder b("box_iou", {boxes1, boxes2});
  const auto format = static_cast<Format>(b.option("fmt", fmt, {"xyxy", "xywh", "cxcywh"}));
  const Source first = box_rows(b, boxes1, "boxes1");
  const Source second = box_rows(b, boxes2, "boxes2");
  const DType type = detail::coordinate_type(first.type(), second.type());
  return b.map_value({first.shape[0], second.shape[0]}, [&](Indices at) {
    const Box row = read_box(first, at[0], format, type);
    return iou(row, read_box(second, at[1], format, type));
  });
}

Value decode_boxes(const Value& deltas, const Value& boxes, const BoxWeights& weights,
                   const Value& max_log_growth) {
  Builder b("decode_boxes", {deltas, boxes});
  std::array sources{quadruples(b, deltas, "deltas"), quadruples(b, boxes, "boxes")};
  const DType type = detail::coordinate_type(sources[0].type(), sources[1].type());
  return b.map_value(b.broadcast(sources), [&](Indices at) {
    const auto column = [&](const Source& x, int number) {
      return cast(x.broadcast_at(detail::with_last(at, b.integer(number))), type);
    };
    const Box anchor = Box::of([&](int i) { return column(sources[1], i); });
    std::array<Expr, 4> moves;
    for (int i = 0; i < 4; ++i) {
      moves[i] = column(sources[0], i) / cast(b.scalar(weights[i], "weights"), type);
    }
    const Expr cap = b.scalar(max_log_growth, "max_log_growth");
    return pick(at.back(), decode(anchor, moves, cap).corners());
  });
}

Value clip_boxes_to_image(const Value& boxes, const Shape& size) {
  Builder b("clip_boxes_to_image", boxes);
  const Source source = quadruples(b, boxes, "boxes");
  if (size.size() != 2) {
    b.fail<ShapeError>("size must be (height, width), got ", size.size(), " entries");
  }
  const DType type = detail::promote(detail::compute_type(source.type()), DType::Int32);
  const Expr height = b.scalar(size[0], "size");
  const Expr width = b.scalar(size[1], "size");
  return b.map_value(source.shape, [&](Indices at) {
    return pick(at.back(),
                Box::read(source, at.drop_back(), type).clipped(height, width).corners());
  });
}

Value boxes_to_rois(const Value& boxes, const Value& counts) {
  Builder b("boxes_to_rois", {boxes, counts});
  const Source rows = box_rows(b, boxes, "boxes");
  const detail::Groups groups = checked_groups(b, b.tensor(counts), rows.shape[0], "boxes");
  const Source images = b.map(rows.shape[0], [&](Indices at) { return groups.image_of(at[0]); });
  const DType type = detail::coordinate_type(rows.type());
  return b.map_value({rows.shape[0], b.integer(5)}, [&](Indices at) {
    Exprs columns{cast(images(at[0]), type)};
    llvm::append_range(columns, Box::read(rows, at[0], type).corners());
    return pick(at[1], columns);
  });
}

}  // namespace detfuse
