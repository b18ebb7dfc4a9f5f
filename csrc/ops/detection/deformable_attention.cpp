#include "csrc/core/promotion.h"
#include "csrc/detail/sampling.h"
#include "csrc/ops/detection/sampling.h"
#include "csrc/ops/tensor/views.h"
#include "ir/core/rewrite.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;
using ir::Combiner;

/// Models have a few levels and points, and sums that are known to be short cost less.
constexpr int64_t kFew = 64;

/// An element of `table` as int64, if the host knows it, as in a `tensor` of sizes. Otherwise null.
Expr known(const Source& table, Indices at) {
  if (table.tensor->kind != ir::Tensor::Kind::Map) return {};
  const Expr element = ir::substitute(table.tensor->body, table.tensor->axes, at);
  return element->uniform && element->counts == 0 ? cast(element, DType::Int64) : Expr();
}

/// Where each level lies among the keys. It checks that they all lie within them.
class Levels {
 public:
  Levels(Builder& b, const Value& spatial_shapes, const Value& level_start_index, Expr keys)
      : shapes_(b.tensor(spatial_shapes)), starts_(b.tensor(level_start_index)) {
    if (!is_integer(shapes_.type()) || !is_integer(starts_.type())) {
      b.fail<DTypeError>("spatial_shapes and level_start_index must hold integers, got ",
                         shapes_.type(), " and ", starts_.type());
    }
    b.require(shapes_.rank() == 2 && starts_.rank() == 1
                  ? eq(shapes_.shape[1], 2) & eq(starts_.shape[0], shapes_.shape[0])
                  : b.context().boolean(false),
              "spatial_shapes must be [L, 2] and level_start_index [L], got ", shapes_.shape,
              " and ", starts_.shape);
    b.require(le(keys, INT32_MAX), "value must have fewer than 2^31 keys, got ", keys);
    if (fit_by_sizes(b, keys)) return;

    const auto check = [&](Exprs axes, Expr value, Expr ok, Expr size, const char* subject,
                           const char* subject_end, const char* target, const char* unit) {
      b.check({.axes = std::move(axes),
               .ok = ok,
               .value = value,
               .size = size,
               .subject = subject,
               .subject_end = subject_end,
               .target = target,
               .unit = unit});
    };
    const Exprs entry = b.domain({count(), b.integer(2)});
    const Expr side = cast(shapes_(entry), DType::Int64);
    const Expr sides = b.integer(int64_t{INT32_MAX} + 1);
    check(entry, side, in_range(side, sides), sides, "spatial_shapes[", "]", "a side",
          "possible lengths");

    // An empty level may start just past the last key.
    const Expr level = b.domain(count())[0];
    const Expr first = cast(starts_(level), DType::Int64);
    check({level}, first, in_range(first, keys + 1), keys, "level_start_index[", "]", "value",
          "keys");
    const Expr last = cast(start(level), DType::Int64) - 1 +
                      cast(height(level), DType::Int64) * cast(width(level), DType::Int64);
    check({level}, last, lt(last, keys), keys, "the last key of level ", "", "value", "keys");
  }

  Expr count() const { return shapes_.shape[0]; }

  // As int32.
  Expr height(Expr level) const { return cast(shapes_({level, literal(level, 0)}), DType::Int32); }
  Expr width(Expr level) const { return cast(shapes_({level, literal(level, 1)}), DType::Int32); }
  Expr start(Expr level) const { return cast(starts_(level), DType::Int32); }

 private:
  /// Whether the host can tell that the levels lie within the keys, so that no kernel has to.
  bool fit_by_sizes(Builder& b, Expr keys) const {
    Expr fit = b.context().boolean(true);
    for (int64_t level = 0; !count().equals(level); ++level) {
      if (level == kFew || !count().is(ir::Op::Const)) return false;
      const Expr at = b.integer(level);
      const Expr first = known(starts_, {at});
      const Expr rows = known(shapes_, {at, b.integer(0)});
      const Expr columns = known(shapes_, {at, b.integer(1)});
      if (!first || !rows || !columns) return false;
      for (const Expr number : {first, rows, columns}) fit = fit & in_range(number, keys + 1);
      fit = fit & le(first + rows * columns, keys);
    }
    return b.adopt(fit);
  }

  Source shapes_;
  Source starts_;
};

/// The int32 taps of a `location` in 0..1 on an axis of `size`. Their weights are always finite.
std::array<detail::MaskedTap, 2> taps_of(Expr location, Expr size) {
  const Expr extent = cast(size, location->type);
  const Expr given = location * extent - 0.5;
  const Expr x = select(gt(given, -1) & lt(given, extent), given, literal(given, -2));
  const Expr low = cast(floor(x), DType::Int32);
  const Expr fraction = x - floor(x);
  return {
      {{{low, 1 - fraction}, in_range(low, size)}, {{low + 1, fraction}, in_range(low + 1, size)}}};
}

}  // namespace

Value deformable_attention(const Value& value, const Value& spatial_shapes,
                           const Value& level_start_index, const Value& sampling_locations,
                           const Value& attention_weights) {
  Builder b("deformable_attention",
            {value, spatial_shapes, level_start_index, sampling_locations, attention_weights});
  const Source maps = b.tensor(value);
  const Source locations = b.tensor(sampling_locations);
  const Source weights = b.tensor(attention_weights);
  b.require_float(maps, "value");
  b.require_float(locations, "sampling_locations");
  b.require_float(weights, "attention_weights");
  if (maps.rank() != 4) b.fail<ShapeError>("value must be [B, S, M, D], got ", maps.shape);
  const Expr keys = maps.shape[1];
  const Levels levels(b, spatial_shapes, level_start_index, keys);

  const Exprs& points = locations.shape;
  b.require(has_shape(locations,
                      {maps.shape[0], Expr(), maps.shape[2], levels.count(), Expr(), b.integer(2)}),
            "sampling_locations must be [B, Q, M, L, P, 2] for value ", maps.shape, " and ",
            levels.count(), " levels, got ", points);
  b.require(has_shape(weights, Indices(points).drop_back()), "attention_weights must be ",
            Indices(points).drop_back(), ", got ", weights.shape);

  b.adopt(le(levels.count(), kFew) & le(points[4], kFew));

  const DType summed = compute_type(maps.type());
  const DType coordinates = detail::promote(summed, locations.type());
  const Value heads =
      b.map_value({maps.shape[0], points[1], maps.shape[2], maps.shape[3]}, [&](Indices at) {
        const Exprs loops = b.domain({levels.count(), points[4]});
        const Expr level = loops[0];
        const Exprs point{at[0], at[1], at[2], level, loops[1]};
        const auto location = [&](int axis) {
          Exprs indices = point;
          indices.push_back(b.integer(axis));
          return cast(locations(indices), coordinates);
        };
        Expr sample;
        for (const detail::MaskedTap& y : taps_of(location(1), levels.height(level))) {
          for (const detail::MaskedTap& x : taps_of(location(0), levels.width(level))) {
            const Expr key = levels.start(level) + y.index * levels.width(level) + x.index;
            const Expr row = clamp(cast(key, DType::Int64), b.integer(0), keys - 1);
            const Expr element =
                maps({at[0], row, at[2], at[3]}, y.inside & x.inside & gt(keys, 0));
            sample = detail::accumulate(sample, cast(y.weight * x.weight, summed),
                                        cast(element, summed));
          }
        }
        const Expr term = sample * cast(weights(point), summed);
        return cast(reduce(Combiner::Sum, level, reduce(Combiner::Sum, loops[1], term)),
                    maps.type());
      });
  return flatten(heads, 2, 3);
}

}  // namespace detfuse
