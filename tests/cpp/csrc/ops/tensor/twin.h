#pragma once

#include <algorithm>
#include <numeric>

#include "tests/cpp/support/fixture.h"

/// Ops that move elements, each stated twice: as the library's op, and as a plain loop over the
/// positions of its result. A test builds one program of Twins, and the two sides must agree.
namespace detfuse::test {

inline int64_t volume(const Sizes& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

inline Sizes with(Sizes sizes, int64_t axis, int64_t value) {
  sizes.at(axis) = value;
  return sizes;
}

/// Visits the positions of `shape` in row-major order.
inline void for_each_position(const Sizes& shape, const std::function<void(const Sizes&)>& visit) {
  Sizes at(shape.size());
  for (int64_t left = volume(shape); left > 0; --left) {
    visit(at);
    for (size_t axis = at.size(); axis-- > 0 && ++at[axis] == shape[axis];) at[axis] = 0;
  }
}

struct Twin {
  Twin(Value value, Sizes shape, std::vector<double> elements)
      : value(std::move(value)), shape(std::move(shape)), elements(std::move(elements)) {}
  Twin(Value value, Sizes sizes, const std::function<double(const Sizes&)>& element)
      : value(std::move(value)), shape(std::move(sizes)) {
    for_each_position(shape, [&](const Sizes& at) { elements.push_back(element(at)); });
  }

  int64_t rank() const { return std::ssize(shape); }
  /// Positions broadcast: they may have more axes, and any index where the size is 1.
  size_t offset(const Sizes& at) const {
    int64_t sum = 0;
    for (int64_t axis = 0; axis < rank(); ++axis)
      sum = sum * shape[axis] + (shape[axis] == 1 ? 0 : at.end()[axis - rank()]);
    return sum;
  }
  double operator[](const Sizes& at) const { return elements.at(offset(at)); }
  int64_t index(const Sizes& at) const { return static_cast<int64_t>((*this)[at]); }

  Value value;
  Sizes shape;
  std::vector<double> elements;
};

inline Twin zipped(const Value& value, const Twin& a, const Twin& b,
                   const std::function<double(double, double)>& combine) {
  Sizes shape = a.rank() > b.rank() ? a.shape : b.shape;
  for (const Twin* x : {&a, &b}) {
    for (int64_t back = 1; back <= x->rank(); ++back) {
      if (x->shape.end()[-back] != 1) shape.end()[-back] = x->shape.end()[-back];
    }
  }
  return {value, shape, [&](const Sizes& at) { return combine(a[at], b[at]); }};
}
inline Twin operator+(const Twin& a, const Twin& b) {
  return zipped(a.value + b.value, a, b, std::plus<>());
}
inline Twin operator*(const Twin& a, const Twin& b) {
  return zipped(a.value * b.value, a, b, std::multiplies<>());
}
inline Twin operator+(const Twin& a, int b) { return a + Twin(b, {}, std::vector<double>(1, b)); }
inline Twin operator*(const Twin& a, int b) { return a * Twin(b, {}, std::vector<double>(1, b)); }

inline Twin reshaped(const Twin& x, const Sizes& shape) {
  return {reshape(x.value, Shape(shape.begin(), shape.end())), shape, x.elements};
}

inline Twin transposed(const Twin& x, int64_t a, int64_t b) {
  const auto swapped = [=](const Sizes& at) { return with(with(at, a, at[b]), b, at[a]); };
  return {transpose(x.value, a, b), swapped(x.shape),
          [&](const Sizes& at) { return x[swapped(at)]; }};
}

inline Twin flipped(const Twin& x, int64_t axis) {
  return {flip(x.value, {axis}), x.shape,
          [&](const Sizes& at) { return x[with(at, axis, x.shape[axis] - 1 - at[axis])]; }};
}

inline Twin expanded(const Twin& x, const Sizes& shape) {
  return {expand(x.value, Shape(shape.begin(), shape.end())), shape,
          [&](const Sizes& at) { return x[at]; }};
}

/// These two keep the axis.
inline Twin summed(const Twin& x, int64_t axis) {
  return {sum(x.value, {axis}, true), with(x.shape, axis, 1), [&](const Sizes& at) {
            double total = 0;
            for (int64_t i = 0; i < x.shape[axis]; ++i) total += x[with(at, axis, i)];
            return total;
          }};
}
inline Twin best_index(const Twin& x, int64_t axis) {
  return {argmax(x.value, axis, true), with(x.shape, axis, 1), [&](const Sizes& at) {
            int64_t best = 0;
            for (int64_t i = 1; i < x.shape[axis]; ++i) {
              if (x[with(at, axis, i)] > x[with(at, axis, best)]) best = i;
            }
            return static_cast<double>(best);
          }};
}

/// An amount, which a graph may hold as a constant or take as an argument.
struct Amount {
  // NOLINTNEXTLINE(google-explicit-constructor): numbers stand for constants.
  Amount(int64_t number) : number(number), value(number) {}
  Amount(int64_t number, Value value) : number(number), value(std::move(value)) {}
  int64_t number;
  Value value;
};

inline Twin padded(const Twin& x, int64_t axis, const Amount& before, const Amount& after,
                   std::string_view mode = "constant", double fill = 0) {
  std::vector<Value> amounts(2 * (x.rank() - 1 - axis), 0);
  amounts.insert(amounts.end(), {before.value, after.value});
  const int64_t size = x.shape[axis];
  return {mode == "constant" ? pad(x.value, amounts, mode, fill) : pad(x.value, amounts, mode),
          with(x.shape, axis, size + before.number + after.number), [&](const Sizes& at) {
            int64_t i = at[axis] - before.number;
            if (mode == "replicate") i = std::clamp<int64_t>(i, 0, size - 1);
            if (mode == "reflect") i = i < size ? std::abs(i) : 2 * (size - 1) - i;
            if (mode == "circular") i = (i + size) % size;
            return i >= 0 && i < size ? x[with(at, axis, i)] : fill;
          }};
}

inline Twin sliced(const Twin& x, int64_t axis, const Amount& start, const Amount& stop,
                   const Amount& step = 1) {
  const int64_t size = x.shape[axis];
  const auto place = [size](int64_t i) {
    return std::clamp<int64_t>(i < 0 ? i + size : i, 0, size);
  };
  Sizes kept;
  for (int64_t i = place(start.number); i < place(stop.number); i += step.number) kept.push_back(i);
  return {slice(x.value, axis, {start.value, stop.value, step.value}),
          with(x.shape, axis, std::ssize(kept)),
          [&](const Sizes& at) { return x[with(at, axis, kept[at[axis]])]; }};
}

inline Twin joined(const std::vector<Twin>& parts, int64_t axis) {
  std::vector<Value> values;
  std::vector<std::pair<const Twin*, int64_t>> origins;
  for (const Twin& part : parts) {
    values.push_back(part.value);
    for (int64_t i = 0; i < part.shape[axis]; ++i) origins.emplace_back(&part, i);
  }
  return {cat(values, axis), with(parts[0].shape, axis, std::ssize(origins)), [&](const Sizes& at) {
            const auto [part, i] = origins[at[axis]];
            return (*part)[with(at, axis, i)];
          }};
}

/// Where an index leads under a policy for those out of range; -1 for nowhere.
inline int64_t resolved(int64_t index, int64_t size, std::string_view policy) {
  if (policy == "clamp") return std::clamp<int64_t>(index, 0, size - 1);
  return index >= 0 && index < size ? index : -1;
}

inline constexpr double kFill = -7;

inline Twin gathered(const Twin& x, int64_t axis, const Twin& index,
                     std::string_view policy = "raise") {
  return {gather(x.value, axis, index.value, policy, kFill), index.shape, [&](const Sizes& at) {
            const int64_t i = resolved(index.index(at), x.shape[axis], policy);
            return i < 0 ? kFill : x[with(at, axis, i)];
          }};
}

inline Twin selected(const Twin& x, int64_t axis, const Twin& index,
                     std::string_view policy = "raise") {
  return {index_select(x.value, axis, index.value, policy, kFill),
          with(x.shape, axis, index.shape[0]), [&](const Sizes& at) {
            const int64_t i = resolved(index.index({at[axis]}), x.shape[axis], policy);
            return i < 0 ? kFill : x[with(at, axis, i)];
          }};
}

inline Twin taken(const Twin& x, int64_t axis, const Twin& index) {
  Sizes shape = index.shape;
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (i != axis && shape[i] == 1) shape[i] = x.shape[i];
  }
  return {take_along_dim(x.value, index.value, axis), shape, [&](const Sizes& at) {
            return x[with(at, axis, (index.index(at) + x.shape[axis]) % x.shape[axis])];
          }};
}

/// `how` is "write", or a reduction of `scatter_reduce` other than the mean.
inline Twin scattered(const Twin& x, int64_t axis, const Twin& index, const Twin& source,
                      std::string_view how = "write", std::string_view policy = "raise") {
  Twin result = x;
  result.value = how == "write"
                     ? scatter(x.value, axis, index.value, source.value, policy)
                     : scatter_reduce(x.value, axis, index.value, source.value, how, true, policy);
  for_each_position(index.shape, [&](const Sizes& at) {
    const int64_t i = resolved(index.index(at), x.shape[axis], policy);
    if (i < 0) return;
    double& element = result.elements.at(x.offset(with(at, axis, i)));
    if (how == "write") element = source[at];
    if (how == "sum") element += source[at];
    if (how == "amax") element = std::max(element, source[at]);
    if (how == "amin") element = std::min(element, source[at]);
  });
  return result;
}

class Twins : public OnEachDevice {
 protected:
  Twin twin(const Array& array) { return {input(array), array.shape(), values_of(array)}; }
  /// Small integers, so that sums are exact in any order.
  Twin numbers(const Sizes& shape, DType type = DType::Float32) {
    const Array whole = random(shape, 1, type == DType::Bool ? 2 : 100, DType::Int32);
    return twin(array_of(type, shape, values_of(whole)));
  }
  Twin indices(const Sizes& shape, int64_t from, int64_t to, DType type = DType::Int64) {
    return twin(random(shape, static_cast<double>(from), static_cast<double>(to), type));
  }
  Amount argument(int64_t number) { return {number, integer(number)}; }

