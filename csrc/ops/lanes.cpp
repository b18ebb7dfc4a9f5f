#include "csrc/detail/builder.h"
#include "csrc/ops/detection.h"

namespace detfuse {

using detail::Expr;
using detail::Source;

Value lane_anchor_features(const Value& features, const Value& columns) {
  detail::Builder b("lane_anchor_features", {features, columns});
  const Source maps = b.tensor(features);
  const Source table = b.tensor(columns);
  if (maps.rank() != 4) b.fail<ShapeError>("features must be [B, C, H, W], got ", maps.shape);
  if (!is_integer(table.type())) b.fail<DTypeError>("columns must be integers, got ", table.type());
  b.require(table.rank() == 2 ? le(table.shape[1], maps.shape[2]) : b.context().boolean(false),
            "columns must be [A, H], with no more rows H than features ", maps.shape, ", got ",
            table.shape);

  const Expr width = maps.shape[3];
  return b.map_value(
      {maps.shape[0], table.shape[0], maps.shape[1], table.shape[1], b.integer(1)},
      [&](detail::Indices at) {
        const Expr u = cast(table({at[1], at[3]}), DType::Int64);
        const Expr column = clamp(u, b.integer(0), width - 1);
        return maps({at[0], at[2], at[3], column}, ge(u, 0) & le(u, width) & gt(width, 0));
      });
}

}  // namespace detfuse
