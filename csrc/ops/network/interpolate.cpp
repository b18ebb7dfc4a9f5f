#include <algorithm>

#include "csrc/detail/sampling.h"
#include "csrc/ops/network/resample.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;
using detail::Tap;
using detail::to_coordinate;
using detail::to_index;
using detail::with;

enum class ResizeMode : uint8_t { Nearest, NearestExact, Linear, Bilinear, Trilinear, Bicubic };

/// One axis that is resized.
struct Axis {
  size_t number;
  Expr from;
  Expr to;
  /// The float64 factor that sets the step, or null if the sizes do.
  Expr factor;

  /// How far the source moves for each output element, rounded as PyTorch rounds it.
  Expr step(DType type, bool align_corners) const {
    if (align_corners) {
      return select(gt(to, 1), cast(from - 1, type) / cast(to - 1, type),
                    from->context->real(0, type));
    }
    return factor ? cast(1 / factor, type) : cast(from, type) / cast(to, type);
  }
};

std::vector<Axis> resized_axes(Builder& b, const Source& x, const InterpolateOptions& options) {
  if (options.size.empty() == options.scale_factor.empty()) {
    b.fail<ArgumentError>("give either size or scale_factor, got ",
                          options.size.empty() ? "neither" : "both");
  }
  const bool by_size = !options.size.empty();
  if (by_size && options.recompute_scale_factor) {
    b.fail<ArgumentError>("recompute_scale_factor needs a scale_factor, got a size");
  }
  const std::vector<Value>& given = by_size ? options.size : options.scale_factor;
  const size_t count = x.rank() - 2;
  if (given.size() != 1 && given.size() != count) {
    b.fail<ShapeError>(by_size ? "size" : "scale_factor", " needs 1 or ", count,
                       " entries for input ", x.shape, ", got ", given.size());
  }

  std::vector<Axis> axes;
  Exprs sizes;
  for (size_t i = 0; i < count; ++i) {
    Axis axis{i + 2, x.shape[i + 2], {}, {}};
    const Value& entry = given[given.size() == 1 ? 0 : i];
    if (by_size) {
      axis.to = b.uniform_integer(entry, "size");
    } else {
      const Expr factor = cast(b.uniform(entry, "scale_factor"), DType::Float64);
      axis.to = cast(floor(cast(axis.from, DType::Float64) * factor), DType::Int64);
      if (!options.recompute_scale_factor) axis.factor = factor;
    }
    axes.push_back(axis);
    sizes.push_back(axis.to);
  }
  for (const Axis& axis : axes) {
    b.require(gt(axis.from, 0) & gt(axis.to, 0), "spatial sizes must be positive, got input ",
              x.shape, " and output size ", sizes);
  }
  require_addressable(b, Indices(x.shape).drop_front(2));
  require_addressable(b, sizes);
  return axes;
}

/// The source index is computed in float32 whatever the input's type.
Value nearest(Builder& b, const Source& x, llvm::ArrayRef<Axis> axes, bool exact) {
  Exprs shape = x.shape;
  Expr unchanged = b.context().boolean(!exact);
  for (const Axis& axis : axes) {
    shape[axis.number] = axis.to;
    unchanged = unchanged & eq(axis.from, axis.to);
  }
  return b.map_value(shape, [&](Indices at) {
    Exprs indices(at.begin(), at.end());
    for (const Axis& axis : axes) {
      Expr step = axis.step(DType::Float32, false);
      if (axis.factor) step = select(unchanged, literal(step, 1), step);
      const Expr d = to_coordinate(at[axis.number], DType::Float32);
      indices[axis.number] = to_index((exact ? d + 0.5 : d) * step, b.integer(0), axis.from - 1);
    }
    return x(indices);
  });
}

/// Blends along one axis at a time, in `type`. Each pass reads indices that rise with the output
/// index, so the scheduler can compute it for one tile of the next.
class Blender {
 public:
  Blender(Builder& b, const InterpolateOptions& options, bool cubic, DType type)
      : b_(b), options_(options), cubic_(cubic), type_(type) {}

  Source pass(const Source& x, const Axis& axis, DType result) {
    Expr step = axis.step(type_, options_.align_corners);
    // A factor that leaves the size as it is copies the axis, in all but plain bicubic of floats.
    if (axis.factor && (!cubic_ || options_.antialias || result == DType::UInt8)) {
      step = select(eq(axis.from, axis.to), literal(step, 1), step);
    }
    const Source norm = options_.antialias ? filter_norm(axis, step) : Source();
    return b_.map(with(x.shape, axis.number, axis.to), [&](Indices at) {
      const Expr d = at[axis.number];
      const auto element = [&](Expr index) { return cast(x(with(at, axis.number, index)), type_); };
      Expr total;
      if (options_.antialias) {
        const Tap tap = filter_tap(axis, step, d);
        total = ir::reduce(ir::Combiner::Sum, tap.index, tap.weight * element(tap.index)) * norm(d);
      } else {
        for (const Tap& tap : taps(axis, step, d)) {
          total = detail::accumulate(total, tap.weight, element(tap.index));
        }
      }
      return cast(is_integer(result) ? round(total) : total, result);
    });
  }

