#include "csrc/ops/tensor/rearranging.h"

#include <numeric>

#include "csrc/ops/tensor/composition.h"
#include "csrc/ops/tensor/gradient.h"
#include "csrc/ops/tensor/indexing.h"
#include "csrc/ops/tensor/join.h"
#include "csrc/ops/tensor/scatter.h"
#include "csrc/ops/tensor/views.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;
using detail::with;

/// Two shifted copies, so that the reads stay contiguous and the gradient is a gather.
Value rolled(Builder& b, const Value& x, const Value& shift, int64_t dim) {
  require_rank(b, x, 1, ir::kMaxRank, "input");
  const Source input = b.tensor(x);
  const size_t axis = b.axis(dim, input.rank());
  const Expr size = input.shape[axis];
  const Expr amount = b.uniform_integer(shift, "shifts") % size;
  return b.map_value(input.shape, [&](Indices at) {
    const auto read = [&](Expr index, Expr fill) {
      return input(with(at, axis, index), in_range(index, size), fill);
    };
    return read(at[axis] - amount, read(at[axis] - amount + size, {}));
  });
}

Value triangle(std::string_view op, const Value& x, const Value& diagonal,
               Expr (*keeps)(Expr, Expr)) {
  Builder b(op, x);
  require_rank(b, x, 2, ir::kMaxRank, "input");
  const Source input = b.tensor(x);
  const Expr edge = b.uniform_integer(diagonal, "diagonal");
  return b.map_value(input.shape, [&](Indices at) {
    return input(at, keeps(at.back() - at.drop_back().back(), edge));
  });
}

/// `index`, which names slices of `x`, as a vector.
Value slice_numbers(Builder& b, const Value& x, const Value& index) {
  require_rank(b, x, 1, ir::kMaxRank, "input");
  require_rank(b, index, 0, 1, "index");
  require_type(b, index, DType::Int64, "index");
  return flatten(index);
}

}  // namespace

Value roll(const Value& x, const std::vector<Value>& shifts, const Dims& dims) {
  Builder b("roll", x);
  if (shifts.size() != std::max<size_t>(dims.size(), 1)) {
    b.fail<ArgumentError>("there must be a shift for each of dims, or one without them");
  }
  if (dims.empty()) return reshape(rolled(b, flatten(x), shifts[0], 0), x.shape());
  Value result = x;
  for (const auto& [shift, dim] : llvm::zip(shifts, dims)) result = rolled(b, result, shift, dim);
  return result;
}

Value tril(const Value& x, const Value& diagonal) { return triangle("tril", x, diagonal, ir::le); }
Value triu(const Value& x, const Value& diagonal) { return triangle("triu", x, diagonal, ir::ge); }

Value diff(const Value& x, int64_t n, int64_t dim, const std::optional<Value>& prepend,
           const std::optional<Value>& append) {
  Builder b("diff", x);
  require_rank(b, x, 1, ir::kMaxRank, "input");
  if (n < 0) b.fail<ArgumentError>("n must not be negative, got ", n);
  if (n == 0) return x;
  std::vector<Value> parts{x};
  if (prepend) parts.insert(parts.begin(), *prepend);
  if (append) parts.push_back(*append);
  Value result = parts.size() == 1 ? x : cat(parts, dim);
  const Value length = result.size(dim);
  for (int64_t pass = 1; pass <= n; ++pass) {
    const Value count = maximum(length - pass, 0);
    const Value later = narrow(result, dim, minimum(result.size(dim), 1), count);
    const Value earlier = narrow(result, dim, 0, count);
    result = result.dtype() == DType::Bool ? later ^ earlier : later - earlier;
  }
  return result;
}

Value repeat_interleave(const Value& x, const Value& repeats, std::optional<int64_t> dim) {
  Builder b("repeat_interleave", x);
  const Value input = dim ? x : flatten(x);
  require_rank(b, input, 1, ir::kMaxRank - 1, "input");
  const auto axis = static_cast<int64_t>(b.axis(dim.value_or(0), input.rank()));
  b.sizes({repeats}, "repeats");
  Shape shape = input.shape();
  shape.insert(shape.begin() + axis + 1, repeats);
  return flatten(expand(unsqueeze(input, axis + 1), shape), axis, axis + 1);
}

