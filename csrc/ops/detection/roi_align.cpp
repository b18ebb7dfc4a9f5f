#include <cmath>
#include <numeric>

#include "csrc/core/promotion.h"
#include "csrc/detail/detection/regions.h"
#include "csrc/ops/detection/detection.h"
#include "ir/core/surrogate.h"

namespace detfuse {
namespace {

using detail::Bin;
using detail::Binning;
using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Region;
using detail::Source;

/// Where a box reads.
struct Level {
  /// An index into the pyramid, and whether the box has one.
  Expr number, found;
  Expr scale;
};

/// The mean of bilinear samples over each bin. Only the four loads and their weighted sum depend on
/// the channel.
Value pool(Builder& b, llvm::ArrayRef<Source> levels, const Boxes& boxes, const Binning& binning,
           llvm::function_ref<Level(const Region&)> level_of) {
  const detail::BoxTable table(b, boxes, levels[0].shape[0]);
  const DType stored = levels[0].type();
  const DType summed = compute_type(stored);
  const DType coordinates = detail::promote(summed, table.type());
  const ir::Tensor* maps = levels[0].tensor;
  if (levels.size() > 1) {
    llvm::SmallVector<const ir::Tensor*> tensors;
    for (const Source& level : levels) tensors.push_back(level.tensor);
    maps = b.context().choice("features", tensors);
  }

  const Exprs shape{table.count(), levels[0].shape[1], b.integer(binning.rows),
                    b.integer(binning.columns)};
  return b.map_value(shape, [&](Indices at) {
    const Region box = table.read(at[0], coordinates);
    const Level level = level_of(box);
    Exprs plane{box.image.number, at[1]};
    if (maps->is_list()) plane.insert(plane.begin(), level.number);
    const Expr height = ir::extent(maps, plane.size(), level.number);
    const Expr width = ir::extent(maps, plane.size() + 1, level.number);
    const Bin row(binning, box.y1, box.y2, level.scale, at[2], height);
    const Bin column(binning, box.x1, box.x2, level.scale, at[3], width);
    const auto element = [&](Expr y, Expr x) {
      Exprs indices = plane;
      indices.append({y, x});
      return ir::load(b.context(), maps, indices);
    };
    return cast(bin_mean(box, level.found, row, column, summed, element), stored);
  });
}

/// The number of the first level, whose scale is 2 to the minus that.
int first_level(Builder& b, const std::vector<Value>& scales) {
  std::vector<double> numbers;
  Exprs given;
  for (const Value& scale : scales) {
    const Expr e = b.uniform(scale, "scales");
    numbers.push_back(ir::convert(b.specialize(e, "scales"), e->type, DType::Float64).real());
    given.push_back(e);
  }
  constexpr int kFurthest = 64;
  const int exponent = std::clamp(std::ilogb(numbers.at(0)), -kFurthest, kFurthest);
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] != std::ldexp(1.0, exponent - static_cast<int>(i))) {
      b.fail<ArgumentError>("scales must be powers of two, each half of the one before, got ",
                            given);
    }
  }
  return -exponent;
}

/// The least size for which the peers' `home + log2(size) + slack`, rounded to T at each step, is
/// at least `level`.
template <typename T>
double least_size(double level, double home, double slack) {
  const auto reaches = [&](T size) {
    const auto logarithm = static_cast<T>(std::log2(static_cast<double>(size)));
    return static_cast<T>(home) + logarithm + static_cast<T>(slack) >= static_cast<T>(level);
  };
  auto low = static_cast<T>(std::exp2(level - home - 1));
  auto high = static_cast<T>(std::exp2(level - home));
  while (true) {
    const T middle = std::midpoint(low, high);
    if (!(low < middle && middle < high)) return high;
    (reaches(middle) ? high : low) = middle;
  }
}

}  // namespace

Value roi_align(const Value& input, const Boxes& boxes, const Shape& output_size,
                const Value& spatial_scale, const Value& sampling_ratio, bool aligned) {
  Builder b("roi_align", input);
  const std::vector<Source> levels = feature_maps(b, List{input}, "input");
  const Binning binning(b, output_size, sampling_ratio, aligned);
  const Expr scale = b.scalar(spatial_scale, "spatial_scale");
  return pool(b, levels, boxes, binning, [&](const Region& box) {
    return Level{b.integer(0), b.context().boolean(true), ir::detached(cast(scale, box.x1->type))};
  });
}

Value multiscale_roi_align(const std::vector<Value>& features, const Boxes& boxes,
                           const Shape& output_size, const std::vector<Value>& scales,
                           const Value& sampling_ratio, bool aligned, const Value& canonical_scale,
                           const Value& canonical_level, std::string_view level_rule) {
  Builder b("multiscale_roi_align", features);
  const std::vector<Source> levels = feature_maps(b, List(features), "features");
  if (scales.size() != levels.size()) {
    b.fail<ShapeError>("scales needs an entry for each of ", levels.size(), " levels, got ",
                       scales.size());
  }
  const Binning binning(b, output_size, sampling_ratio, aligned);
  const int first = first_level(b, scales);
  const Expr side = cast(b.uniform(canonical_scale, "canonical_scale"), DType::Float64);
  b.require(gt(side, 0), "canonical_scale must be positive, got ", side);
  const Expr home = b.uniform_integer(canonical_level, "canonical_level");
  const auto home_level = static_cast<double>(b.specialize(home, "canonical_level").bits);
  // detectron2 adds its epsilon to the size, and torchvision to the logarithm.
  const bool late = b.option("level_rule", level_rule, {"detectron2", "torchvision"}) == 1;
  const double size_slack = late ? 0 : 1e-8;
  const double level_slack = late ? 1e-6 : 0;

  // floor(canonical_level + log2(size)) is found by comparing `size` with each level's least.
  return pool(b, levels, boxes, binning, [&](const Region& box) {
    const Expr area = (box.x2 - box.x1) * (box.y2 - box.y1);
    const Expr size = sqrt(area) / cast(side, area->type) + size_slack;
    const auto least = area->type == DType::Float64 ? least_size<double> : least_size<float>;
    Level level{b.integer(0), levels.size() > 1 ? ge(area, 0) : b.context().boolean(true),
                literal(area, std::ldexp(1.0, -first))};
    for (int number = first + 1; number < first + static_cast<int>(levels.size()); ++number) {
      const Expr reached = ge(size, least(number, home_level, level_slack));
      level.number = level.number + cast(reached, DType::Int64);
      level.scale = select(reached, literal(area, std::ldexp(1.0, -number)), level.scale);
    }
    return level;
  });
}

}  // namespace detfuse
