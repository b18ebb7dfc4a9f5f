#include <limits>

#include "csrc/core/promotion.h"
#include "csrc/detail/detection/regions.h"
#include "csrc/ops/detection/sampling.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Region;
using detail::Source;
using ir::Combiner;

Expr round_half_away(Expr x) {
  const Expr whole = trunc(x);
  return whole + trunc((x - whole) * 2);
}

/// A loop over the elements that bin `number` covers on an axis of `size`. It is empty unless
/// `runs`.
Expr open_bin(Expr from, Expr to, Expr number, Expr size, Expr runs) {
  const DType type = from->type;
  const Expr first = round_half_away(from);
  const Expr length = max(1, round_half_away(to) - first + 1) / cast(number[1], type);
  const Expr position = detail::to_coordinate(number, type);
  const Expr zero = literal(size, 0);
  const Expr lo = detail::to_index(first + floor(position * length), zero, size);
  const Expr hi = detail::to_index(first + ceil((position + 1) * length), zero, size);
  return size->context->var(lo, select(runs, hi, lo));
}

/// The elements that one result is the maximum of.
struct Window {
  /// Loops. The first is empty for a box that cannot be read.
  Expr y, x;
  /// What a step reads, and its int32 place in the map.
  Expr element, place;
  Expr finite;

  /// The greatest element, and the place of the first such. NaN never wins. If no element is above
  /// the type's lowest number, they are that number and -1.
  Exprs search() const {
    ir::Context& context = *y->context;
    const bool wide = element->type == DType::Float64;
    const Exprs inits{literal(element, wide ? std::numeric_limits<double>::lowest()
                                            : std::numeric_limits<float>::lowest()),
                      literal(place, -1)};
    const Exprs outer{context.carry(y, element->type), context.carry(y, place->type)};
    const Exprs inner{context.carry(x, element->type), context.carry(x, place->type)};
    const Expr wins = gt(element, inner[0]);
    const Exprs nexts{select(wins, element, inner[0]), select(wins, place, inner[1])};
    return ir::fold(y, outer, inits, ir::fold(x, inner, outer, nexts));
  }
};

}  // namespace

Value roi_pool(const Value& input, const Boxes& boxes, const Shape& output_size,
               const Value& spatial_scale) {
  Builder b("roi_pool", input);
  const Source maps = feature_maps(b, List{input}, "input")[0];
  const detail::Binning binning(b, output_size);
  const Expr given_scale = b.scalar(spatial_scale, "spatial_scale");
  const detail::BoxTable table(b, boxes, maps.shape[0]);
  const DType compared = compute_type(maps.type());
  const DType coordinates = detail::promote(compared, table.type());
  const Expr scale = cast(given_scale, coordinates);
  const Expr height = maps.shape[2];
  const Expr width = maps.shape[3];
  b.require(le(height * width, INT32_MAX), "a map must have fewer than 2^31 elements, got ",
            Exprs{height, width});

  const auto window_at = [&](Indices at) {
    const Region box = table.read(at[0], coordinates);
    const Expr runs = box.finite() & box.image.known;
    const Expr y = open_bin(box.y1 * scale, box.y2 * scale, at[2], height, runs);
    const Expr x = open_bin(box.x1 * scale, box.x2 * scale, at[3], width, literal(runs, 1));
    return Window{y, x, cast(maps({box.image.number, at[1], y, x}), compared),
                  cast(y * width + x, DType::Int32), box.finite()};
  };

  const Exprs shape{table.count(), maps.shape[1], b.integer(binning.rows),
                    b.integer(binning.columns)};
  const Source maxima = b.map(shape, [&](Indices at) {
    const Window w = window_at(at);
    const Expr unread = select(w.finite, literal(w.element, 0),
                               literal(w.element, std::numeric_limits<double>::quiet_NaN()));
    const Expr filled = lt(w.y[0], w.y[1]) & lt(w.x[0], w.x[1]);
    return cast(select(filled, w.search()[0], unread), maps.type());
  });

  // A sum over the bin is scattered a box at a time, with all its channels. A load of the winner
  // alone would have each channel sorted.
  return b.value(b.with_gradient(maxima, [&] {
    const Source winners = b.map(shape, [&](Indices at) { return window_at(at).search()[1]; });
    return b.map(shape, [&](Indices at) {
      const Window w = window_at(at);
      const Expr term = select(eq(w.place, winners(at)), w.element, literal(w.element, 0));
      return cast(reduce(Combiner::Sum, w.y, reduce(Combiner::Sum, w.x, term)), maps.type());
    });
  }));
}

}  // namespace detfuse
