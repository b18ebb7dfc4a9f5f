#include "csrc/detail/detection/selection.h"
#include "csrc/ops/detection/detection.h"

namespace detfuse {
namespace {

using detail::Box;
using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;

}  // namespace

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
  const DType type = detail::promote(compute_type(source.type()), DType::Int32);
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
  const detail::RowGroups groups = checked_groups(b, b.tensor(counts), rows.shape[0], "boxes");
  const Source images = b.map(rows.shape[0], [&](Indices at) { return groups.image_of(at[0]); });
  const DType type = detail::coordinate_type(rows.type());
  return b.map_value({rows.shape[0], b.integer(5)}, [&](Indices at) {
    Exprs columns{cast(images(at[0]), type)};
    llvm::append_range(columns, Box::read(rows, at[0], type).corners());
    return pick(at[1], columns);
  });
}

}  // namespace detfuse
