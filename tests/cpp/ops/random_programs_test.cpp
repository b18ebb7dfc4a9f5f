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

/// Every value is a float32 [N, C, H, W] with no empty axis, so any op can follow any other.
class RandomPrograms : public OnEachDevice {
 protected:
  void build_and_run(uint64_t seed) {
    reset();
    reseed(seed);
    generator_.seed(seed);
    summed_ = false;
    const DType type = pick({DType::Float32, DType::Float32, DType::UInt8, DType::Float16});
    const Sizes shape{pick({1, 2}), pick({1, 3, 4, 18}), pick({1, 2, 5, 9}), pick({1, 3, 16, 37})};
    std::vector<Value> values{to(data(shape, 0, 4, type), DType::Float32)};
    for (int64_t steps = between(1, 6); steps > 0; --steps) {
      const Value x = between(0, 3) > 0 ? values.back() : pick(values);
      values.push_back(step(example(x.numel()) > kMostElements ? cropped(x) : x));
    }
    std::vector<Value> outputs{values.back()};
    if (between(0, 2) == 0) outputs.push_back(pick(values));
    const ir::Program program = graph.program(outputs);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + ir::to_string(program));
    EXPECT_NO_THROW(run(program, arguments));
  }

 private:
  static constexpr int64_t kMostElements = 6000;

  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(generator_() % (most - least + 1));
  }
  template <class T>
  T pick(const std::vector<T>& options) {
    return options[generator_() % options.size()];
  }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return pick(std::vector<T>(options));
  }

  /// What a size is for the examples, found without fixing it in the graph.
  static int64_t example(const Value& size) {
    detail::Builder b("example", size);
    return b.trace().example(b.scalar(size, "size")).value().bits;
  }

  Value data(const Sizes& shape, double lo, double hi, DType type = DType::Float32) {
    const Array array = random(shape, lo, hi, type);
    return input(between(0, 2) > 0 ? array : relaid(array, kLayouts[between(0, 4)]));
  }

  /// A constant, or an argument of the call.
  Value number(int64_t least, int64_t most) {
    const int64_t value = between(least, most);
    return between(0, 1) == 0 ? Value(value) : integer(value);
  }

  static Value cropped(const Value& x) {
    return x(Slice{{}, 3}, Slice{{}, 9}, Slice{{}, 9}, Slice{{}, 19});
  }

  Value step(const Value& x) {
    switch (between(0, 7)) {
      case 0: return pointwise(x);
      case 1:
      case 2: return view(x);
      case 3: return reduction(x);
      case 4: return resized(x);
      case 5: return padded(x);
      case 6: return gathered(x);
      default: return sampled(x);
    }
  }

  Value pointwise(const Value& x) {
    Sizes shape;
    for (const Value& size : x.shape()) shape.push_back(between(0, 1) == 0 ? 1 : example(size));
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
    if (between(0, 1) == 0) dims.push_back((axis + between(1, 3)) % 4);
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
    options.size = {number(1, 12), number(1, 40)};
    options.mode = pick({"nearest", "nearest-exact", "bilinear", "bilinear", "bicubic"});
    if (options.mode.starts_with("bi")) {
      options.align_corners = between(0, 3) == 0;
      options.antialias = between(0, 3) == 0;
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
    const double slack = rule == "raise" ? 0 : 2;
    const double end = static_cast<double>(example(x.size(axis))) + slack;
    const DType type = pick({DType::Int32, DType::Int64});
    if (between(0, 1) == 0) {
      return index_select(x, axis, data({between(1, 20)}, -slack, end, type), rule, 5);
    }
    Sizes shape;
    for (const Value& size : x.shape()) shape.push_back(example(size));
    return gather(x, axis, data(shape, -slack, end, type), rule, 5);
  }

  Value sampled(const Value& x) {
    const int64_t images = example(x.size(0));
    if (between(0, 1) == 0) {
      const Value grid = data({images, between(1, 4), between(1, 19), 2}, -1.3, 1.3);
      const char* mode = pick({"nearest", "bilinear", "bicubic"});
      return grid_sample(x, grid, mode, pick({"zeros", "border", "reflection"}));
    }
    summed_ = true;
    const int64_t count = between(1, 5);
    const Value corner = data({count, 2}, -2, 6);
    const Value image = data({count, 1}, 0, static_cast<double>(images), DType::Int32);
    const Value boxes = cat({image, corner, corner + data({count, 2}, 0, 14)}, 1);
    const Shape bins{between(1, 3), between(1, 7)};
    const int64_t ratio = pick({-1, -1, 2});
    if (between(0, 1) == 0) return roi_align(x, boxes, bins, 1, ratio, between(0, 1) == 0);
    const Value half = x(Ellipsis{}, Slice{{}, {}, 2}, Slice{{}, {}, 2});
    return multiscale_roi_align({x, half}, boxes, bins, {1.0, 0.5}, ratio, true, 6, 1);
  }

  std::mt19937_64 generator_;
  /// A float sum has been taken, so rounding may differ and only continuous ops may follow.
  bool summed_ = false;
};
INSTANTIATE_TEST_SUITE_P(, RandomPrograms, testing::Values(Device::cpu(), Device::cuda()),
                         name_of_device);

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

TEST_P(RandomPrograms, AgreeWithTheInterpreter) {
  tolerance = 2e-4;
  const uint64_t first = setting("DETFUSE_FUZZ_FIRST", 0);
  const uint64_t count = setting("DETFUSE_FUZZ_COUNT", device().is_cuda() ? 15 : 100);
  for (uint64_t seed = first; seed < first + count; ++seed) build_and_run(seed);
}

}  // namespace
}  // namespace detfuse::test
