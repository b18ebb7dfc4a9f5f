#include "csrc/detail/detection/regions.h"
#include "csrc/ops/detection/sampling.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;
using detail::Taps;
using detail::with;

/// A height and a width.
using Pair = std::array<Expr, 2>;

/// The images of a call, in either form of list.
struct Images {
  Images(Builder& b, const List& list, int64_t channels) : table(b.table(list)) {
    if (!is_float(table->type) && !is_small_integer(table->type)) {
      b.fail<DTypeError>("images must be floats, or integers of 8 or 16 bits, got ", table->type);
    }
    std::vector<Exprs> shapes;
    if (list.items().empty()) shapes = {table->least, table->most};
    for (const Value& item : list.items()) shapes.push_back(b.tensor(item).shape);
    most.fill(b.integer(0));
    alike = b.context().boolean(true);
    for (const Exprs& shape : shapes) {
      b.require(shape.size() == 3 ? eq(shape[2], channels) : b.context().boolean(false),
                "each image must be [H, W, ", channels, "] for a color of ", channels,
                " entries, got ", shape);
      require_addressable(b, Indices(shape).drop_back());
      for (const size_t axis : {0, 1}) {
        most[axis] = max(most[axis], shape[axis]);
        alike = alike & eq(shape[axis], shapes[0][axis]);
      }
    }
  }

  Expr count() const { return table->shape[0]; }
  Pair size(Expr image) const { return {ir::extent(table, 1, image), ir::extent(table, 2, image)}; }

  const ir::Tensor* table;
  /// Uniform: the greatest height and width, and whether all images have them.
  Pair most;
  Expr alike;
};

/// YOLO's new size for an image, which Python works out in float64, and the scale that this rounded
/// size gives each axis.
struct Fit {
  Fit(const Pair& own, const Pair& target, const LetterboxOptions& options) {
    const auto real = [](Expr size) { return cast(size, DType::Float64); };
    for (const size_t axis : {0, 1}) ratio[axis] = real(target[axis]) / real(max(1, own[axis]));
    if (!options.scale_fill || options.trim) {
      const Expr least = min(ratio[0], ratio[1]);
      ratio.fill(options.scaleup ? least : min(1, least));
    }
    for (const size_t axis : {0, 1}) {
      size[axis] =
          detail::to_index(round(real(own[axis]) * ratio[axis]), literal(own[0], 0), target[axis]);
      // An image that vanishes keeps the scale that was meant, so that it can be divided by.
      ratio[axis] = select(gt(size[axis], 0), real(size[axis]) / real(own[axis]), ratio[axis]);
    }
  }

  Pair ratio;
  Pair size;
};

/// Where `fitted` elements start in the middle of a `canvas`.
Expr start_of(Expr fitted, Expr canvas) { return (canvas - fitted) / 2; }

/// What an index of the canvas reads along one axis.
struct CanvasIndex {
  /// The image has `own` elements, which become `fitted` ones in the middle of the `canvas`.
  CanvasIndex(Expr index, Expr own, Expr fitted, Expr canvas, DType type)
      : offset(index - start_of(fitted, canvas)),
        inside(in_range(offset, fitted)),
        taps(cast(own, type) / cast(max(1, fitted), type) *
                     (detail::to_coordinate(offset, type) + 0.5) -
                 0.5,
             max(1, own)) {}

  Expr offset;
  Expr inside;
  Taps taps;
};

Expr blended(const Taps& taps, llvm::function_ref<Expr(Expr)> at) {
  return fma(taps.high.weight, at(taps.high.index), taps.low.weight * at(taps.low.index));
}

/// A float of `type`, or else an int32 that `type` holds. Those round halves up, as OpenCV's do.
Expr to_pixel(Expr level, DType type) {
  if (is_float(type)) return cast(level, type);
  ir::Context& context = *level->context;
  const auto [least, most] = ir::Interval::of(type);
  const Expr raised = least < 0 ? floor(level + 0.5) : level + 0.5;
  return cast(detail::to_index(raised, context.integer(least), context.integer(most)),
              DType::Int32);
}

}  // namespace

