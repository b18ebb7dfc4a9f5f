#include "csrc/detail/builder.h"
#include "csrc/detail/promotion.h"
#include "csrc/ops/detection.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Indices;
using detail::Source;

enum class Format : uint8_t { Corners, CornerAndSize, CentreAndSize };

struct Box {
  Expr x1, y1, x2, y2;

  Expr area() const { return (x2 - x1) * (y2 - y1); }
};

Source box_tensor(Builder& b, const Value& boxes, std::string_view what) {
  const Source source = b.tensor(boxes);
  if (source.type() == DType::Bool) b.fail<DTypeError>(what, " must hold numbers, got bool");
  b.require(source.rank() == 2 ? eq(source.shape[1], 4) : b.context().boolean(false), what,
            " must be [N, 4], got ", source.shape);
  return source;
}

Box read_box(const Source& boxes, Expr row, Format format, DType type) {
  const auto column = [&](int i) { return cast(boxes({row, literal(row, i)}), type); };
  const Expr x = column(0);
  const Expr y = column(1);
  const Expr width = column(2);
  const Expr height = column(3);
  switch (format) {
    case Format::Corners: break;
    case Format::CornerAndSize: return {x, y, x + width, y + height};
    case Format::CentreAndSize:
      return {x - 0.5 * width, y - 0.5 * height, x + 0.5 * width, y + 0.5 * height};
  }
  return {x, y, column(2), column(3)};
}

Expr iou(const Box& a, const Box& b) {
  const Expr width = max(0, min(a.x2, b.x2) - max(a.x1, b.x1));
  const Expr height = max(0, min(a.y2, b.y2) - max(a.y1, b.y1));
  const Expr overlap = width * height;
  return select(eq(overlap, 0), overlap, overlap / (a.area() + b.area() - overlap));
}

}  // namespace

Value box_iou(const Value& boxes1, const Value& boxes2, std::string_view fmt) {
  Builder b("box_iou", {boxes1, boxes2});
  const auto format = static_cast<Format>(b.option("fmt", fmt, {"xyxy", "xywh", "cxcywh"}));
  const Source first = box_tensor(b, boxes1, "boxes1");
  const Source second = box_tensor(b, boxes2, "boxes2");
  const DType type = detail::promote(detail::promote(first.type(), second.type()), DType::Float32);
  return b.map_value({first.shape[0], second.shape[0]}, [&](Indices at) {
    const Box row = read_box(first, at[0], format, type);
    return iou(row, read_box(second, at[1], format, type));
  });
}

}  // namespace detfuse
