#include "csrc/detail/detection/regions.h"

#include <limits>

#include "csrc/detail/join.h"
#include "csrc/detail/pointwise.h"
#include "ir/core/surrogate.h"

namespace detfuse::detail {
namespace {

constexpr int64_t kMaxSamplingRatio = 1024;

Bin::Span span_of(Expr from, Expr to, Expr scale, bool aligned) {
  const double offset = aligned ? 0.5 : 0.0;
  const Expr first = from * scale - offset;
  const Expr length = (to * scale - offset) - first;
  return {first, aligned ? length : max(1, length)};
}

}  // namespace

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

Expr Region::finite() const {
  return is_finite(x1) & is_finite(y1) & is_finite(x2) & is_finite(y2);
}

BoxTable::BoxTable(Builder& b, const std::variant<Value, List>& boxes, Expr images, int fields)
    : images_(images), fields_(fields) {
  if (const List* list = std::get_if<List>(&boxes)) {
    from_list(b, *list);
  } else if (std::get<Value>(boxes).rank() == 3) {
    from_batch(b, b.tensor(std::get<Value>(boxes)));
  } else {
    from_tensor(b, std::get<Value>(boxes));
  }
  if (type() == DType::Bool) b.fail<DTypeError>("boxes must hold numbers, got bool");
}

Image BoxTable::image(Expr row) const {
  const Expr given = owner_ ? (*owner_)(row) : column(row, 0);
  const Expr whole = cast(is_float(given->type) ? cast(given, DType::Int32) : given, DType::Int64);
  const Expr number = clamp(whole, literal(row, 0), images_ - 1);
  const Expr known = gt(images_, 0);
  if (owner_) return {number, known};
  return {number, known & ge(given, 0) & lt(whole, images_)};
}

Expr BoxTable::field(Expr row, int number, DType coordinates) const {
  return ir::detached(cast(column(row, owner_ ? number : number + 1), coordinates));
}

Region BoxTable::read(Expr row, DType coordinates) const {
  const auto corner = [&](int i) { return field(row, i, coordinates); };
  return {image(row), corner(0), corner(1), corner(2), corner(3)};
}

void BoxTable::from_tensor(Builder& b, const Value& boxes) {
  rows_ = b.tensor(boxes);
  b.require(has_shape(rows_, {Expr(), b.integer(fields_ + 1)}), "boxes must be [K, ", fields_ + 1,
            "], or a list of [K, ", fields_, "], got ", rows_.shape);
  ir::Check check;
  check.axes = b.domain(count());
  check.ok = image(check.axes[0]).known;
  check.value = column(check.axes[0], 0);
  check.size = images_;
  check.subject = "boxes[";
  check.subject_end = ", 0]";
  check.target = "input";
  check.unit = "images";
  b.check(std::move(check));
}

void BoxTable::from_batch(Builder& b, const Source& boxes) {
  b.require(has_shape(boxes, {images_, Expr(), b.integer(fields_)}), "boxes with 3 axes must be [",
            images_, ", L, ", fields_, "], got ", boxes.shape);
  const Expr each = boxes.shape[1];
  const Expr rows = images_ * each;
  rows_ = b.map({rows, b.integer(fields_)}, [&](Indices at) {
    return lookup(boxes, {at[0] / each, at[0] % each, at[1]});
  });
  owner_ = b.map(rows, [&](Indices at) { return at[0] / each; });
}

void BoxTable::from_list(Builder& b, const List& list) {
  const auto require_boxes = [&](Indices shape) {
    b.require(shape.size() == 2 ? eq(shape[1], fields_) : b.context().boolean(false),
              "each tensor in a list of boxes must be [K, ", fields_, "], got ", shape);
  };
  if (const ir::Tensor* argument = b.list_argument(list)) {
    require_boxes(argument->least);
    require_boxes(argument->most);
  }
  for (const Value& item : list.items()) require_boxes(b.tensor(item).shape);
  const Expr length = b.uniform_integer(list.length(), "the length of boxes");
  b.require(eq(length, images_), "boxes must hold one tensor for each of ", images_,
            " images, got ", length);
  JoinedRows rows = join_rows(b, list);
  rows_ = std::move(rows.joined);
  owner_ = std::move(rows.owner);
}

Expr BoxTable::column(Expr row, int number) const {
  return cast(rows_({row, literal(row, number)}), compute_type(type()));
}

Binning::Binning(Builder& b, const Shape& output_size, const Value& sampling_ratio, bool aligned)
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

Taps::Taps(Expr coordinate, Expr size) {
  const DType type = coordinate->type;
  const Expr inside = clamp(coordinate, literal(coordinate, 0), cast(size - 1, type));
  const Expr index = to_index(inside, literal(size, 0), size - 1);
  const Expr fraction = inside - floor(inside);
  on_map = ge(coordinate, -1) & le(coordinate, cast(size, type));
  low = {index, 1 - fraction};
  high = {min(size - 1, index + 1), fraction};
}

Expr blend(const Taps& y, const Taps& x, DType type, llvm::function_ref<Expr(Expr, Expr)> at) {
  Expr total;
  for (const Tap& v : {y.low, y.high}) {
    for (const Tap& u : {x.low, x.high}) {
      total = accumulate(total, cast(v.weight * u.weight, type), cast(at(v.index, u.index), type));
    }
  }
  return total;
}

Bin::Bin(const Binning& binning, Expr from, Expr to, Expr scale, Expr number, Expr size)
    : Bin(binning.ratio, span_of(from, to, scale, binning.aligned), number, size) {}

Bin::Bin(int64_t ratio, const Span& span, Expr number, Expr size) : ratio_(ratio), size_(size) {
  const DType type = span.first->type;
  length_ = span.length / cast(number[1], type);
  start_ = span.first + to_coordinate(number, type) * length_;
  samples_ = ratio_ > 0 ? literal(start_, ratio_) : ceil(length_);
}

Bin::Sample Bin::open(Expr runs) const {
  const Step step = open_between(runs, literal(start_, 0), cast(size_, start_->type));
  return {step.var, Taps(step.position, size_)};
}

Bin::Step Bin::open_between(Expr runs, Expr from, Expr to) const {
  const Expr zero = literal(size_, 0);
  Expr lo = zero;
  Expr hi = literal(size_, ratio_);
  if (ratio_ <= 0) {
    const Expr most = literal(size_, kMaxSamples);
    lo = to_index(from - start_ - kSampleSlack, zero, most);
    hi = to_index(min(samples_, to - start_ + kSampleSlack), zero, most);
  }
  const Expr var = size_->context->var(lo, select(runs, hi, lo));
  return {var, start_ + (to_coordinate(var, start_->type) + 0.5) * length_ / samples_};
}

Expr bin_mean(const Region& box, Expr present, const Bin& row, const Bin& column, DType type,
              llvm::function_ref<Expr(Expr, Expr)> at) {
  const auto open = [&](Expr runs) {
    const Bin::Sample y = row.open(runs);
    const Bin::Sample x = column.open(runs->context->boolean(true));
    return Samples{y.var, x.var, y.taps, x.taps};
  };
  return sample_mean(box.finite(), box.image.known & present, row, column, type, open, at);
}

Expr sample_mean(Expr finite, Expr present, const Bin& row, const Bin& column, DType type,
                 llvm::function_ref<Samples(Expr)> open, llvm::function_ref<Expr(Expr, Expr)> at) {
  const Expr runs = finite & present & row.readable() & column.readable();
  const auto [rows, columns, y, x] = open(runs);
  const Expr sample = blend(y, x, type, at);
  const Expr zero = literal(sample, 0);
  const Expr total =
      ir::reduce(ir::Combiner::Sum, rows,
                 ir::reduce(ir::Combiner::Sum, columns, select(y.on_map & x.on_map, sample, zero)));
  const Expr share = cast(1 / max(1, row.samples() * column.samples()), type);
  const Expr unread = select(finite, zero, literal(zero, std::numeric_limits<double>::quiet_NaN()));
  return total * select(runs, share, unread);
}

}  // namespace detfuse::detail