 private:
  detail::ResizeTaps taps(const Axis& axis, Expr step, Expr d) const {
    const Expr x =
        options_.align_corners ? step * to_coordinate(d, type_) : detail::source_position(d, step);
    return cubic_ ? detail::cubic_taps(x, axis.from - 1) : detail::linear_taps(x, axis.from - 1);
  }

  /// A new loop index over the support of output element `d`, and its weight before normalising.
  Tap filter_tap(const Axis& axis, Expr step, Expr d) const {
    const Expr stretch = max(1, step);
    const Expr radius = stretch * (cubic_ ? 2 : 1);
    const Expr centre = step * (to_coordinate(d, type_) + 0.5);
    const Expr j = b_.context().var(to_index(centre - radius + 0.5, b_.integer(0), axis.from),
                                    to_index(centre + radius + 0.5, b_.integer(0), axis.from));
    const Expr distance = abs((to_coordinate(j, type_) - centre + 0.5) * (1 / stretch));
    if (!cubic_) return {j, max(0, 1 - distance)};
    constexpr double kA = -0.5;
    const Expr far = select(lt(distance, 2), detail::cubic_far(distance, kA), literal(step, 0));
    return {j, select(lt(distance, 1), detail::cubic_near(distance, kA), far)};
  }

  /// For each output element, what makes its weights add up to 1.
  Source filter_norm(const Axis& axis, Expr step) {
    return b_.map(axis.to, [&](Indices at) {
      const Tap tap = filter_tap(axis, step, at[0]);
      const Expr total = ir::reduce(ir::Combiner::Sum, tap.index, tap.weight);
      return select(eq(total, 0), total, 1 / total);
    });
  }

  Builder& b_;
  const InterpolateOptions& options_;
  bool cubic_;
  DType type_;
};

/// The rank that a mode needs, or 0 if it takes 3, 4 and 5.
size_t rank_for(ResizeMode mode) {
  switch (mode) {
    case ResizeMode::Nearest:
    case ResizeMode::NearestExact: return 0;
    case ResizeMode::Linear: return 3;
    case ResizeMode::Bilinear:
    case ResizeMode::Bicubic: return 4;
    case ResizeMode::Trilinear: return 5;
  }
  return 0;
}

}  // namespace

Value interpolate(const Value& x, const InterpolateOptions& options) {
  Builder b("interpolate", x);
  Source image = b.tensor(x);
  const auto mode = static_cast<ResizeMode>(
      b.option("mode", options.mode,
               {"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic"}));
  const size_t rank = rank_for(mode);
  const bool blends = rank != 0;
  if (blends ? image.rank() != rank : image.rank() < 3 || image.rank() > 5) {
    b.fail<ShapeError>("mode \"", options.mode, "\" needs input with ",
                       blends ? std::to_string(rank) : "3 to 5", " axes [N, C, ...], got ",
                       image.shape);
  }
  if (options.align_corners && !blends) {
    b.fail<ArgumentError>("align_corners does not apply to mode \"", options.mode, "\"");
  }
  if (options.antialias && rank != 4) {
    b.fail<ArgumentError>("antialias needs mode \"bilinear\" or \"bicubic\", got \"", options.mode,
                          "\"");
  }
  const DType type = image.type();
  if (blends && !is_float(type) && !is_small_integer(type)) {
    b.fail<DTypeError>("mode \"", options.mode,
                       "\" needs floats, or integers of 8 or 16 bits, got ", type);
  }

  std::vector<Axis> axes = resized_axes(b, image, options);
  if (!blends) return nearest(b, image, axes, mode == ResizeMode::NearestExact);
  const DType working = type == DType::Float64 ? type : DType::Float32;
  Blender blender(b, options, mode == ResizeMode::Bicubic, working);
  // Bicubic overshoots, so it matters that Pillow and PyTorch make bytes of their first pass, which
  // is along the rows.
  const bool in_bytes = mode == ResizeMode::Bicubic && type == DType::UInt8;
  if (in_bytes) {
    std::ranges::reverse(axes);
    // As a stage of its own, a row is converted once and can then be kept in a tile.
    image = b.tensor(x, working);
  }
  for (const Axis& axis : axes) {
    image = blender.pass(image, axis, in_bytes || &axis == &axes.back() ? type : working);
  }
  return b.value(image);
}

}  // namespace detfuse
