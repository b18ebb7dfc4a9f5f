// Random compositions of ops, against the reference interpreter. To search further, set
// DETFUSE_FUZZ_FIRST and DETFUSE_FUZZ_COUNT to a range of seeds.

#include <cstdlib>
#include <random>

#include "csrc/detail/builder.h"
#include "ir/printer.h"
#include "ir/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

const std::vector<DType> kTypes{DType::Bool,    DType::UInt8,    DType::Int32,   DType::Int64,
                                DType::Float16, DType::BFloat16, DType::Float32, DType::Float64};

class RandomPrograms : public OnEachDevice {
 protected:
  /// Builds and runs one program for each seed.
  void search(uint64_t cpu_count, uint64_t cuda_count) {
    const uint64_t first = setting("DETFUSE_FUZZ_FIRST", 0);
    const uint64_t count =
        setting("DETFUSE_FUZZ_COUNT", device().is_cuda() ? cuda_count : cpu_count);
    for (uint64_t seed = first; seed < first + count; ++seed) {
      reset();
      reseed(seed);
      generator_.seed(seed);
      const ir::Program program = graph.program(build());
      SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + describe_arguments() +
                   ir::to_string(program));
      try {
        const std::vector<Array> results = run(program, arguments);
        if (!program.counts.empty()) compare_padded(program, results);
      } catch (const BoundsError&) {
        // Some programs have bad indices, and `run` has compared the message.
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
      }
    }
  }

  virtual std::vector<Value> build() = 0;

  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(generator_() % (most - least + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <class T>
  T pick(const std::vector<T>& options) {
    return options[generator_() % options.size()];
  }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return pick(std::vector<T>(options));
  }

  Value in_some_layout(const Array& array) {
    return input(one_in(3) ? relaid(array, kLayouts[between(0, 4)]) : array);
  }

  /// A constant, or an argument of the call.
  Value number(int64_t least, int64_t most) {
    const int64_t value = between(least, most);
    return one_in(2) ? Value(value) : integer(value);
  }

 private:
  /// A padded call must give the same elements, at the start of each axis.
  void compare_padded(const ir::Program& program, const std::vector<Array>& expected) const {
    const Padded padded = Pipeline(program).run_padded(on_device(arguments));
    padded.check();
    for (size_t i = 0; i < expected.size(); ++i) {
      const Array whole = padded.outputs[i].to(Device::cpu());
      Sizes shape = whole.shape();
      for (const Padded::Length& length : padded.lengths) {
        if (length.output == i)
          shape[length.axis] = element_at(length.value.to(Device::cpu()), 0).bits;
      }
      ASSERT_EQ(shape, expected[i].shape()) << "padded output " << i;
      const Array start(whole.data(), whole.dtype(), shape, whole.strides(), whole.device());
      EXPECT_TRUE(same(start, expected[i])) << "padded output " << i;
    }
  }

  std::string describe_arguments() const {
    std::string text;
    for (const Argument& argument : arguments) {
      if (const Array* array = std::get_if<Array>(&argument)) {
        text += testing::PrintToString(array->shape()) + " by " +
                testing::PrintToString(array->strides());
      } else if (const int64_t* number = std::get_if<int64_t>(&argument)) {
        text += std::to_string(*number);
      }
      text += "\n";
    }
    return text;
  }

  std::mt19937_64 generator_;
};

/// Elementwise ops on every type, over the values at the edges of each.
class RandomArithmetic : public RandomPrograms {
  std::vector<Value> build() override {
    const int64_t length = pick({1, 7, 64, 203});
    std::vector<Value> values{operand(length), operand(length), operand(length)};
    for (int64_t steps = between(2, 7); steps > 0;) {
      const Value a = one_in(2) ? values.back() : pick(values);
      const Value b = one_in(4) ? literal() : pick(values);
      try {
        values.push_back(apply(a, b));
        --steps;
      } catch (const DTypeError&) {
        // The op does not take these types, so another is drawn.
      }
    }
    return {values.back(), values[values.size() - 2]};
  }

