#include "csrc/ops/tensor/views.h"

#include <numeric>

#include "csrc/detail/subscript.h"
#include "ir/analysis/polynomial.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::Source;
using detail::with;
using ir::Polynomial;

/// `unbind`, `split` and `chunk` make at most this many pieces, since each is a stage.
constexpr int64_t kMaxPieces = 4096;

size_t existing_axis(Builder& b, const Source& x, int64_t dim) {
  if (x.rank() == 0) b.fail<ShapeError>("input must have an axis, got a scalar");
  return b.axis(dim, x.rank());
}

/// Axis i of the result is axis order[i] of `x`.
Value permuted(Builder& b, const Source& x, llvm::ArrayRef<size_t> order) {
  Exprs shape;
  for (const size_t axis : order) shape.push_back(x.shape[axis]);
  return b.map_value(shape, [&](Indices at) {
    Exprs indices(x.rank());
    for (size_t i = 0; i < order.size(); ++i) indices[order[i]] = at[i];
    return x(indices);
  });
}

Polynomial volume(Builder& b, Indices sizes) {
  return Polynomial::of(b.trace().resolve(ir::product(b.context(), sizes)));
}

/// Adjacent axes of a reshape's input and of its result that hold the same elements.
struct Group {
  llvm::SmallVector<size_t> from;
  llvm::SmallVector<size_t> to;
  /// Whether the two volumes are equal as polynomials, rather than by requirement.
  bool plainly_equal = true;
};

Exprs take(Indices values, llvm::ArrayRef<size_t> axes) {
  Exprs result;
  for (const size_t axis : axes) result.push_back(values[axis]);
  return result;
}

/// The smallest groups that can be told apart, so that an axis which a reshape keeps is not
/// divided.
std::vector<Group> group_axes(Builder& b, Indices from, Indices to) {
  Group rest;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (!b.trace().resolve(from[axis]).equals(1)) rest.from.push_back(axis);
  }
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (!b.trace().resolve(to[axis]).equals(1)) rest.to.push_back(axis);
  }
  // Splits a group off the front of `rest`, or off its back.
  std::vector<Group> groups;
  const auto peel = [&](bool front) {
    const auto end_of = [front](llvm::ArrayRef<size_t> axes, size_t count) {
      const auto part = front ? axes.take_front(count) : axes.take_back(count);
      return llvm::SmallVector<size_t>(part.begin(), part.end());
    };
    for (size_t i = 1; i <= rest.from.size(); ++i) {
      for (size_t j = 1; j <= rest.to.size(); ++j) {
        Group group{end_of(rest.from, i), end_of(rest.to, j)};
        if (volume(b, take(from, group.from)) != volume(b, take(to, group.to))) continue;
        llvm::erase_if(rest.from, [&](size_t a) { return llvm::is_contained(group.from, a); });
        llvm::erase_if(rest.to, [&](size_t a) { return llvm::is_contained(group.to, a); });
        groups.push_back(std::move(group));
        return true;
      }
    }
    return false;
  };
  while (peel(true) || peel(false)) {
  }
  rest.plainly_equal = false;
  groups.push_back(std::move(rest));
  return groups;
}

/// `shape` has as many elements as `x`.
Value reshaped(Builder& b, const Source& x, Indices shape) {
  const std::vector<Group> groups = group_axes(b, x.shape, shape);
  return b.map_value(shape, [&](Indices at) {
    Exprs indices(x.rank(), b.integer(0));
    Expr mask = b.context().boolean(true);
    for (const Group& group : groups) {
      const Exprs sizes = take(x.shape, group.from);
      const Exprs parts =
          ir::unravel(ir::ravel(b.context(), take(at, group.to), take(shape, group.to)), sizes);
      // These indices are always in range. Where that is too hard to prove, a mask that always
      // holds costs less than a run-time check.
      const bool provable = group.plainly_equal && std::min(sizes.size(), group.to.size()) == 1;
      for (size_t i = 0; i < parts.size(); ++i) {
        indices[group.from[i]] = parts[i];
        if (!provable) mask = mask & in_range(parts[i], sizes[i]);
      }
    }
    return x(indices, mask);
  });
}

