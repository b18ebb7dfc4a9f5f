#include "csrc/core/promotion.h"
#include "csrc/detail/detection/regions.h"
#include "csrc/ops/detection/sampling.h"
#include "ir/core/surrogate.h"

namespace detfuse {

using detail::Bin;
using detail::Expr;
using detail::Indices;
using detail::Source;

Value ps_roi_align(const Value& input, const Boxes& boxes, const Shape& output_size,
                   const Value& spatial_scale, const Value& sampling_ratio) {
  detail::Builder b("ps_roi_align", input);
  const Source maps = feature_maps(b, List{input}, "input")[0];
  const detail::Binning binning(b, output_size, sampling_ratio, /*aligned=*/true);
  const Expr given_scale = b.scalar(spatial_scale, "spatial_scale");
  const Expr rows = b.integer(binning.rows);
  const Expr columns = b.integer(binning.columns);
  b.require(eq(maps.shape[1] % (rows * columns), 0), "the channels of input must be a multiple of ",
            rows, " * ", columns, " bins, got ", maps.shape);
  const detail::BoxTable table(b, boxes, maps.shape[0]);
  const DType summed = compute_type(maps.type());
  const DType coordinates = detail::promote(summed, table.type());
  const Expr scale = ir::detached(cast(given_scale, coordinates));

  // Through this view the result's channel is an axis of what it reads, so the gradient adds all
  // channels of a bin at once.
  const Expr channels = maps.shape[1] / (rows * columns);
  const Expr height = maps.shape[2];
  const Expr width = maps.shape[3];
  const Source planes =
      b.map({maps.shape[0], channels, rows, columns, height, width}, [&](Indices at) {
        return maps({at[0], (at[1] * rows + at[2]) * columns + at[3], at[4], at[5]});
      });
  return b.map_value({table.count(), channels, rows, columns}, [&](Indices at) {
    const detail::Region box = table.read(at[0], coordinates);
    const Bin row(binning, box.y1, box.y2, scale, at[2], height);
    const Bin column(binning, box.x1, box.x2, scale, at[3], width);
    const auto element = [&](Expr y, Expr x) {
      return planes({box.image.number, at[1], at[2], at[3], y, x});
    };
    const Expr present = b.context().boolean(true);
    return cast(bin_mean(box, present, row, column, summed, element), maps.type());
  });
}

}  // namespace detfuse