  Value operand(int64_t length) {
    const std::vector<double> edges{
        0,     -0.0,  1,      -1,      2,      -7,      0.5,  -2.5,  31,   32,   63,    255, 256,
        65504, 65520, 0x1p31, -0x1p31, 0x1p63, -0x1p63, 1e-8, 1e-40, 3e38, kInf, -kInf, kNan};
    std::vector<double> values = values_of(random({length}, -300, 300));
    for (double& value : values) value = one_in(3) ? value : pick(edges);
    return in_some_layout(array_of(pick(kTypes), {length}, values));
  }

  Value literal() {
    if (one_in(3)) return pick({0.1, -3.0, 0.25, 255.0});
    const int64_t value = pick({0, 1, -1, 2, 3, -4, 7, 32, 255, 1000, INT32_MAX});
    return one_in(3) ? integer(value) : Value(value);
  }

  Value apply(const Value& a, const Value& b) {
    using Unary = Value (*)(const Value&);
    using Binary = Value (*)(const Value&, const Value&);
    // float64 functions come from each platform's library, and may differ in their last bit.
    const Value single = to(a, DType::Float32);
    switch (between(0, 7)) {
      case 0: return to(a, pick(kTypes));
      case 1:
        return pick<Unary>({neg, abs, sign, floor, ceil, round, trunc, sqrt, isinf, bitwise_not})(
            a);
      case 2: return pick<Unary>({exp, log, log2, sin, cos, sigmoid})(single);
      case 3: return where(pick<Binary>({eq, ne, lt, le, gt, ge})(a, b), a, to(b, a.dtype()));
      case 4:
        return pick<Binary>({bitwise_and, bitwise_or, bitwise_xor, bitwise_left_shift,
                             bitwise_right_shift, logical_and})(a, b);
      case 5:
        return one_in(2) ? div(a, b, pick({"", "floor", "trunc"}))
                         : pick<Binary>({remainder, fmod})(a, b);
      default: return pick<Binary>({add, sub, mul, minimum, maximum})(a, b);
    }
  }
};