/// The size that -1 stands for. Cancelling symbols gives an answer even if the others' product is
/// 0.
Expr missing_size(Builder& b, Indices from, Indices known) {
  Exprs numerator(from.begin(), from.end());
  Exprs denominator;
  for (const Expr size : known) {
    auto* const same = llvm::find(numerator, size);
    if (same == numerator.end()) {
      denominator.push_back(size);
    } else {
      numerator.erase(same);
    }
  }
  const Expr total = ir::product(b.context(), numerator);
  const Expr divisor = ir::product(b.context(), denominator);
  if (divisor.equals(1)) return total;
  const auto exact = volume(b, numerator).divide(volume(b, denominator));
  // Only a divisor that is plainly not negative leaves a size from data with a capacity.
  return exact ? exact->to_expr(b.context()) : total / max(0, divisor);
}

Value narrowed(Builder& b, const Source& x, size_t axis, const detail::ResolvedSlice& stride) {
  return b.map_value(with(x.shape, axis, stride.count), [&](Indices at) {
    return x(with(at, axis, stride(at[axis])), stride.mask(at[axis], x.shape[axis]));
  });
}

Value selected(Builder& b, const Source& x, size_t axis, Expr index) {
  Exprs shape = x.shape;
  shape.erase(shape.begin() + axis);
  return b.map_value(shape, [&](Indices at) {
    Exprs indices(at.begin(), at.end());
    indices.insert(indices.begin() + axis, index);
    return x(indices);
  });
}

int64_t piece_count(Builder& b, Expr count) {
  b.require(le(count, kMaxPieces), "there can be at most ", kMaxPieces, " pieces, got ", count);
  return b.specialize(count, "the number of pieces").bits;
}

/// Pieces of `length`, but for a shorter last one.
std::vector<Value> pieces(Builder& b, const Source& x, size_t axis, Expr length, Expr count) {
  std::vector<Value> result;
  for (int64_t i = 0, n = piece_count(b, count); i < n; ++i) {
    const Expr start = length * i;
    const Expr own = i + 1 < n ? length : x.shape[axis] - start;
    // The count implies this, but range analysis needs it said.
    b.require(ge(own, 0) & le(start + own, x.shape[axis]), "the pieces must fit in ", x.shape);
    result.push_back(narrowed(b, x, axis, {start, b.integer(1), own}));
  }
  return result;
}

}  // namespace

Value permute(const Value& x, const Dims& dims) {
  Builder b("permute", x);
  const Source input = b.tensor(x);
  if (dims.size() != input.rank()) {
    b.fail<ShapeError>("dims must name each axis of ", input.shape, ", got ", dims.size(), " dims");
  }
  b.axes(dims, input.rank());
  llvm::SmallVector<size_t> order;
  for (const int64_t dim : dims) order.push_back(b.axis(dim, input.rank()));
  return permuted(b, input, order);
}

Value transpose(const Value& x, int64_t dim0, int64_t dim1) {
  Builder b("transpose", x);
  const Source input = b.tensor(x);
  const size_t first = b.axis(dim0, input.rank());
  const size_t second = b.axis(dim1, input.rank());
  llvm::SmallVector<size_t> order(input.rank());
  std::iota(order.begin(), order.end(), 0);
  if (first != second) std::swap(order[first], order[second]);
  return permuted(b, input, order);
}

Value flip(const Value& x, const Dims& dims) {
  Builder b("flip", x);
  const Source input = b.tensor(x);
  const auto flipped = b.axes(dims, input.rank());
  return b.map_value(input.shape, [&](Indices at) {
    Exprs indices;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      indices.push_back(flipped[axis] ? input.shape[axis] - 1 - at[axis] : at[axis]);
    }
    return input(indices);
  });
}

Value reshape(const Value& x, const Shape& shape) {
  Builder b("reshape", x);
  const Source input = b.tensor(x);
  Exprs given;
  for (const Value& size : shape) given.push_back(b.uniform_integer(size, "shape"));
  Exprs known;
  std::optional<size_t> missing;
  for (size_t axis = 0; axis < given.size(); ++axis) {
    if (!missing && b.adopt(eq(given[axis], -1))) {
      missing = axis;
      continue;
    }
    b.require(ge(given[axis], 0), "shape may have one -1 and no other negative size, got ", given);
    known.push_back(given[axis]);
  }
  const Exprs sizes = missing ? with(given, *missing, missing_size(b, input.shape, known)) : given;
  if (volume(b, sizes) != volume(b, input.shape)) {
    b.require(eq(ir::product(b.context(), sizes), ir::product(b.context(), input.shape)),
              "cannot reshape ", input.shape, " to ", given);
  }
  return reshaped(b, input, sizes);
}

