#include <cmath>
#include <limits>
#include <numeric>

#include "csrc/detail/join.h"
#include "csrc/detail/pointwise.h"
#include "csrc/detail/promotion.h"
#include "csrc/detail/sampling.h"
#include "csrc/ops/detection.h"
#include "ir/surrogate.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;
using detail::Tap;
using detail::to_index;

constexpr int64_t kMaxSamplingRatio = 1024;
/// Past this many samples along a bin, float32 cannot tell them apart, and the result is 0.
constexpr int64_t kMaxSamples = int64_t{1} << 24;
/// Adaptive sample i lies within 1 of the bin's start plus i. This also covers float32's rounding
/// of that position, up to kMaxSamples.
constexpr double kSampleSlack = 8;

struct Box {
  /// The image that it reads, and whether there is such an image.
  Expr image, known_image;
  Expr x1, y1, x2, y2;
};

/// The boxes of a call, in either form.
class BoxTable {
 public:
  BoxTable(Builder& b, const Boxes& boxes, Expr images) : images_(images) {
    if (const List* list = std::get_if<List>(&boxes)) {
      from_list(b, *list);
    } else {
      from_tensor(b, std::get<Value>(boxes));
    }
    if (type() == DType::Bool) b.fail<DTypeError>("boxes must hold numbers, got bool");
  }

  Expr count() const { return rows_.shape[0]; }
  DType type() const { return rows_.type(); }

  /// Boxes get no gradient, as in every peer.
  Box read(Expr row, DType coordinates) const {
    const int first = owner_ ? 0 : 1;
    const auto corner = [&](int i) {
      return ir::detached(cast(column(row, first + i), coordinates));
    };
    const auto [image, known] = image_of(row);
    return {image, known, corner(0), corner(1), corner(2), corner(3)};
  }

 private:
  void from_tensor(Builder& b, const Value& boxes) {
    rows_ = b.tensor(boxes);
    b.require(rows_.rank() == 2 ? eq(rows_.shape[1], 5) : b.context().boolean(false),
              "boxes must be [K, 5], or a list of [K, 4], got ", rows_.shape);
    ir::Check check;
    check.axes = b.domain(count());
    check.ok = image_of(check.axes[0]).second;
    check.value = column(check.axes[0], 0);
    check.size = images_;
    check.subject = "boxes[";
    check.subject_end = ", 0]";
    check.target = "input";
    check.unit = "images";
    b.check(std::move(check));
  }

  void from_list(Builder& b, const List& list) {
    const auto require_boxes = [&](Indices shape) {
      b.require(shape.size() == 2 ? eq(shape[1], 4) : b.context().boolean(false),
                "each tensor in a list of boxes must be [K, 4], got ", shape);
    };
    if (const ir::Tensor* argument = b.list_argument(list)) {
      require_boxes(argument->least);
      require_boxes(argument->most);
    }
    for (const Value& item : list.items()) require_boxes(b.tensor(item).shape);
    const Expr length = b.uniform_integer(list.length(), "the length of boxes");
    b.require(eq(length, images_), "boxes must hold one tensor for each of ", images_,
              " images, got ", length);
    detail::Rows rows = join_rows(b, list);
    rows_ = std::move(rows.joined);
    owner_ = std::move(rows.owner);
  }

  Expr column(Expr row, int number) const {
    return cast(rows_({row, literal(row, number)}), detail::compute_type(type()));
  }

  std::pair<Expr, Expr> image_of(Expr row) const {
    const Expr given = owner_ ? (*owner_)(row) : column(row, 0);
    const Expr whole =
        cast(is_float(given->type) ? cast(given, DType::Int32) : given, DType::Int64);
    const Expr image = clamp(whole, literal(row, 0), images_ - 1);
    const Expr known = gt(images_, 0);
    if (owner_) return {image, known};
    return {image, known & ge(cast(given, DType::Float32), 0) & lt(whole, images_)};
  }

  Expr images_;
  Source rows_;
  /// For a list, the image of each row.
  std::optional<Source> owner_;
};

struct Settings {
  Settings(Builder& b, const Shape& output_size, const Value& sampling_ratio, bool aligned)
      : aligned(aligned) {
    if (output_size.size() != 1 && output_size.size() != 2) {
      b.fail<ShapeError>("output_size must have 1 or 2 entries, got ", output_size.size());
    }
    const auto fixed = [&](const Value& x, std::string_view what) {
      return b.specialize(b.uniform_integer(x, what), what).bits;
    };
    rows = fixed(output_size.front(), "output_size");
    columns = fixed(output_size.back(), "output_size");
    ratio = fixed(sampling_ratio, "sampling_ratio");
    if (std::min(rows, columns) <= 0 || std::max(rows, columns) > INT32_MAX) {
      b.fail<ShapeError>("output_size must be in 1..2^31 - 1, got [", rows, ", ", columns, "]");
    }
    if (ratio > kMaxSamplingRatio) {
      b.fail<ArgumentError>("sampling_ratio must be at most ", kMaxSamplingRatio, ", got ", ratio);
    }
  }

  int64_t rows = 0;
  int64_t columns = 0;
  /// Samples along a bin; adaptive unless positive.
  int64_t ratio = 0;
  bool aligned;
};

/// One bin of one box along one axis. Coordinates are computed in torchvision's order.
class Bin {
 public:
  struct Sample {
    /// The loop over the bin's samples.
    Expr var;
    Expr on_map;
    Tap low, high;
  };

