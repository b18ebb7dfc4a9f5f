#include "csrc/core/promotion.h"
#include "csrc/detail/gradient_rules.h"
#include "csrc/detail/sampling.h"
#include "csrc/ops/network/resample.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::MaskedTap;
using detail::Source;

enum class SampleMode : uint8_t { Bilinear, Nearest, Bicubic };
enum class Border : uint8_t { Zeros, Clamp, Reflect };

using MaskedTaps = llvm::SmallVector<MaskedTap, 4>;

/// Turns a grid value into the taps along one axis.
struct Sampler {
  SampleMode mode;
  Border border;
  bool align_corners;
  Expr size;

  MaskedTaps taps(Expr grid) const {
    const Expr x = align_corners ? (grid + 1) / 2 * cast(size - 1, grid->type)
                                 : ((grid + 1) * cast(size, grid->type) - 1) / 2;
    switch (mode) {
      case SampleMode::Nearest: return {tap(round(padded(x)), literal(x, 1))};
      case SampleMode::Bilinear: {
        const Expr low = floor(padded(x));
        const Expr fraction = padded(x) - low;
        return {tap(low, 1 - fraction), tap(low + 1, fraction)};
      }
      case SampleMode::Bicubic: break;
    }
    MaskedTaps result;
    int offset = -1;
    for (const Expr weight : detail::cubic_weights(x - floor(x))) {
      result.push_back(tap(padded(floor(x) + offset++), weight));
    }
    return result;
  }

  /// `x` after the border rule. Unless that is Zeros, it is within the axis, and NaN gives 0.
  Expr padded(Expr x) const {
    if (border == Border::Zeros) return x;
    const Expr last = cast(size - 1, x->type);
    if (border == Border::Reflect) {
      const double edge = align_corners ? 0 : -0.5;
      const Expr period = (align_corners ? last : last + 1) * 2;
      const Expr distance = abs(x - edge);
      const Expr phase = distance - trunc(distance / period) * period;
      x = min(phase, period - phase) + edge;
    }
    return select(gt(x, 0), detail::at_most(x, last), literal(x, 0));
  }

  MaskedTap tap(Expr whole, Expr weight) const {
    return {{detail::to_index(whole, literal(size, 0), size - 1), weight},
            ge(whole, 0) & le(whole, cast(size - 1, whole->type))};
  }
};

/// The weighted sum over the taps of the axes that `indices` does not have yet.
Expr blend(const Source& x, llvm::ArrayRef<MaskedTaps> axes, Exprs indices, Expr mask) {
  const DType type = compute_type(x.type());
  if (axes.empty()) return cast(x(indices, mask), type);
  indices.emplace_back();
  Expr total;
  for (const MaskedTap& tap : axes.front()) {
    indices.back() = tap.index;
    total = detail::accumulate(total, cast(tap.weight, type),
                               blend(x, axes.drop_front(), indices, mask & tap.inside));
  }
  return total;
}

}  // namespace

Value grid_sample(const Value& x, const Value& grid, std::string_view mode,
                  std::string_view padding_mode, bool align_corners) {
  Builder b("grid_sample", {x, grid});
  const Source input = b.tensor(x);
  const Source points = b.tensor(grid);
  const auto how =
      static_cast<SampleMode>(b.option("mode", mode, {"bilinear", "nearest", "bicubic"}));
  const auto border = static_cast<Border>(
      b.option("padding_mode", padding_mode, {"zeros", "border", "reflection"}));
  b.require_float(input, "input");
  b.require_float(points, "grid");
  if (input.rank() != 4 && input.rank() != 5) {
    b.fail<ShapeError>("input must be [N, C, H, W] or [N, C, D, H, W], got ", input.shape);
  }
  const Indices sizes = Indices(input.shape).drop_front(2);
  const Expr fits = points.rank() != input.rank() ? b.context().boolean(false)
                                                  : eq(points.shape.front(), input.shape[0]) &
                                                        eq(points.shape.back(), sizes.size());
  b.require(fits, "grid must be ", sizes.size() == 2 ? "[N, Ho, Wo, 2]" : "[N, Do, Ho, Wo, 3]",
            " for input ", input.shape, ", got ", points.shape);
  for (const Expr size : sizes) {
    b.require(gt(size, 0), "spatial sizes must be positive, got input ", input.shape);
  }
  require_addressable(b, sizes);

  const DType coordinates = compute_type(detail::promote(input.type(), points.type()));
  Exprs shape{input.shape[0], input.shape[1]};
  shape.append(points.shape.begin() + 1, points.shape.end() - 1);
  return b.map_value(shape, [&](Indices at) {
    Exprs point{at[0]};
    point.append(at.begin() + 2, at.end());
    point.emplace_back();
    llvm::SmallVector<MaskedTaps, 3> axes;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      // The grid holds (x, y, z), which is the axes' order reversed.
      point.back() = b.integer(static_cast<int64_t>(sizes.size() - 1 - axis));
      const Sampler sampler{how, border, align_corners, sizes[axis]};
      axes.push_back(sampler.taps(cast(points(point), coordinates)));
    }
    return cast(blend(input, axes, {at[0], at[1]}, b.context().boolean(true)), input.type());
  });
}

}  // namespace detfuse