/// Every value is a float32 [N, C, H, W] with no empty axis, so any op can follow any other.
class RandomPipelines : public RandomPrograms {
  std::vector<Value> build() override {
    summed_ = false;
    // Now and then one axis is long enough for several tiles, or for a split reduction.
    Sizes shape{pick({1, 2}), pick({1, 3, 4, 18}), pick({1, 2, 5, 9}), pick({1, 3, 16, 37})};
    large_ = one_in(4);
    if (large_) {
      shape = pick<Sizes>({{1, 3, 3, 1301},
                           {2, 1, 700, 4},
                           {1, 131, 6, 7},
                           {67, 3, 2, 9},
                           {1, 1, 2, 33'001},
                           {1, 17'001, 1, 3},
                           {1, 260, 3, 4}});
    }
    const DType type = pick({DType::Float32, DType::Float32, DType::UInt8, DType::Float16});
    std::vector<Value> values{to(data(shape, 0, 4, type), DType::Float32)};
    for (int64_t steps = between(1, large_ ? 3 : 6); steps > 0; --steps) {
      const Value x = one_in(4) ? pick(values) : values.back();
      values.push_back(step(example(x.numel()) > (large_ ? 70'000 : 6000) ? cropped(x) : x));
    }
    std::vector<Value> outputs{values.back()};
    if (!summed_ && one_in(3)) outputs[0] = to(outputs[0], pick(kTypes));
    if (one_in(3)) outputs.push_back(pick(values));
    return outputs;
  }

  /// What a size is for the examples, found without fixing it in the graph.
  static int64_t example(const Value& size) {
    detail::Builder b("example", size);
    return b.trace().example(b.scalar(size, "size")).value().bits;
  }

  Value data(const Sizes& shape, double lo, double hi, DType type = DType::Float32) {
    return in_some_layout(random(shape, lo, hi, type));
  }

  static Value cropped(const Value& x) {
    return x(Slice{{}, 3}, Slice{{}, 9}, Slice{{}, 9}, Slice{{}, 19});
  }

  static int64_t planes(const Value& x) { return example(x.size(0) * x.size(1)); }

  Value step(const Value& x) {
    switch (between(0, 8)) {
      case 0: return pointwise(x);
      case 1:
      case 2: return view(x);
      case 3: return reduction(x);
      case 4: return resized(planes(x) > 600 ? cropped(x) : x);
      case 5: return padded(planes(x) > 600 ? cropped(x) : x);
      case 6: return gathered(x);
      case 7: return windowed(x);
      default: return sampled(planes(x) > 600 ? cropped(x) : x);
    }
  }

  Value pointwise(const Value& x) {
    Sizes shape;
    for (const Value& size : x.shape()) shape.push_back(one_in(2) ? 1 : example(size));
    const Value other = data(shape, -1, 1);
    switch (between(0, summed_ ? 2 : 4)) {
      case 0: return x * other + 1;
      case 1: return maximum(x, other) - flip(x, {between(0, 3)});
      case 2: return sigmoid(x) + sin(other);
      case 3: return where(x > other + 1, floor(x), other);
      default: return to(to(x * 3, pick({DType::Int32, DType::UInt8, DType::BFloat16})), x.dtype());
    }
  }

  Value view(const Value& x) {
    const int64_t axis = between(0, 3);
    const int64_t size = example(x.size(axis));
    switch (between(0, 5)) {
      case 0: return transpose(x, axis, between(0, 3));
      case 1: return flip(x, {axis});
      case 2: return slice(x, axis, {number(-size, size - 1), {}, number(1, 3)});
      case 3: return reshape(x, {x.size(0), x.size(3), -1, x.size(1)});
      case 4: return cat({x, slice(x, axis, {{}, number(0, 3)}) * 2, -x}, axis);
      default: return flatten(stack({x, x + 1}, axis + 1), axis, axis + 1);
    }
  }

  Value reduction(const Value& x) {
    const int64_t axis = between(0, 3);
    Dims dims{axis};
    if (one_in(2)) dims.push_back((axis + between(1, 3)) % 4);
    const int64_t kind = between(summed_ ? 1 : 0, 4);
    summed_ = summed_ || kind > 1;
    switch (kind) {
      case 0: return amax(x, {axis}, true) + argmax(x, axis, true);
      case 1: return x - amin(x, dims, true);
      case 2: return mean(x, dims, true);
      case 3: return x - mean(x, dims, true);
      default: return softmax(x, axis);
    }
  }

  Value resized(const Value& x) {
    InterpolateOptions options;
    options.size = {number(1, 12), number(1, large_ && planes(x) < 5 ? 1500 : 40)};
    options.mode = pick({"nearest", "nearest-exact", "bilinear", "bilinear", "bicubic"});
    if (options.mode.starts_with("bi")) {
      options.align_corners = one_in(4);
      options.antialias = one_in(4);
      summed_ = summed_ || options.antialias;
    }
    return interpolate(x, options);
  }

  Value padded(const Value& x) {
    const std::string mode = pick({"constant", "constant", "reflect", "replicate", "circular"});
    std::vector<Value> amounts;
    for (const int64_t axis : {3, 2}) {
      const int64_t size = example(x.size(axis));
      amounts.push_back(number(mode == "circular" ? 0 : 1 - size, size - 1));
      amounts.push_back(number(0, mode == "constant" ? 20 : size - 1));
    }
    return pad(x, amounts, mode);
  }

  Value gathered(const Value& x) {
    const int64_t axis = between(0, 3);
    const std::string rule = pick({"raise", "clamp", "fill"});
    const double slack = rule == "raise" && !one_in(5) ? 0 : 2;
    const double end = static_cast<double>(example(x.size(axis))) + slack;
    const DType type = pick({DType::Int32, DType::Int64});
    if (one_in(2)) {
      return index_select(x, axis, data({between(1, large_ ? 4 : 20)}, -slack, end, type), rule, 5);
    }
    Sizes shape;
    for (const Value& size : x.shape()) shape.push_back(example(size));
    return gather(x, axis, data(shape, -slack, end, type), rule, 5);
  }

  /// A user's op: a loop along one axis, whose bounds may come from its position and from data.
  Value windowed(const Value& x) {
    const int64_t axis = between(0, 3);
    const int64_t other = between(0, 3);
    const Value reaches = data({example(x.size(other))}, -1, 6, DType::Int32);
    const Value fixed = number(0, 3);
    const bool from_data = one_in(2);
    const bool clipped = one_in(2);
    const std::string kind = pick({"sum", "max", "fold", summed_ ? "min" : "argmin"});
    summed_ = summed_ || kind == "sum";
    return compute(graph, x.shape(), [&](const std::vector<Value>& at) {
      Value lo = at[axis] - 1;
      Value hi = at[axis] + (from_data ? reaches(at[other]) : fixed);
      if (clipped) {
        lo = maximum(lo, 0);
        hi = minimum(hi, x.size(axis));
      }
      const auto element = [&](const Value& i) {
        std::vector<Value> indices = at;
        indices[axis] = i;
        return load(x, indices, clipped ? Value(true) : (i >= 0) & (i < x.size(axis)), 1);
      };
      if (kind != "fold") return clamp(to(reduce(graph, lo, hi, element, kind), x.dtype()), -9, 9);
      return fold(graph, lo, hi, {0.0}, [&](const Value& i, const std::vector<Value>& state) {
        return std::vector{state[0] * 0.5 + element(i)};
      })[0];
    });
  }

  Value sampled(const Value& x) {
    const int64_t images = example(x.size(0));
    if (one_in(2)) {
      const Value grid = data({images, between(1, 4), between(1, 19), 2}, -1.3, 1.3);
      const char* mode = pick({"nearest", "bilinear", "bicubic"});
      return grid_sample(x, grid, mode, pick({"zeros", "border", "reflection"}));
    }
    summed_ = true;
    const Boxes boxes = one_in(2) ? Boxes(indexed_boxes(images)) : Boxes(listed_boxes(images));
    const Shape bins{between(1, 3), between(1, 7)};
    const int64_t ratio = pick({-1, -1, 2});
    if (one_in(2)) return roi_align(x, boxes, bins, 1, ratio, one_in(2));
    const Value half = x(Ellipsis{}, Slice{{}, {}, 2}, Slice{{}, {}, 2});
    return multiscale_roi_align({x, half}, boxes, bins, {1.0, 0.5}, ratio, true, 6, 1);
  }

  Value indexed_boxes(int64_t images) {
    const int64_t count = between(1, 9);
    const Value corner = data({count, 2}, -2, 6);
    const Value image = data({count, 1}, 0, static_cast<double>(images), DType::Int32);
    return cat({image, corner, corner + data({count, 2}, 0, 14)}, 1);
  }

  List listed_boxes(int64_t images) {
    std::vector<Array> items{random({1, 4}, -2, 14)};
    while (std::ssize(items) < images) items.push_back(random({between(0, 2), 4}, -2, 14));
    return input_list(items);
  }

  bool large_ = false;
  /// A float sum has been taken, so rounding may differ and only continuous ops may follow.
  bool summed_ = false;
};

/// Every value is a float32 [N, C] whose N may come from data, and may be 0. Elements are small
/// whole numbers, so that ties are common and sums are exact in any order.
class RandomSelections : public RandomPrograms {
  std::vector<Value> build() override {
    const int64_t rows = pick({0, 1, 7, 40, 40, 300, 2500, 9000});
    columns_ = rows > 300 ? pick({1, 3}) : pick({1, 2, 4, 19});
    large_ = rows > 300;
    const DType type = pick({DType::Float32, DType::Float32, DType::Int32, DType::Float16});
    std::vector<Value> values{
        floor(to(in_some_layout(random({rows, columns_}, -20, 20, type)), DType::Float32))};
    for (int64_t steps = between(1, 4); steps > 0; --steps) {
      values.push_back(step(one_in(4) ? pick(values) : values.back()));
    }
    std::vector<Value> outputs{values.back()};
    if (one_in(3)) outputs.push_back(pick(values));
    if (one_in(4)) outputs.push_back(nonzero(values.back() > 3));
    if (one_in(8)) outputs.push_back(transpose(pick(values), 0, 1));
    return outputs;
  }

  Value column(const Value& x) { return x(Slice{}, between(0, columns_ - 1)); }
  Value mask(const Value& x) { return column(x) > number(-22, 15); }
  Value retyped(const Value& x) {
    return one_in(2) ? x : to(x, pick({DType::Int32, DType::Int64, DType::Float64}));
  }
  /// Back among the small numbers.
  static Value folded(const Value& x) { return to(remainder(x + 20, 41) - 20, DType::Float32); }

  Value step(const Value& x) {
    switch (between(0, 7)) {
      case 0: return x(mask(x));
      case 1: return sorted(x);
      case 2:
      case 3: return folded(scattered(retyped(x)));
      case 4: return folded(cumsum(retyped(x), between(0, 1)));
      case 5: return distinct(x);
      case 6: return suppressed(x);
      default: return folded(rearranged(x));
    }
  }

  Value sorted(const Value& x) {
    const Value keys = one_in(2) ? retyped(x) : where(eq(x, 0), kNan, x);
    const bool descending = one_in(2);
    if (one_in(3)) return x(argsort(column(keys), 0, descending));
    if (one_in(2)) return sort(x, between(0, 1), descending).values;
    const Value k = minimum(x.size(0), pick({0, 1, 5, 300}));
    return gather(x, 0, topk(keys, k, 0, descending).indices);
  }

  Value scattered(const Value& x) {
    const std::string rule = pick({"raise", "clamp", "drop"});
    const Value cells = rule == "raise" && !one_in(5) ? Value(41) : number(0, 30);
    const Value target =
        one_in(3) && rule != "raise" ? x : full(graph, {cells, x.size(1)}, 2, x.dtype());
    const Value indices = to(x, pick({DType::Int32, DType::Int64})) + (rule == "raise" ? 20 : 5);
    const Value rows = column(indices);
    const Value index = one_in(2) ? indices : expand(unsqueeze(rows, 1), x.shape());
    switch (between(0, 3)) {
      case 0: return scatter(target, 0, index, x, rule);
      case 1: return index_add(target, 0, rows, x, 2, rule);
      case 2: return index_put(target, {rows, Slice{1}}, x(Slice{}, Slice{1}), one_in(2), rule);
      default: break;
    }
    const char* reduce = pick({"sum", "mean", "amax", "amin"});
    return floor(scatter_reduce(target, 0, index, x, reduce, one_in(2), rule));
  }

  Value distinct(const Value& x) {
    const Unique found = columns_ <= 4 && one_in(2) ? unique(retyped(x), 0) : unique(column(x));
    if (one_in(2)) return folded(x + unsqueeze(found.counts(found.inverse), 1));
    const Value values = to(found.values, DType::Float32);
    return values.rank() == 2 ? values : expand(unsqueeze(values, 1), {-1, x.size(1)});
  }

  Value suppressed(const Value& x) {
    const Value first = column(x);
    const Value second = column(x);
    const Value reach = number(large_ ? 4 : 0, 6);
    const auto near = [&](const Value& i, const Value& j) {
      return abs(first(i) - first(j)) + abs(second(i) - second(j)) < reach;
    };
    const Value allowed = one_in(2) ? mask(x) : Value(true);
    const std::optional<Value> limit = one_in(2) ? std::optional(number(0, 30)) : std::nullopt;
    return x(suppress(graph, x.size(0), near, allowed, limit));
  }

  Value rearranged(const Value& x) {
    const Value chosen = mask(x);
    switch (between(0, 5)) {
      case 0: return cat({x(chosen), flip(x(~chosen), {0})});
      case 1: return slice(x, 0, {number(-9, 3), {}, number(1, 3)});
      case 2: return index_put(x, {chosen}, flip(x(chosen), {0}));
      case 3: return x - sum(x, {between(0, 1)}, true);
      case 4: return reshape(transpose(x, 0, 1), x.shape());
      default: return pad(x, {0, 0, number(0, 2), number(0, 2)});
    }
  }

  int64_t columns_ = 1;
  bool large_ = false;
};

const auto kDevices = testing::Values(Device::cpu(), Device::cuda());
INSTANTIATE_TEST_SUITE_P(, RandomArithmetic, kDevices, name_of_device);
INSTANTIATE_TEST_SUITE_P(, RandomPipelines, kDevices, name_of_device);
INSTANTIATE_TEST_SUITE_P(, RandomSelections, kDevices, name_of_device);

TEST_P(RandomArithmetic, EqualsTheInterpreter) {
  tolerance = 0;
  search(100, 25);
}

TEST_P(RandomPipelines, AgreeWithTheInterpreter) {
  tolerance = 2e-4;
  search(80, 20);
}

TEST_P(RandomSelections, EqualTheInterpreter) {
  tolerance = 0;
  search(30, 3);
}

}  // namespace
}  // namespace detfuse::test
