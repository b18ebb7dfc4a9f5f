#include "tests/cpp/support/arrays.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "ir/core/printer.h"
#include "ir/support/error.h"

namespace detfuse::test {
namespace {

std::mt19937_64 generator;

int64_t count_of(const Sizes& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

int64_t offset_of(const Array& array, int64_t position) {
  int64_t offset = 0;
  for (size_t axis = array.rank(); axis-- > 0;) {
    offset += position % array.shape()[axis] * array.strides()[axis];
    position /= array.shape()[axis];
  }
  return offset;
}

/// A view that starts `first` elements into room for `capacity`. Unused elements are poisoned.
Array stored(DType dtype, Sizes shape, Sizes strides, int64_t first, int64_t capacity,
             const std::vector<ir::Number>& values) {
  ensure(static_cast<int64_t>(values.size()) == count_of(shape), "values do not fill the shape");
  const int bytes = size_of(dtype);
  const auto memory = std::make_shared<std::vector<uint8_t>>(capacity * bytes, 0xFF);
  uint8_t* const data = memory->data() + first * bytes;
  Array array(data, dtype, std::move(shape), std::move(strides), Device::cpu(), memory);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t storage = ir::to_storage(values[i], dtype);
    std::memcpy(data + offset_of(array, static_cast<int64_t>(i)) * bytes, &storage, bytes);
  }
  return array;
}

std::string describe(const Array& array) {
  return std::string(name_of(array.dtype())) + " " + testing::PrintToString(array.shape());
}

bool close(ir::Number actual, ir::Number expected, DType type, double tolerance) {
  if (!is_float(type)) return actual == expected;
  const double a = actual.real();
  const double e = expected.real();
  if (!std::isfinite(e)) return std::isnan(e) ? std::isnan(a) : a == e;
  return std::abs(a - e) <= tolerance * std::max(1.0, std::abs(e));
}

}  // namespace

Array from_numbers(DType dtype, Sizes shape, const std::vector<ir::Number>& values) {
  return stored(dtype, std::move(shape), {}, 0, static_cast<int64_t>(values.size()), values);
}

Array array_of(DType dtype, Sizes shape, const std::vector<double>& values) {
  std::vector<ir::Number> numbers;
  for (const double value : values) {
    numbers.push_back(ir::convert(ir::Number::of(value), DType::Float64, dtype));
  }
  return from_numbers(dtype, std::move(shape), numbers);
}

Array floats(Sizes shape, const std::vector<double>& values) {
  return array_of(DType::Float32, std::move(shape), values);
}

Array longs(Sizes shape, const std::vector<int64_t>& values) {
  std::vector<ir::Number> numbers;
  for (const int64_t value : values) numbers.push_back({value});
  return from_numbers(DType::Int64, std::move(shape), numbers);
}

Array iota(Sizes shape, DType dtype) {
  std::vector<double> values(count_of(shape));
  std::iota(values.begin(), values.end(), 0.0);
  return array_of(dtype, std::move(shape), values);
}

Array filled(Sizes shape, double value, DType dtype) {
  const std::vector<double> values(count_of(shape), value);
  return array_of(dtype, std::move(shape), values);
}

Array random(Sizes shape, double lo, double hi, DType dtype) {
  std::vector<double> values(count_of(shape));
  for (double& value : values) {
    value = lo + (hi - lo) * std::ldexp(static_cast<double>(generator() >> 11), -53);
    if (!is_float(dtype)) value = std::floor(value);
  }
  return array_of(dtype, std::move(shape), values);
}

void reseed(uint64_t seed) { generator.seed(seed); }

Array relaid(const Array& array, Layout layout) {
  // From the innermost axis outward.
  std::vector<size_t> order(array.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  if (layout == Layout::ColumnMajor) std::ranges::reverse(order);
  if (layout == Layout::ChannelsLast && array.rank() > 2) {
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  }
  Sizes strides(array.rank());
  int64_t span = layout == Layout::Gapped ? 2 : 1;
  for (const size_t axis : order) {
    strides[axis] = layout == Layout::Reversed ? -span : span;
    span *= std::max<int64_t>(array.shape()[axis], 1);
  }
  const int64_t lead = layout == Layout::OffsetByOne ? 1 : 0;
  return stored(array.dtype(), array.shape(), strides, layout == Layout::Reversed ? span - 1 : lead,
                span + lead, numbers_of(array));
}

ir::Number element_at(const Array& array, int64_t offset) {
  const int bytes = size_of(array.dtype());
  uint64_t storage = 0;
  std::memcpy(&storage, static_cast<const uint8_t*>(array.data()) + offset * bytes, bytes);
  return ir::from_storage(storage, array.dtype());
}

std::vector<ir::Number> numbers_of(const Array& array) {
  const Array host = array.to(Device::cpu());
  std::vector<ir::Number> numbers;
  for (int64_t i = 0, n = host.numel(); i < n; ++i) {
    numbers.push_back(element_at(host, offset_of(host, i)));
  }
  return numbers;
}

std::vector<double> values_of(const Array& array) {
  std::vector<double> values;
  for (const ir::Number number : numbers_of(array)) {
    values.push_back(ir::convert(number, array.dtype(), DType::Float64).real());
  }
  return values;
}

testing::AssertionResult same(const Array& actual, const Array& expected, double tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure()
           << "got " << describe(actual) << ", expected " << describe(expected);
  }
  constexpr size_t kShown = 8;
  const DType type = actual.dtype();
  const std::vector<ir::Number> got = numbers_of(actual);
  const std::vector<ir::Number> wanted = numbers_of(expected);
  size_t wrong = 0;
  std::string examples;
  for (size_t i = 0; i < got.size(); ++i) {
    if (close(got[i], wanted[i], type, tolerance) || ++wrong > kShown) continue;
    examples += "\n  element " + std::to_string(i) + " is " + ir::to_string(got[i], type) +
                ", expected " + ir::to_string(wanted[i], type);
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << wrong << " of " << got.size() << " elements of "
                                     << describe(actual) << " differ:" << examples;
}

testing::AssertionResult holds(const Array& actual, const Sizes& shape,
                               const std::vector<double>& values, double tolerance) {
  return same(actual, array_of(actual.dtype(), shape, values), tolerance);
}

}  // namespace detfuse::test
