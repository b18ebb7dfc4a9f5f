#include "csrc/detail/detection/box.h"
#include "csrc/detail/sampling.h"
#include "csrc/ops/detection/instances.h"
#include "ir/core/surrogate.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;

constexpr int64_t kLongestSide = 1 << 15;
/// A resized map's rows are searched in this many bands, side by side.
constexpr int64_t kBands = 512;

/// One axis of a box, and of the map that is resized to it.
struct BoxSide {
  BoxSide(Expr from, Expr to, Expr cells)
      : from(from),
        length(max(1, to - from)),
        pixels(detail::to_index(ceil(length), literal(cells, 1), literal(cells, kLongestSide))),
        cells(cells) {}

  detail::ResizeTaps taps(Expr pixel) const {
    const Expr step = ir::detached(cast(cells, from->type) / real(pixels));
    return detail::cubic_taps(detail::source_position(pixel, step), cells - 1);
  }
  /// Where the centre of a pixel lies in the image.
  Expr place(Expr pixel) const { return (real(pixel) + 0.5) * (length / real(pixels)) + from; }
  Expr real(Expr index) const { return detail::to_coordinate(index, from->type); }

  Expr from, length, pixels, cells;
};

/// Map `plane` of box `row`, resized to that box.
class ResizedMap {
 public:
  ResizedMap(const Source& maps, const detail::Box& box, Expr row, Expr plane)
      : y(box.y1, box.y2, maps.shape[2]),
        x(box.x1, box.x2, maps.shape[3]),
        maps_(maps),
        row_(row),
        plane_(plane) {}

  Expr operator()(Expr row, Expr column) const {
    return detail::blend(y.taps(row), x.taps(column), [&](Expr v, Expr u) {
      return cast(maps_({row_, plane_, v, u}), y.from->type);
    });
  }

  /// The greatest of a row, or its column.
  Expr along_row(ir::Combiner combiner, Expr row) const {
    const Expr column = row->context->var(literal(row, 0), x.pixels);
    return ir::reduce(combiner, column, (*this)(row, column));
  }

  /// The greatest of a band, or its row.
  Expr in_band(ir::Combiner combiner, Expr band) const {
    const Expr each = (y.pixels + (kBands - 1)) / kBands;
    const Expr row = band->context->var(band * each, min(y.pixels, (band + 1) * each));
    return ir::reduce(combiner, row, along_row(ir::Combiner::Max, row));
  }

  BoxSide y, x;

 private:
  const Source& maps_;
  Expr row_, plane_;
};

}  // namespace

Peaks heatmap_peaks(const Value& maps, const Value& boxes) {
  Builder b("heatmap_peaks", {maps, boxes});
  const Source heat = b.tensor(maps);
  b.require_float(heat, "maps");
  const Source rows = box_rows(b, boxes, "boxes");
  b.require(has_shape(heat, {rows.shape[0], Expr(), Expr(), Expr()}),
            "maps must be [K, P, H, W] for boxes ", rows.shape, ", got ", heat.shape);
  b.require(gt(heat.shape[2], 0) & gt(heat.shape[3], 0), "maps must have pixels, got ", heat.shape);
  require_addressable(b, Indices(heat.shape).drop_front(2));
  const DType type = detail::coordinate_type(heat.type(), rows.type());
  const auto resized = [&](Expr row, Expr plane) {
    return ResizedMap(heat, detail::Box::read(rows, row, type), row, plane);
  };

  // The planes come last, since those of one box share their taps and their loops' bounds.
  const Source bands = b.map({rows.shape[0], b.integer(kBands), heat.shape[1]}, [&](Indices at) {
    return resized(at[0], at[2]).in_band(ir::Combiner::Max, at[1]);
  });
  const Exprs each{rows.shape[0], heat.shape[1]};
  const Source best_bands = b.map(each, [&](Indices at) {
    const Expr band = b.context().axis(b.integer(kBands));
    return ir::reduce(ir::Combiner::ArgMax, band, bands({at[0], band, at[1]}));
  });
  const Source best_rows = b.map(each, [&](Indices at) {
    const Expr band = clamp(best_bands(at), b.integer(0), b.integer(kBands - 1));
    return resized(at[0], at[1]).in_band(ir::Combiner::ArgMax, band);
  });
  const Source best_columns = b.map(each, [&](Indices at) {
    return resized(at[0], at[1]).along_row(ir::Combiner::ArgMax, best_rows(at));
  });

  Peaks peaks;
  peaks.points = b.map_value(detail::followed_by(each, b.integer(2)), [&](Indices at) {
    const ResizedMap map = resized(at[0], at[1]);
    const Indices peak = at.drop_back();
    return select(eq(at[2], 0), map.x.place(best_columns(peak)), map.y.place(best_rows(peak)));
  });
  peaks.scores = b.map_value(
      each, [&](Indices at) { return resized(at[0], at[1])(best_rows(at), best_columns(at)); });
  return peaks;
}

}  // namespace detfuse
