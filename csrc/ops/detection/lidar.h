#pragma once

#include <string_view>

#include "csrc/core/list.h"

/// Ops on point clouds, after mmcv and mmdetection3d. A point is a row that starts with x, y and z.
/// A row of `coors` is a cell's (z, y, x), or (sample, z, y, x) in a batch. A point whose row has a
/// negative entry is dropped: it is in no voxel.
///
/// `voxel_size` is (x, y, z), and `point_cloud_range` the low x, y and z and then the high ones.
/// Both are rounded to float32, unless the points are float64. They may change from call to call,
/// as may all limits.
namespace detfuse {

/// One cloud [P, F], or one [Pi, F] for each sample. The results for a list lie end to end.
using Clouds = std::variant<Value, List>;

/// The int32 `coors` of each point. A cell is floor((point - low) / size), and an axis has
/// round((high - low) / size) of them. A point with no cell on some axis gets -1 for z, y and x.
Value dynamic_voxelize(const Clouds& points, const std::vector<Value>& voxel_size,
                       const std::vector<Value>& point_cloud_range);

struct Voxels {
  /// [V, max_num_points, F], padded with zeros.
  Value voxels;
  /// Both int32. `counts` [V] says how many points each voxel holds.
  Value coors, counts;
};

/// The first `max_voxels` voxels of each cloud, in the order of their first points. Each holds its
/// first `max_num_points` points.
Voxels voxelize(const Clouds& points, const std::vector<Value>& voxel_size,
                const std::vector<Value>& point_cloud_range, const Value& max_num_points,
                const Value& max_voxels);

struct VoxelFeatures {
  /// [V, C], and the distinct rows of `coors` in rising order.
  Value features, coors;
  /// int64 [P]: the voxel of each point, or -1. It costs nothing unless it is used.
  Value inverse;
};

/// Reduces the rows of `feats` [P, C] that have equal `coors`, by "max", "sum" or "mean". "max"
/// skips NaN. Calls with the same `coors` share one grouping, and so one V.
VoxelFeatures dynamic_scatter(const Value& feats, const Value& coors,
                              std::string_view reduce_type = "max");

/// The row of `features` [V, C] that each of `inverse` [P] names, or zeros for -1.
Value voxel_to_point(const Value& features, const Value& inverse);

struct PillarFeatureOptions {
  /// x, y and z less their means over the point's voxel.
  bool with_cluster_center = true;
  /// x, y and z less the centre of the point's cell.
  bool with_voxel_center = true;
  /// The length of (x, y, z).
  bool with_distance = false;
};

/// What DynamicVFE feeds its first layer: each row of `points` [P, F], and then the columns that
/// `options` ask for, in their order. A dropped point gives a row of zeros.
Value pillar_features(const Value& points, const Value& coors, const std::vector<Value>& voxel_size,
                      const std::vector<Value>& point_cloud_range,
                      const PillarFeatureOptions& options = {});

/// PointPillarsScatter: [batch_size, C, ny, nx] for `output_shape` (ny, nx), with each row of
/// `features` [V, C] at its sample, y and x, and zeros elsewhere. The last row for a cell wins.
/// `out_of_range` is "raise" or "drop", for a pillar that is not on the canvas.
Value pillar_scatter(const Value& features, const Value& coors, const Shape& output_shape,
                     const Value& batch_size = 1, std::string_view out_of_range = "raise");

}  // namespace detfuse