  /// Runs one graph with all of `results`.
  void expect(const std::vector<Twin>& results) {
    std::vector<Value> values;
    values.reserve(results.size());
    for (const Twin& result : results) values.push_back(result.value);
    const std::vector<Array> found = run_all(values);
    for (size_t i = 0; i < results.size(); ++i)
      EXPECT_TRUE(holds(found[i], results[i].shape, results[i].elements)) << "result " << i;
  }

  /// The same, but on CUDA they are joined into one result, since each kernel compiles slowly.
  void expect_packed(std::vector<Twin> results) {
    if (!device().is_cuda()) return expect(results);
    for (Twin& x : results) x = {flatten(x.value), {volume(x.shape)}, x.elements};
    expect({joined(results, 0)});
  }

  /// Calls `visit` with a tensor of each rank from 1 to 4, and each of its axes.
  void for_each_axis(const std::function<void(const Twin&, int64_t)>& visit) {
    for (const Sizes& shape : {Sizes{9}, {4, 7}, {5, 4, 6}, {4, 3, 5, 3}}) {
      const Twin x = numbers(shape);
      for (int64_t axis = 0; axis < x.rank(); ++axis) visit(x, axis);
    }
  }
};

}  // namespace detfuse::test

/// Declares a suite of Twins whose TEST_Ps run on each device.
#define DETFUSE_TWIN_SUITE(Suite)                 \
  class Suite : public ::detfuse::test::Twins {}; \
  DETFUSE_ON_EACH_DEVICE(Suite)