Value pixel_shuffle(const Value& x, int64_t upscale_factor) {
  Builder b("pixel_shuffle", x);
  require_rank(b, x, 3, ir::kMaxRank - 2, "input");
  if (upscale_factor < 1 || upscale_factor > INT32_MAX) {
    b.fail<ArgumentError>("upscale_factor must be positive and below 2^31, got ", upscale_factor);
  }
  const int64_t first = x.rank() - 3;
  const Expr channels = b.tensor(x).shape[first];
  const int64_t area = upscale_factor * upscale_factor;
  b.require(eq(channels % area, 0), "channels must be a multiple of ", area, ", got ", channels);
  Shape shape = x.shape();
  shape[first] = b.value(channels / area, true);
  shape.insert(shape.begin() + first + 1, 2, upscale_factor);
  Dims order(first + 1);
  std::iota(order.begin(), order.end(), 0);
  order.insert(order.end(), {-2, -4, -1, -3});
  return flatten(flatten(permute(reshape(x, shape), order), -4, -3), -2, -1);
}

Value embedding(const Value& indices, const Value& weight,
                const std::optional<Value>& padding_idx) {
  Builder b("embedding", {indices, weight});
  require_rank(b, weight, 2, 2, "weight");
  Shape shape = indices.shape();
  shape.push_back(weight.size(1));
  const Value rows = reshape(index_select(weight, 0, flatten(indices)), shape);
  if (!padding_idx) return rows;
  const Expr count = b.tensor(weight).shape[0];
  const Expr padding = b.uniform_integer(*padding_idx, "padding_idx");
  b.require(ge(padding, -count) & lt(padding, count), "there is no row ", padding, " of ", count);
  return where(unsqueeze(indices, -1) == b.value(padding % count, true), detach(rows), rows);
}

Value index_fill(const Value& x, int64_t dim, const Value& index, const Value& value) {
  Builder b("index_fill", {x, index});
  require_rank(b, value, 0, 0, "value");
  std::vector<Index> entries(b.axis(dim, x.rank()), Slice{});
  entries.emplace_back(slice_numbers(b, x, index));
  return index_put(x, entries, value);
}

Value index_copy(const Value& x, int64_t dim, const Value& index, const Value& source) {
  Builder b("index_copy", {x, index, source});
  const Source numbers = b.tensor(slice_numbers(b, x, index));
  const size_t axis = b.axis(dim, x.rank());
  const Exprs shape = with(b.tensor(x).shape, axis, numbers.shape[0]);
  const Source slices = b.tensor(source);
  b.require(has_shape(slices, shape), "source must be ", shape, ", got ", slices.shape);
  return scatter(x, dim, b.map_value(shape, [&](Indices at) { return numbers(at[axis]); }), source);
}

Value affine_grid(const Value& theta, const Shape& size, bool align_corners) {
  Builder b("affine_grid", theta);
  Exprs shape = b.sizes(size, "size");
  if (shape.size() != 4 && shape.size() != 5) {
    b.fail<ArgumentError>("size must have 4 or 5 entries, got ", shape);
  }
  shape.erase(shape.begin() + 1);
  const int64_t axes = std::ssize(shape) - 1;
  const Source matrix = b.tensor(
      widened(b, theta, "theta", theta.dtype(), {shape[0], b.integer(axes), b.integer(axes + 1)}));
  return b.map_value(detail::followed_by(shape, b.integer(axes)), [&](Indices at) {
    const auto entry = [&](int64_t column) {
      return matrix({at[0], at.back(), b.integer(column)});
    };
    Expr total = entry(axes);
    // The first column is for the last axis.
    for (int64_t axis = 1; axis <= axes; ++axis) {
      const Expr span = align_corners ? max(shape[axis] - 1, 1) : shape[axis];
      const Expr offset = at[axis] * 2 + 1 - shape[axis];
      total = total + entry(axes - axis) * (cast(offset, total->type) / cast(span, total->type));
    }
    return cast(total, theta.dtype());
  });
}

}  // namespace detfuse