  Bin(const Settings& settings, Expr from, Expr to, Expr scale, Expr number, Expr size)
      : ratio_(settings.ratio), size_(size) {
    const DType type = from->type;
    const double offset = settings.aligned ? 0.5 : 0.0;
    const Expr first = from * scale - offset;
    const Expr length = (to * scale - offset) - first;
    length_ = (settings.aligned ? length : max(1, length)) / cast(number[1], type);
    start_ = first + cast(cast(number, DType::Int32), type) * length_;
    samples_ = ratio_ > 0 ? literal(from, ratio_) : ceil(length_);
  }

  /// As a float.
  Expr samples() const { return samples_; }
  Expr readable() const { return gt(size_, 0) & le(samples_, kMaxSamples); }

  /// Opens the loop over the samples, which is empty unless `runs`. An adaptive one skips those
  /// that are well off the map, so its length is bounded by the map's.
  Sample open(Expr runs) const {
    const DType type = start_->type;
    const Expr zero = literal(size_, 0);
    const Expr extent = cast(size_, type);
    Expr lo = zero;
    Expr hi = literal(size_, ratio_);
    if (ratio_ <= 0) {
      const Expr most = literal(size_, kMaxSamples);
      lo = to_index(-start_ - kSampleSlack, zero, most);
      hi = to_index(min(samples_, extent - start_ + kSampleSlack), zero, most);
    }
    const Expr var = size_->context->var(lo, select(runs, hi, lo));
    const Expr x = start_ + (cast(cast(var, DType::Int32), type) + 0.5) * length_ / samples_;
    const Expr inside = clamp(x, literal(x, 0), cast(size_ - 1, type));
    const Expr low = to_index(inside, zero, size_ - 1);
    const Expr fraction = inside - floor(inside);
    return {
        var, ge(x, -1) & le(x, extent), {low, 1 - fraction}, {min(size_ - 1, low + 1), fraction}};
  }

 private:
  int64_t ratio_;
  Expr size_;
  Expr start_;
  Expr length_;
  Expr samples_;
};

/// Where a box reads.
struct Level {
  /// An index into the pyramid, and whether the box has one.
  Expr number, found;
  Expr scale;
};

std::vector<Source> feature_maps(Builder& b, const List& features, std::string_view what) {
  for (const Value& level : features.items()) {
    const Source maps = b.tensor(level);
    if (maps.rank() != 4) b.fail<ShapeError>(what, " must be [N, C, H, W], got ", maps.shape);
    b.require_float(maps, what);
  }
  const std::vector<Source> levels = b.items(features);
  const Exprs& first = levels[0].shape;
  for (const Source& level : levels) {
    b.require(eq(level.shape[0], first[0]) & eq(level.shape[1], first[1]),
              "levels must agree in images and channels, got ", first, " and ", level.shape);
    require_addressable(b, Indices(level.shape).drop_front(2));
  }
  return levels;
}

/// The mean of bilinear samples over each bin. Only the four loads and their weighted sum depend on
/// the channel. A box that cannot be read has an empty outer loop, so the loads need no masks.
Value pool(Builder& b, llvm::ArrayRef<Source> levels, const Boxes& boxes, const Settings& settings,
           llvm::function_ref<Level(const Box&)> level_of) {
  const BoxTable table(b, boxes, levels[0].shape[0]);
  const DType stored = levels[0].type();
  const DType summed = detail::compute_type(stored);
  const DType coordinates = detail::promote(summed, table.type());
  const ir::Tensor* maps = levels[0].tensor;
  if (levels.size() > 1) {
    llvm::SmallVector<const ir::Tensor*> tensors;
    for (const Source& level : levels) tensors.push_back(level.tensor);
    maps = b.context().choice("features", tensors);
  }

  const Exprs shape{table.count(), levels[0].shape[1], b.integer(settings.rows),
                    b.integer(settings.columns)};
  return b.map_value(shape, [&](Indices at) {
    const Box box = table.read(at[0], coordinates);
    const Level level = level_of(box);
    Exprs plane{box.image, at[1]};
    if (maps->is_list()) plane.insert(plane.begin(), level.number);
    const Expr height = ir::extent(maps, plane.size(), level.number);
    const Expr width = ir::extent(maps, plane.size() + 1, level.number);
    const Bin row(settings, box.y1, box.y2, level.scale, at[2], height);
    const Bin column(settings, box.x1, box.x2, level.scale, at[3], width);

    Expr finite = b.context().boolean(true);
    for (const Expr corner : {box.x1, box.y1, box.x2, box.y2}) {
      finite = finite & detail::is_finite(corner);
    }
    const Expr runs = finite & box.known_image & level.found & row.readable() & column.readable();
    const Bin::Sample y = row.open(runs);
    const Bin::Sample x = column.open(b.context().boolean(true));

    Expr sample;
    for (const Tap& v : {y.low, y.high}) {
      for (const Tap& u : {x.low, x.high}) {
        Exprs indices = plane;
        indices.append({v.index, u.index});
        sample = detail::accumulate(sample, cast(v.weight * u.weight, summed),
                                    cast(ir::load(b.context(), maps, indices), summed));
      }
    }
    const Expr zero = literal(sample, 0);
    const Expr total =
        ir::reduce(ir::Combiner::Sum, y.var,
                   ir::reduce(ir::Combiner::Sum, x.var, select(y.on_map & x.on_map, sample, zero)));
    const Expr share = cast(1 / max(1, row.samples() * column.samples()), summed);
    const Expr unread =
        select(finite, zero, literal(zero, std::numeric_limits<double>::quiet_NaN()));
    return cast(total * select(runs, share, unread), stored);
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
  const Settings settings(b, output_size, sampling_ratio, aligned);
  const Expr scale = b.scalar(spatial_scale, "spatial_scale");
  return pool(b, levels, boxes, settings, [&](const Box& box) {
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
  const Settings settings(b, output_size, sampling_ratio, aligned);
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
  return pool(b, levels, boxes, settings, [&](const Box& box) {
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