Value flatten(const Value& x, int64_t start_dim, int64_t end_dim) {
  Builder b("flatten", x);
  const Source input = b.tensor(x);
  const size_t first = b.axis(start_dim, input.rank());
  const size_t last = b.axis(end_dim, input.rank());
  if (first > last) b.fail<ArgumentError>("start_dim ", first, " is after end_dim ", last);
  if (input.rank() == 0) return reshaped(b, input, b.integer(1));
  Exprs shape = input.shape;
  shape[first] = ir::product(b.context(), Indices(input.shape).slice(first, last - first + 1));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return reshaped(b, input, shape);
}

Value unsqueeze(const Value& x, int64_t dim) {
  Builder b("unsqueeze", x);
  const Source input = b.tensor(x);
  Exprs shape = input.shape;
  shape.insert(shape.begin() + b.axis(dim, input.rank() + 1), b.integer(1));
  return reshaped(b, input, shape);
}

Value squeeze(const Value& x, const Dims& dims) {
  Builder b("squeeze", x);
  Source input = b.tensor(x);
  const auto named = b.axes(dims, input.rank());
  Exprs shape;
  for (size_t axis = 0; axis < input.rank(); ++axis) {
    Expr& size = input.shape[axis];
    if ((dims.empty() || named[axis]) && b.specialize(eq(size, 1), "whether a size is 1").bits) {
      size = b.integer(1);
    } else {
      shape.push_back(size);
    }
  }
  return reshaped(b, input, shape);
}

Value expand(const Value& x, const Shape& shape) {
  Builder b("expand", x);
  Source input = b.tensor(x);
  Exprs given;
  for (const Value& size : shape) given.push_back(b.uniform_integer(size, "shape"));
  if (given.size() < input.rank()) b.fail<ShapeError>("cannot expand ", input.shape, " to ", given);
  const size_t added = given.size() - input.rank();
  Exprs sizes = given;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (axis >= added && b.adopt(eq(given[axis], -1))) {
      sizes[axis] = input.shape[axis - added];
      continue;
    }
    b.require(ge(given[axis], 0), "cannot expand ", input.shape, " to ", given);
  }
  input = b.stretch(input, sizes, [&](Expr fits) {
    b.require(fits, "cannot expand ", input.shape, " to ", given);
  });
  return b.map_value(sizes, [&](Indices at) { return input.broadcast_at(at); });
}

Value repeat(const Value& x, const Shape& repeats) {
  Builder b("repeat", x);
  const Source input = b.tensor(x);
  const Exprs times = b.sizes(repeats, "repeats");
  Exprs shape = times;
  if (shape.size() < input.rank()) {
    b.fail<ShapeError>("repeats needs an entry for each axis of ", input.shape, ", got ", shape);
  }
  const size_t added = shape.size() - input.rank();
  for (size_t axis = 0; axis < input.rank(); ++axis) {
    shape[added + axis] = shape[added + axis] * input.shape[axis];
  }
  const Source result = b.map(shape, [&](Indices at) {
    Exprs indices;
    for (size_t axis = 0; axis < input.rank(); ++axis) {
      indices.push_back(at[added + axis] % input.shape[axis]);
    }
    return input(indices);
  });
  // As a sum of shifted copies, its gradient is a gather.
  return b.value(b.with_gradient(result, [&] {
    Source tiled = input;
    for (size_t axis = 0; axis < input.rank(); ++axis) {
      tiled = b.map(with(tiled.shape, axis, shape[added + axis]), [&](Indices at) {
        const Expr copy = b.context().axis(times[added + axis]);
        const Expr index = at[axis] - copy * input.shape[axis];
        const Expr element = tiled(with(at, axis, index), in_range(index, input.shape[axis]));
        return ir::reduce(ir::Combiner::Sum, copy, cast(element, compute_type(input.type())));
      });
    }
    return b.map(shape, [&](Indices at) { return tiled(at.drop_front(added)); });
  }));
}

