#include "csrc/detail/detection/grouping.h"
#include "csrc/detail/gradient_rules.h"
#include "csrc/ops/detection/lidar.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Grouping;
using detail::Indices;
using detail::lookup;
using detail::Source;
using detail::VoxelReduction;
using ir::Combiner;

Source feature_rows(Builder& b, const Value& features, std::string_view what) {
  const Source rows = b.tensor(features);
  if (rows.rank() != 2) b.fail<ShapeError>(what, " must be [N, C], got ", rows.shape);
  return rows;
}

}  // namespace

VoxelFeatures dynamic_scatter(const Value& feats, const Value& coors,
                              std::string_view reduce_type) {
  Builder b("dynamic_scatter", {feats, coors});
  const auto reduction =
      static_cast<VoxelReduction>(b.option("reduce_type", reduce_type, {"max", "sum", "mean"}));
  const Source rows = feature_rows(b, feats, "feats");
  b.require_float(rows, "feats");
  const Grouping& voxels =
      Grouping::of(b, coordinates(b, coors, rows.shape[0], "feats"), reduction);
  const Source reduced = voxels.reduce(b, reduction, rows, rows.shape[1]);
  return {b.value(b.tensor(b.value(reduced), rows.type())), b.value(voxels.coors),
          b.value(voxels.inverse)};
}

Value voxel_to_point(const Value& features, const Value& inverse) {
  Builder b("voxel_to_point", {features, inverse});
  const Source rows = feature_rows(b, features, "features");
  const Source voxels = b.tensor(inverse);
  if (!is_integer(voxels.type())) {
    b.fail<DTypeError>("inverse must be integers, got ", voxels.type());
  }
  if (voxels.rank() != 1) b.fail<ShapeError>("inverse must be [P], got ", voxels.shape);
  const auto voxel_of = [&](Expr point) { return cast(voxels(point), DType::Int64); };

  ir::Check check;
  check.axes = b.domain(voxels.shape);
  check.value = voxel_of(check.axes[0]);
  check.size = rows.shape[0];
  check.ok = ge(check.value, -1) & lt(check.value, check.size);
  check.subject = "inverse[";
  check.target = "features";
  check.unit = "rows";
  b.check(std::move(check));
  return b.map_value({voxels.shape[0], rows.shape[1]}, [&](Indices at) {
    return lookup(rows, {voxel_of(at[0]), at[1]});
  });
}

Value pillar_features(const Value& points, const Value& coors, const std::vector<Value>& voxel_size,
                      const std::vector<Value>& point_cloud_range,
                      const PillarFeatureOptions& options) {
  Builder b("pillar_features", {points, coors});
  const Source raw = b.tensor(points);
  require_points(b, raw);
  b.require_float(raw, "points");
  const Source cells = coordinates(b, coors, raw.shape[0], "points");
  const detail::Grid grid(b, voxel_size, point_cloud_range, raw.type());
  const DType type = compute_type(raw.type());

  const Expr point = b.domain(raw.shape[0])[0];
  const auto [x, y, z] = position_of(raw, point);
  const Exprs position{x, y, z};
  Exprs extras;
  if (options.with_cluster_center) {
    const Grouping& voxels = Grouping::of(b, cells, VoxelReduction::Mean);
    const Source means = voxels.reduce(b, VoxelReduction::Mean, raw, b.integer(3));
    for (int axis = 0; axis < 3; ++axis) {
      extras.push_back(position[axis] - lookup(means, {voxels.inverse(point), b.integer(axis)}));
    }
  }
  if (options.with_voxel_center) {
    for (int axis = 0; axis < 3; ++axis) {
      const Expr cell = cast(row_of(cells, point).end()[-1 - axis], type);
      const Expr first_centre = cast(grid.size[axis] / 2 + grid.low[axis], type);
      extras.push_back(position[axis] - (cell * cast(grid.size[axis], type) + first_centre));
    }
  }
  if (options.with_distance) {
    const Expr zoom = detail::zoom_for(max(abs(x), max(abs(y), abs(z))));
    const auto square = [zoom](Expr e) { return (e * zoom) * (e * zoom); };
    const Expr distance = sqrt(square(x) + square(y) + square(z)) / zoom;
    extras.push_back(detail::gated(distance, distance, ne(distance, 0)));
  }

  const Expr given = raw.shape[1];
  return b.map_value({raw.shape[0], given + std::ssize(extras)}, [&](Indices at) {
    const Expr zero = b.context().integer(0, raw.type());
    const Expr extra =
        extras.empty()
            ? zero
            : cast(pick(at[1] - given, ir::substitute(extras, point, at[0])), raw.type());
    return select(detail::is_dropped(cells, at[0]), zero, lookup(raw, at, extra));
  });
}

Value pillar_scatter(const Value& features, const Value& coors, const Shape& output_shape,
                     const Value& batch_size, std::string_view out_of_range) {
  Builder b("pillar_scatter", {features, coors});
  const bool raises = b.option("out_of_range", out_of_range, {"raise", "drop"}) == 0;
  const Source rows = feature_rows(b, features, "features");
  const Source cells = coordinates(b, coors, rows.shape[0], "features");
  if (output_shape.size() != 2) {
    b.fail<ShapeError>("output_shape must have 2 entries, got ", output_shape.size());
  }
  Exprs canvas = b.sizes(output_shape, "output_shape");
  canvas.insert(canvas.begin(), detail::limit_argument(b, batch_size, "batch_size"));
  const bool batched = cells.shape[1].equals(4);
  if (!batched) {
    b.require(eq(canvas[0], 1), "batch_size is ", canvas[0], ", but coors has no sample column");
  }

  const Expr pillar = b.domain(rows.shape[0])[0];
  const Exprs row = row_of(cells, pillar);
  Exprs target{batched ? row[0] : b.integer(0), row.end()[-2], row.back()};
  static constexpr struct {
    const char *axis, *limit, *unit;
  } kNames[] = {{"the sample", "batch_size", "samples"},
                {"y", "output_shape", "rows"},
                {"x", "output_shape", "columns"}};
  for (size_t axis = 0; axis < target.size(); ++axis) {
    target[axis] = cast(target[axis], DType::Int64);
    if (!raises) continue;
    ir::Check check;
    check.axes = {pillar};
    check.value = target[axis];
    check.size = b.trace().resolve(canvas[axis]);
    check.ok = in_range(check.value, check.size);
    check.subject = std::string(kNames[axis].axis) + " of coors[";
    check.target = kNames[axis].limit;
    check.unit = kNames[axis].unit;
    b.check(std::move(check));
  }

  const Source last =
      b.source(b.context().scatter(b.op(), canvas, pillar, Combiner::Max,
                                   cast(pillar, DType::Int32), b.context().boolean(true), target));
  const Source result = b.map({canvas[0], rows.shape[1], canvas[1], canvas[2]}, [&](Indices at) {
    return lookup(rows, {cast(last({at[0], at[2], at[3]}), DType::Int64), at[1]});
  });
  return b.value(b.with_gradient(result, [&] {
    return placed(b, result.shape, rows, [&](Indices at) {
      const Exprs cell = ir::substitute(target, pillar, at[0]);
      const Expr wins = eq(cast(lookup(last, cell), DType::Int64), at[0]);
      return Exprs{select(wins, cell[0], b.integer(-1)), at[1], cell[1], cell[2]};
    });
  }));
}

}  // namespace detfuse
