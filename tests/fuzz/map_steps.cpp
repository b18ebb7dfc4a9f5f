// Ops that are Maps: arithmetic, views, reductions, resampling and gathers.

#include <numeric>

#include "tests/fuzz/draft.h"

namespace detfuse::fuzz {
namespace {

using Unary = Value (*)(const Value&);
using Binary = Value (*)(const Value&, const Value&);

Value no_bool(const Value& x) { return x.dtype() == DType::Bool ? to(x, DType::Int32) : x; }

/// Something that broadcasts to `x`.
Value partner(Draft& d, const Value& x) {
  switch (d.between(0, 4)) {
    case 0: return d.real(d.pick({0.5, -3.0, 0.1, 255.0}));
    case 1: return d.one_in(4) ? d.pick({32, 255, 1000, INT32_MAX}) : d.number(-4, 7);
    case 2: return flip(x, {d.axis_of(x)});
    default: break;
  }
  Shape shape = x.shape();
  for (Value& size : shape) size = d.one_in(3) ? 1 : size;
  return d.filling(shape, -4, 4, d.one_in(3) ? d.any_type() : x.dtype());
}

Value unary(Draft& d) {
  const Value x = no_bool(d.operand());
  if (d.one_in(2))
    return d.pick<Unary>({neg, abs, sign, floor, ceil, round, trunc, relu, square})(x);
  const Value real = d.as_real(x);
  if (d.one_in(3)) {
    const Value positive = d.purpose == Purpose::Smooth ? real * real + 1 : real;
    return d.pick<Unary>({sqrt, log, log2, rsqrt, reciprocal, log1p})(positive);
  }
  return d.pick<Unary>({sigmoid, exp, sin, cos, tanh, erf, atan})(real);
}

Value binary(Draft& d) {
  const Value x = no_bool(d.operand());
  const Value y = no_bool(partner(d, x));
  switch (d.pick({0, 0, 0, 1, 2, 3})) {
    case 0: return d.pick<Binary>({add, sub, mul, minimum, maximum})(x, y);
    case 1: return div(x, y, d.pick({"", "floor", "trunc"}));
    case 2: return d.pick<Binary>({remainder, fmod})(x, y);
    default: return where(d.pick<Binary>({lt, le, gt, ge, eq, ne})(x, y), x, y * 2);
  }
}

Value bits(Draft& d) {
  const Value x = to(d.operand(), d.pick({DType::Int32, DType::Int64, DType::UInt8, DType::Int8,
                                          DType::Int16, DType::UInt16}));
  const Value y = to(partner(d, x), x.dtype());
  return d.pick<Binary>({bitwise_and, bitwise_or, bitwise_xor, bitwise_left_shift,
                         bitwise_right_shift, logical_and})(d.one_in(3) ? ~x : x, y);
}

Value cast(Draft& d) { return to(d.operand(), d.any_type()); }

Value view(Draft& d) {
  const Value x = d.operand();
  const int64_t axis = d.axis_of(x);
  const int64_t size = Draft::most(x.size(axis));
  switch (d.between(0, 5)) {
    case 0: return transpose(x, axis, d.axis_of(x));
    case 1: return flip(x, {axis});
    case 2: return slice(x, axis, {d.number(-size - 1, size / 2), {}, d.number(1, 3)});
    case 3: return slice(x, axis, {d.number(0, 2), d.number(-2, size + 1)});
    case 4: return select(x, axis, d.number(-size, size - 1));
    default: return flatten(x, std::min<int64_t>(axis, std::max<int64_t>(x.rank() - 2, 0)));
  }
}

Value reshaped(Draft& d) {
  const Value x = d.operand();
  Shape shape = x.shape();
  const int64_t axis = d.axis_of(x);
  if (d.one_in(2) || x.rank() > 4) {
    std::swap(shape[axis], shape[d.axis_of(x)]);
    return reshape(x, shape);
  }
  const Value part = d.number(1, 4);
  shape[axis] = floor_divide(shape[axis], part);
  const Value whole = slice(x, axis, {{}, shape[axis] * part});
  shape.insert(shape.begin() + axis + d.between(0, 1), part);
  return reshape(whole, shape);
}

Value joined(Draft& d) {
  const Value x = d.operand(3);
  const int64_t axis = d.axis_of(x);
  Shape shape = x.shape();
  switch (d.between(0, x.rank() > 4 ? 2 : 4)) {
    case 0:
      shape[axis] = d.between(0, 3);
      return cat({x, d.filling(shape, -4, 4, x.dtype())}, axis);
    case 1: return cat({slice(x, axis, {{}, d.number(0, 3)}), x, flip(x, {axis})}, axis);
    case 2:
      shape.assign(x.rank(), 1);
      shape[axis] = d.number(0, 3);
      return repeat(x, shape);
    case 3: return stack({x, flip(x, {axis})}, d.between(0, x.rank()));
    default:
      shape.insert(shape.begin() + axis, d.number(0, 3));
      return expand(unsqueeze(x, axis), shape);
  }
}

/// Reads the last axis as the fields of a record.
Value fields(Draft& d) {
  const Value x = no_bool(d.operand());
  const int64_t count = std::min<int64_t>(Draft::most(x.size(-1)), 5);
  Values columns;
  for (int64_t i = 0; i < count; ++i) {
    columns.push_back(select(x, -1, i) + select(x, -1, d.between(0, count - 1)));
  }
  if (columns.empty()) return x;
  return d.one_in(3) ? columns[0] * columns.back() : stack(columns, -1);
}

Value reduced(Draft& d) {
  const Value x = d.operand();
  const int64_t axis = d.axis_of(x);
  Dims dims{axis};
  if (const int64_t other = d.axis_of(x); d.one_in(2) && other != axis) dims.push_back(other);
  const bool keep = d.one_in(2);
  switch (d.between(0, 8)) {
    case 0: return sum(x, dims, keep);
    case 1: return sum(x, d.one_in(2) ? dims : Dims());
    case 2: return (d.one_in(2) ? amax : amin)(x, dims, keep);
    case 3: return (d.one_in(2) ? argmax : argmin)(no_bool(x), axis, keep);
    case 4: return max(no_bool(x), axis, keep).values;
    case 5: return (d.one_in(2) ? any : all)(x > 1, dims, keep);
    case 6: return mean(d.as_real(x), dims, keep);
    case 7: return no_bool(x) - (d.one_in(2) ? sum(x, dims, true) : amin(no_bool(x), dims, true));
    default: return (d.one_in(2) ? log_softmax : softmax)(d.as_real(x), axis);
  }
}

/// Rows that a GPU holds in registers: long ones along memory, and short ones across it.
Value normalised(Draft& d) {
  const Value x = d.real_operand(2)(Slice{{}, 5}, Slice{{}, 9});
  if (d.one_in(3)) {
    const Value bins = stack({x, x * 0.5, flip(x, {0}), -x, flip(x, {1}), x + 1}, 0);
    return sum(softmax(bins, 0) * bins, {0});
  }
  const Value rows = repeat(x, {1, d.integer(d.pick({3, 9, 31, 120}))});
  return d.one_in(2) ? softmax(rows, 1) : rows - amax(rows, {1}, true);
}

/// Long enough to be split, along memory or across it.
Value long_reduced(Draft& d) {
  const bool along = d.one_in(3);
  const Value x = Draft::as_rank(no_bool(d.operand()), 2)(Slice{{}, along ? 2 : 9}, Slice{{}, 9});
  const int64_t axis = along ? 1 : 0;
  Shape repeats{1, 1};
  repeats[axis] = d.integer((along ? 33'000 : d.pick({1100, 2500})) /
                            std::max<int64_t>(Draft::most(x.size(axis)), 1));
  const Value whole = repeat(x, repeats);
  // So that the parts differ.
  const Value ramp = unsqueeze(arange(d.graph, whole.size(axis)) * 7 % 1999 / 512, 1 - axis);
  const Value terms = whole + to(floor(ramp), x.dtype());
  switch (d.between(0, 2)) {
    case 0: return sum(terms, {axis});
    case 1: return argmax(terms, axis);
    default: return amin(terms, {axis});
  }
}

Value padded(Draft& d) {
  const std::string mode = d.pick({"constant", "constant", "reflect", "replicate", "circular"});
  Value x = d.operand(4);
  if (mode != "constant") x = Draft::as_rank(x, std::clamp<int64_t>(x.rank(), 2, 4));
  const int64_t axes = mode == "constant" ? d.between(1, std::min<int64_t>(x.rank(), 2))
                                          : std::max<int64_t>(x.rank() - 2, 1);
  Values amounts;
  for (int64_t axis = -1; axis >= -axes; --axis) {
    const int64_t size = Draft::most(x.size(axis));
    const int64_t reach = mode == "constant" ? std::min<int64_t>(size + 2, 20) : size - 1;
    amounts.push_back(d.one_in(4) && mode != "circular" ? -d.number(0, size - 1)
                                                        : d.number(0, reach));
    amounts.push_back(d.number(0, reach));
  }
  return mode == "constant" ? pad(x, amounts, mode, d.number(0, 1)) : pad(x, amounts, mode);
}

Value resized(Draft& d) {
  InterpolateOptions options;
  options.mode = d.pick({"nearest", "nearest-exact", "linear", "bilinear", "bilinear", "bicubic"});
  const bool blends = !options.mode.starts_with("nearest");
  Value x = Draft::as_rank(d.operand(blends ? 12 : 4), options.mode == "linear" ? 3 : 4);
  if (blends && !is_small_integer(x.dtype())) x = d.as_real(x);
  // A costly producer is kept in tiles.
  if (is_float(x.dtype()) && d.one_in(4)) x = sigmoid(x);
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    options.size.push_back(d.number(1, 2 * Draft::most(x.size(axis)) + 1));
  }
  options.align_corners = blends && d.one_in(4);
  options.antialias = options.mode.starts_with("bi") && d.one_in(5);
  return interpolate(x, options);
}

Value gathered(Draft& d) {
  const Value x = d.operand(3);
  const int64_t axis = d.axis_of(x);
  const std::string rule = d.pick({"raise", "clamp", "fill"});
  const auto at = [&](const Shape& shape, int64_t along) {
    return d.indices(shape, x.size(along), rule != "raise");
  };
  const int64_t count = d.one_in(2) ? d.between(0, 3) : Draft::most(x.size(axis)) * d.between(1, 3);
  Shape shape = x.shape();
  shape[axis] = count;
  switch (d.between(0, x.rank() > 1 ? 4 : 3)) {
    case 0: return index_select(x, axis, at({count}, axis), rule, 1);
    case 1: return gather(x, axis, at(shape, axis), rule, 1);
    case 2: return take_along_dim(x, at(shape, axis) - 1, axis, rule, 1);
    case 3: return gather(x, axis, to(abs(no_bool(x)), d.index_type()), rule, 1);
    default: return index(x, {Ellipsis{}, at({3, 1}, -2), at({d.between(0, 3)}, -1)}, rule, 1);
  }
}

}  // namespace

std::vector<Step> map_steps() {
  return {{"binary", 24, binary},   {"unary", 14, unary},
          {"bits", 4, bits},        {"cast", 8, cast},
          {"view", 24, view},       {"reshape", 12, reshaped},
          {"join", 16, joined},     {"fields", 6, fields},
          {"reduce", 20, reduced},  {"long reduce", 3, long_reduced},
          {"pad", 14, padded},      {"interpolate", 8, resized},
          {"gather", 18, gathered}, {"normalise", 5, normalised}};
}

}  // namespace detfuse::fuzz