std::vector<Value> meshgrid(const std::vector<Value>& vectors, std::string_view indexing) {
  Builder b("meshgrid", vectors);
  const bool swapped = b.option("indexing", indexing, {"ij", "xy"}) == 1 && vectors.size() > 1;
  if (vectors.empty()) b.fail<ArgumentError>("expected at least one vector, got none");
  const auto axis_of = [swapped](size_t i) { return swapped && i < 2 ? 1 - i : i; };
  std::vector<Source> inputs;
  Exprs shape(vectors.size());
  for (size_t i = 0; i < vectors.size(); ++i) {
    const Source& input = inputs.emplace_back(b.tensor(vectors[i]));
    if (input.rank() > 1) b.fail<ShapeError>("expected vectors, got shape ", input.shape);
    shape[axis_of(i)] = ir::product(b.context(), input.shape);
  }
  std::vector<Value> grids;
  for (size_t i = 0; i < inputs.size(); ++i) {
    grids.push_back(b.map_value(
        shape, [&](Indices at) { return inputs[i](at.slice(axis_of(i), inputs[i].rank())); }));
  }
  return grids;
}

Value slice(const Value& x, int64_t dim, const Slice& range) {
  Builder b("slice", x);
  const Source input = b.tensor(x);
  const size_t axis = existing_axis(b, input, dim);
  return narrowed(b, input, axis, resolve_slice(b, range, input.shape[axis]));
}

Value narrow(const Value& x, int64_t dim, const Value& start, const Value& length) {
  Builder b("narrow", x);
  const Source input = b.tensor(x);
  const size_t axis = existing_axis(b, input, dim);
  const Expr given = b.uniform_integer(start, "start");
  const Expr count = b.uniform_integer(length, "length");
  const Expr first = select(lt(given, 0), given + input.shape[axis], given);
  b.require(ge(first, 0) & ge(count, 0) & le(first + count, input.shape[axis]), "start ", given,
            " and length ", count, " do not fit axis ", axis, " of ", input.shape);
  return narrowed(b, input, axis, {first, b.integer(1), count});
}

Value select(const Value& x, int64_t dim, const Value& index) {
  Builder b("select", x);
  const Source input = b.tensor(x);
  const size_t axis = existing_axis(b, input, dim);
  return selected(b, input, axis, resolve_integer(b, index, input, axis));
}

std::vector<Value> unbind(const Value& x, int64_t dim) {
  Builder b("unbind", x);
  const Source input = b.tensor(x);
  const size_t axis = existing_axis(b, input, dim);
  std::vector<Value> result;
  for (int64_t i = 0, n = piece_count(b, input.shape[axis]); i < n; ++i) {
    result.push_back(selected(b, input, axis, b.integer(i)));
  }
  return result;
}

std::vector<Value> split(const Value& x, const Value& split_size, int64_t dim) {
  Builder b("split", x);
  const Source input = b.tensor(x);
  const size_t axis = existing_axis(b, input, dim);
  const Expr size = input.shape[axis];
  const Expr length = b.uniform_integer(split_size, "split_size");
  b.require(ge(length, min(size, 1)), "split_size must be positive, got ", length);
  return pieces(b, input, axis, length, (max(size, 1) - 1) / length + 1);
}

std::vector<Value> chunk(const Value& x, int64_t chunks, int64_t dim) {
  Builder b("chunk", x);
  const Source input = b.tensor(x);
  const size_t axis = existing_axis(b, input, dim);
  if (chunks <= 0) b.fail<ArgumentError>("chunks must be positive, got ", chunks);
  const Expr size = input.shape[axis];
  const Expr length = ceil_div(size, std::min(chunks, ir::kMaxSize));
  return pieces(b, input, axis, length,
                select(eq(size, 0), b.integer(chunks), ceil_div(size, length)));
}

std::vector<Value> split_with_sizes(const Value& x, const Shape& sizes, int64_t dim) {
  Builder b("split_with_sizes", x);
  const Source input = b.tensor(x);
  const size_t axis = existing_axis(b, input, dim);
  const Exprs lengths = b.sizes(sizes, "sizes");
  Exprs starts{b.integer(0)};
  for (const Expr length : lengths) starts.push_back(starts.back() + length);
  b.require(eq(starts.back(), input.shape[axis]), "sizes must add up to axis ", axis, " of ",
            input.shape, ", got ", lengths);
  std::vector<Value> result;
  for (size_t i = 0; i < lengths.size(); ++i) {
    result.push_back(narrowed(b, input, axis, {starts[i], b.integer(1), lengths[i]}));
  }
  return result;
}

}  // namespace detfuse