Letterboxed letterbox(const List& images, const Shape& new_shape, const LetterboxOptions& options) {
  Builder b = Builder::of_list("letterbox", images);
  if (options.color.empty()) b.fail<ArgumentError>("color needs an entry for each channel, got 0");
  const Expr channels = b.integer(std::ssize(options.color));
  const Images given(b, images, channels->imm);
  const DType stored = given.table->type;
  const DType type = stored == DType::Float64 ? stored : DType::Float32;
  Exprs color;
  for (const Value& entry : options.color) {
    const Expr level = cast(b.uniform(entry, "color"), type);
    if (!is_float(stored)) {
      const auto [least, most] = ir::Interval::of(stored);
      b.require(ge(level, least) & le(level, most),
                "color must be in " + std::to_string(least) + ".." + std::to_string(most) + " for ",
                stored, ", got ", level);
    }
    color.push_back(level);
  }
  if (new_shape.size() != 1 && new_shape.size() != 2) {
    b.fail<ShapeError>("new_shape must have 1 or 2 entries, got ", new_shape.size());
  }
  const Pair target{b.uniform_integer(new_shape.front(), "new_shape"),
                    b.uniform_integer(new_shape.back(), "new_shape")};
  b.require(gt(target[0], 0) & gt(target[1], 0), "new_shape must be positive, got ",
            Indices(target));
  require_addressable(b, target);

  Pair canvas = target;
  if (options.trim) {
    const Expr stride = b.uniform_integer(options.stride, "stride");
    b.require(gt(stride, 0), "stride must be positive, got ", stride);
    const Pair size = Fit(given.most, target, options).size;
    for (const size_t axis : {0, 1}) {
      const Expr trimmed = size[axis] + (target[axis] - size[axis]) % stride;
      canvas[axis] = select(given.alike, clamp(trimmed, b.integer(0), target[axis]), target[axis]);
    }
  }

  const Exprs pairs{given.count(), b.integer(2)};
  const Source fitted = b.map(pairs, [&](Indices at) {
    return cast(pick(at[1], Fit(given.size(at[0]), target, options).size), DType::Int32);
  });
  const auto reading = [&](Expr image, int axis, Expr index) {
    const Expr size = cast(fitted({image, b.integer(axis)}), DType::Int64);
    return CanvasIndex(index, given.size(image)[axis], clamp(size, b.integer(0), canvas[axis]),
                       canvas[axis], type);
  };

  // Rows are blended first, which reads the images in order. Each image uses its own width of this.
  const Exprs tall{given.count(), canvas[0], max(1, given.most[1]), channels};
  const Source rows = b.map(tall, [&](Indices at) {
    const Pair size = given.size(at[0]);
    const Expr exists = gt(size[0], 0) & lt(at[2], size[1]);
    return blended(reading(at[0], 0, at[1]).taps, [&](Expr row) {
      return cast(ir::load(b.context(), given.table, {at[0], row, at[2], at[3]}, exists), type);
    });
  });
  const Value batch = b.map_value({given.count(), canvas[0], canvas[1], channels}, [&](Indices at) {
    const CanvasIndex y = reading(at[0], 0, at[1]);
    const CanvasIndex x = reading(at[0], 1, at[2]);
    const Expr value = blended(x.taps, [&](Expr column) { return rows(with(at, 2, column)); });
    const Expr padding = to_pixel(pick(at[3], color), stored);
    return cast(select(y.inside & x.inside, to_pixel(value, stored), padding), stored);
  });

  const auto by_x_and_y = [&](llvm::function_ref<Expr(const Fit&, size_t)> field) {
    return b.map_value(pairs, [&](Indices at) {
      const Fit fit(given.size(at[0]), target, options);
      return cast(pick(at[1], {field(fit, 1), field(fit, 0)}), type);
    });
  };
  return {batch, by_x_and_y([](const Fit& fit, size_t axis) { return fit.ratio[axis]; }),
          by_x_and_y(
              [&](const Fit& fit, size_t axis) { return start_of(fit.size[axis], canvas[axis]); })};
}

}  // namespace detfuse
