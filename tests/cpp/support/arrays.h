#pragma once

#include <gtest/gtest.h>

#include <limits>
#include <vector>

#include "ir/core/scalar.h"
#include "runtime/device/array.h"

/// Host arrays for tests: making them, reading them and comparing them. They do not use the
/// library's allocator, so they never show in its statistics.
namespace detfuse::test {

using Sizes = std::vector<int64_t>;

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();

/// `values` are in row-major order.
Array from_numbers(DType dtype, Sizes shape, const std::vector<ir::Number>& values);
/// The same, converted to `dtype` as a cast converts them.
Array array_of(DType dtype, Sizes shape, const std::vector<double>& values);
Array floats(Sizes shape, const std::vector<double>& values);
Array longs(Sizes shape, const std::vector<int64_t>& values);
/// 0, 1, 2, ... in row-major order.
Array iota(Sizes shape, DType dtype = DType::Float32);
Array filled(Sizes shape, double value, DType dtype = DType::Float32);
/// Uniform in [lo, hi), and rounded down for integers. Each test draws the same numbers every run.
Array random(Sizes shape, double lo = -1, double hi = 1, DType dtype = DType::Float32);
/// Restarts the numbers that `random` draws.
void reseed(uint64_t seed);

/// Ways to hold the same elements.
enum class Layout : uint8_t {
  ColumnMajor,
  ChannelsLast,  ///< Axis 1 is the innermost.
  Reversed,      ///< Every stride is negative.
  Gapped,        ///< Every second element of a larger array.
  OffsetByOne,   ///< Row-major, but aligned only to one element.
};
inline constexpr Layout kLayouts[] = {Layout::ColumnMajor, Layout::ChannelsLast, Layout::Reversed,
                                      Layout::Gapped, Layout::OffsetByOne};
Array relaid(const Array& array, Layout layout);

/// The element `offset` elements from the array's first.
ir::Number element_at(const Array& array, int64_t offset);
/// The elements in row-major order.
std::vector<ir::Number> numbers_of(const Array& array);
std::vector<double> values_of(const Array& array);

/// Floats pass if they are within tolerance * max(1, |expected|), or are both NaN. Integers must be
/// equal.
testing::AssertionResult same(const Array& actual, const Array& expected, double tolerance = 0);
/// The same, against `values` converted to the array's own type.
testing::AssertionResult holds(const Array& actual, const Sizes& shape,
                               const std::vector<double>& values, double tolerance = 0);

}  // namespace detfuse::test
