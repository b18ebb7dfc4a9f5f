#include <cmath>

#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Arithmetic);
DETFUSE_DEVICE_SUITE(Maths);
DETFUSE_DEVICE_SUITE(Broadcasting);
using ElementwiseTypes = Fixture;

TEST_P(Arithmetic, IsNeverContractedOrTakenThroughAReciprocal) {
  tolerance = 0;
  const Value length = input(floats({1}, {8.48}));
  // (1 + 2^-12)^2 rounds to 1 + 2^-11, and an fma keeps the 2^-24 that is lost.
  const Value x = input(floats({1}, {1 + 0x1p-12}));
  const auto out = run_all({floor(length / 0.16), x * x - 1, fma(x, x, -1)});
  EXPECT_TRUE(holds(out[0], {1}, {53}));
  EXPECT_TRUE(holds(out[1], {1}, {0x1p-11}));
  EXPECT_TRUE(holds(out[2], {1}, {0x1p-11 + 0x1p-24}));
}

TEST_P(Arithmetic, IntegerDivisionIsDefinedForEveryPair) {
  const Value a = input(array_of(DType::Int32, {6}, {7, -7, 7, -7, 5, INT32_MIN}));
  const Value b = input(array_of(DType::Int32, {6}, {2, 2, -2, -2, 0, -1}));
  const auto out = run_all({floor_divide(a, b), div(a, b, "trunc"), a % b, fmod(a, b)});
  EXPECT_TRUE(holds(out[0], {6}, {3, -4, -4, 3, 0, INT32_MIN}));
  EXPECT_TRUE(holds(out[1], {6}, {3, -3, -3, 3, 0, INT32_MIN}));
  EXPECT_TRUE(holds(out[2], {6}, {1, 1, -1, -1, 5, 0}));
  EXPECT_TRUE(holds(out[3], {6}, {1, -1, 1, -1, 5, 0}));
}

TEST_P(Arithmetic, RealFloorDivisionFollowsPython) {
  const Value a = input(floats({5}, {1, -7.5, 7.5, 1, -1}));
  const Value b = input(floats({5}, {0.1, 2, -2, 0, kInf}));
  const auto out = run_all({floor_divide(a, b), a % b, fmod(a, b)});
  EXPECT_TRUE(holds(out[0], {5}, {9, -4, -4, kInf, -1}));
  EXPECT_TRUE(holds(out[1], {5}, {0.1, 0.5, -0.5, kNan, kInf}, 1e-6));
  EXPECT_TRUE(holds(out[2], {5}, {0.1, -1.5, 1.5, kNan, -1}, 1e-6));
}

TEST_P(Arithmetic, IntegersWrap) {
  const Value byte = input(array_of(DType::UInt8, {2}, {250, 3}));
  const Value word = input(array_of(DType::Int32, {2}, {INT32_MAX, INT32_MIN}));
  const auto out = run_all({byte + 10, -byte, word + 1, abs(word)});
  EXPECT_TRUE(holds(out[0], {2}, {4, 13}));
  EXPECT_TRUE(holds(out[1], {2}, {6, 253}));
  EXPECT_TRUE(holds(out[2], {2}, {INT32_MIN, INT32_MIN + 1}));
  EXPECT_TRUE(holds(out[3], {2}, {INT32_MAX, INT32_MIN}));
}

TEST_P(Arithmetic, CastsToIntegersSaturateAndTakeNanToZero) {
  const Value x = input(floats({6}, {-1.9, 300.7, kNan, kInf, -1e30, 0}));
  const auto out =
      run_all({to(x, DType::UInt8), to(x, DType::Int32), to(x, DType::Int64), to(x, DType::Bool)});
  EXPECT_TRUE(holds(out[0], {6}, {0, 255, 0, 255, 0, 0}));
  EXPECT_TRUE(holds(out[1], {6}, {-1, 300, 0, INT32_MAX, INT32_MIN, 0}));
  EXPECT_TRUE(same(out[2], longs({6}, {-1, 300, 0, INT64_MAX, INT64_MIN, 0})));
  EXPECT_TRUE(holds(out[3], {6}, {1, 1, 1, 1, 1, 0}));
}

TEST_P(Arithmetic, HalfTypesRoundAfterEachOp) {
  tolerance = 0;
  const Value half = input(array_of(DType::Float16, {3}, {2048, 65504, 1.5}));
  const Value brain = input(array_of(DType::BFloat16, {3}, {256, 1, kNan}));
  const auto out = run_all({half + 1 + 1, half * 2, brain + 1 + 1, half == 1.5001});
  EXPECT_TRUE(holds(out[0], {3}, {2048, 65504, 3.5}));
  EXPECT_TRUE(holds(out[1], {3}, {4096, kInf, 3}));
  EXPECT_TRUE(holds(out[2], {3}, {256, 3, kNan}));
  EXPECT_TRUE(holds(out[3], {3}, {0, 0, 1}));
}

TEST_P(Arithmetic, NanPropagatesThroughExtremes) {
  const Value a = input(floats({4}, {kNan, 1, -3, 9}));
  const Value b = input(floats({4}, {0, kNan, 2, 4}));
  const auto out = run_all({minimum(a, b), maximum(a, b), clamp(a, 0, 5), relu(a), sign(a)});
  EXPECT_TRUE(holds(out[0], {4}, {kNan, kNan, -3, 4}));
  EXPECT_TRUE(holds(out[1], {4}, {kNan, kNan, 2, 9}));
  EXPECT_TRUE(holds(out[2], {4}, {kNan, 1, 0, 5}));
  EXPECT_TRUE(holds(out[3], {4}, {kNan, 1, 0, 9}));
  EXPECT_TRUE(holds(out[4], {4}, {0, 1, -1, 1}));
}

TEST_P(Arithmetic, OnlyNotEqualHoldsOfNan) {
  const Value x = input(floats({4}, {0, 1, 2, kNan}));
  const auto out = run_all({x == 1, x != 1, x<1, x <= 1, x> 1, x >= 1, ~(x < 1)});
  EXPECT_TRUE(holds(out[0], {4}, {0, 1, 0, 0}));
  EXPECT_TRUE(holds(out[1], {4}, {1, 0, 1, 1}));
  EXPECT_TRUE(holds(out[2], {4}, {1, 0, 0, 0}));
  EXPECT_TRUE(holds(out[3], {4}, {1, 1, 0, 0}));
  EXPECT_TRUE(holds(out[4], {4}, {0, 0, 1, 0}));
  EXPECT_TRUE(holds(out[5], {4}, {0, 1, 1, 0}));
  EXPECT_TRUE(holds(out[6], {4}, {0, 1, 1, 1}));
}

TEST_P(Arithmetic, BoolsAddAsOrAndMultiplyAsAnd) {
  const Value a = input(array_of(DType::Bool, {4}, {0, 0, 1, 1}));
  const Value b = input(array_of(DType::Bool, {4}, {0, 1, 0, 1}));
  const Value x = input(floats({4}, {0, kNan, -2, 0}));
  const auto out = run_all({a + b, a * b, a ^ b, a < b, logical_or(a, x), logical_not(x)});
  EXPECT_TRUE(same(out[0], array_of(DType::Bool, {4}, {0, 1, 1, 1})));
  EXPECT_TRUE(holds(out[1], {4}, {0, 0, 0, 1}));
  EXPECT_TRUE(holds(out[2], {4}, {0, 1, 1, 0}));
  EXPECT_TRUE(holds(out[3], {4}, {0, 1, 0, 0}));
  EXPECT_TRUE(holds(out[4], {4}, {0, 1, 1, 1}));
  EXPECT_TRUE(holds(out[5], {4}, {1, 0, 0, 1}));
}

TEST_P(Arithmetic, LongShiftsMoveEveryBitOut) {
  const Value x = input(array_of(DType::Int32, {5}, {-8, -8, -8, 8, 1}));
  const Value count = input(array_of(DType::Int32, {5}, {1, 32, -1, 33, 31}));
  const auto out = run_all({x << count, x >> count, (x & 12) | 1});
  EXPECT_TRUE(holds(out[0], {5}, {-16, 0, 0, 0, INT32_MIN}));
  EXPECT_TRUE(holds(out[1], {5}, {-4, -1, -1, 0, 0}));
  EXPECT_TRUE(holds(out[2], {5}, {9, 9, 9, 9, 1}));
}

TEST_P(Arithmetic, WhereIgnoresTheSideItDoesNotPick) {
  const Value x = input(floats({3}, {4, 0, -1}));
  const auto out = run_all({where(x > 0, 1 / sqrt(x), -1), masked_fill(x, x < 1, -kInf)});
  EXPECT_TRUE(holds(out[0], {3}, {0.5, -1, -1}));
  EXPECT_TRUE(holds(out[1], {3}, {4, -kInf, -kInf}));
}

TEST_P(Maths, RoundingTakesHalvesToEven) {
  const Value x = input(floats({5}, {-2.5, -0.6, 0.5, 1.5, 1e10}));
  const auto out = run_all({round(x), floor(x), ceil(x), trunc(x)});
  EXPECT_TRUE(holds(out[0], {5}, {-2, -1, 0, 2, 1e10}));
  EXPECT_TRUE(holds(out[1], {5}, {-3, -1, 0, 1, 1e10}));
  EXPECT_TRUE(holds(out[2], {5}, {-2, 0, 1, 2, 1e10}));
  EXPECT_TRUE(holds(out[3], {5}, {-2, 0, 0, 1, 1e10}));
}

TEST_P(Maths, FunctionsAgreeWithTheCLibrary) {
  const std::vector<std::pair<Value (*)(const Value&), double (*)(double)>> functions{
      {exp, std::exp},
      {expm1, std::expm1},
      {log, std::log},
      {log2, std::log2},
      {log1p, std::log1p},
      {sin, std::sin},
      {cos, std::cos},
      {tan, std::tan},
      {atan, std::atan},
      {tanh, std::tanh},
      {erf, std::erf},
      {sqrt, std::sqrt},
      {sigmoid, [](double v) { return 1 / (1 + std::exp(-v)); }}};
  for (const DType type : {DType::Float32, DType::Float64}) {
    reset();
    const Array points =
        array_of(type, {11}, {-kInf, -100, -0.7, 0, 1e-40, 0.3, 1, 2.5, 80, kInf, kNan});
    const Value x = input(points);
    std::vector<Value> outputs;
    for (const auto& function : functions) outputs.push_back(function.first(x));
    const auto out = run_all(outputs);
    for (size_t i = 0; i < functions.size(); ++i) {
      std::vector<double> expected = values_of(points);
      for (double& value : expected) value = functions[i].second(value);
      EXPECT_TRUE(holds(out[i], {11}, expected, type == DType::Float32 ? 3e-7 : 1e-14))
          << "function " << i;
    }
  }
}

TEST_P(Maths, Log2IsExactAtPowersOfTwo) {
  tolerance = 0;
  std::vector<double> powers;
  std::vector<double> exponents;
  for (int exponent = -126; exponent <= 127; ++exponent) {
    powers.push_back(std::ldexp(1.0, exponent));
    exponents.push_back(exponent);
  }
  EXPECT_TRUE(holds(run(log2(input(floats({254}, powers)))), {254}, exponents));
}

TEST_P(Maths, IntegerPowersAreExact) {
  const Value base = input(longs({7}, {3, -2, 0, 5, 1, -1, -1}));
  const Value exponent = input(longs({7}, {39, 3, 0, -1, -4, -3, 1'000'000'000'000}));
  EXPECT_TRUE(
      same(run(pow(base, exponent)), longs({7}, {4052555153018976267, -8, 1, 0, 1, -1, 1})));
}

TEST_P(Maths, RealPowersAndAnglesCoverEverySign) {
  const Value x = input(floats({3}, {4, -2, 0}));
  const auto out = run_all({pow(x, 3), pow(x, -0.5), pow(x, 1.5), pow(2, x), atan2(x, -x)});
  EXPECT_TRUE(holds(out[0], {3}, {64, -8, 0}));
  EXPECT_TRUE(holds(out[1], {3}, {0.5, kNan, kInf}));
  EXPECT_TRUE(holds(out[2], {3}, {8, kNan, 0}));
  EXPECT_TRUE(holds(out[3], {3}, {16, 0.25, 1}));
  EXPECT_TRUE(holds(out[4], {3}, {0.75 * M_PI, -0.25 * M_PI, M_PI}, 1e-6));
}

TEST_P(Maths, ClassifiesNanAndInfinity) {
  const Value x = input(array_of(DType::Float16, {4}, {65504, kNan, kInf, -kInf}));
  const auto out = run_all({isnan(x), isinf(x), isfinite(x)});
  EXPECT_TRUE(holds(out[0], {4}, {0, 1, 0, 0}));
  EXPECT_TRUE(holds(out[1], {4}, {0, 0, 1, 1}));
  EXPECT_TRUE(holds(out[2], {4}, {1, 0, 0, 0}));
}

TEST_P(Broadcasting, StretchesMissingAxesAndAxesOfSizeOne) {
  const Value column = input(floats({2, 1}, {10, 20}));
  const Value row = input(floats({3}, {1, 2, 3}));
  const Value scalar = input(floats({}, {100}));
  EXPECT_TRUE(holds(run(column + row + scalar), {2, 3}, {111, 112, 113, 121, 122, 123}));
}

TEST_P(Broadcasting, CountsThatAreOneByExampleStayFree) {
  const Value a = input(iota({1}));
  const Value b = input(iota({1}));
  const ir::Program program = graph.program({a + b});
  EXPECT_TRUE(holds(run(program, {iota({3}), iota({3})})[0], {3}, {0, 2, 4}));
  EXPECT_TRUE(holds(run(program, {iota({0}), iota({0})})[0], {0}, {}));
  EXPECT_ERROR(run(program, {iota({3}), iota({2})}), ShapeError, "shapes [3] and [2] do not");
}

TEST_P(Broadcasting, AStretchedSizeMustStayOne) {
  const Value gain = input(floats({1}, {2}));
  const Value x = input(iota({0}));
  const ir::Program program = graph.program({gain * x});
  EXPECT_TRUE(holds(run(program, {floats({1}, {2}), iota({2})})[0], {2}, {0, 2}));
  EXPECT_ERROR(run(program, {iota({2}), iota({2})}), ShapeError, "as the examples did");
}

TEST_F(ElementwiseTypes, TensorsPromoteAsInPyTorch) {
  const auto vector = [&](DType type) { return graph.input("x", type, {2}); };
  const auto promoted = [&](DType a, DType b) { return (vector(a) + vector(b)).dtype(); };
  EXPECT_EQ(promoted(DType::Bool, DType::UInt8), DType::UInt8);
  EXPECT_EQ(promoted(DType::UInt8, DType::Int32), DType::Int32);
  EXPECT_EQ(promoted(DType::Int64, DType::Float16), DType::Float16);
  EXPECT_EQ(promoted(DType::Float16, DType::BFloat16), DType::Float32);
  EXPECT_EQ(promoted(DType::Float64, DType::Float32), DType::Float64);
  EXPECT_EQ((vector(DType::Int64) / vector(DType::Int64)).dtype(), DType::Float32);
  EXPECT_EQ(sqrt(vector(DType::Bool)).dtype(), DType::Float32);
  EXPECT_EQ(floor(vector(DType::Int32)).dtype(), DType::Int32);
  EXPECT_EQ(square(vector(DType::Bool)).dtype(), DType::Int64);
}

TEST_F(ElementwiseTypes, ScalarsCountOnlyIfTheyAreOfAHigherKind) {
  const Value bytes = graph.input("bytes", DType::UInt8, {kAny});
  const Value halves = graph.input("halves", DType::Float16, {kAny});
  const Value wide = graph.input("wide", DType::Float64, {});
  EXPECT_EQ((bytes + 1).dtype(), DType::UInt8);
  EXPECT_EQ((bytes + bytes.size(0)).dtype(), DType::UInt8);
  EXPECT_EQ((bytes * 0.5).dtype(), DType::Float32);
  EXPECT_EQ((bytes * wide).dtype(), DType::Float64);
  EXPECT_EQ((halves * wide).dtype(), DType::Float16);
  EXPECT_EQ(((bytes > 0) + 1).dtype(), DType::Int64);
  EXPECT_EQ(where(bytes > 0, 1.0, 0).dtype(), DType::Float32);
  EXPECT_EQ((bytes.size(0) / 2).dtype(), DType::Float64);
}

TEST_F(ElementwiseTypes, ClampBoundsDoNotWrap) {
  const Value x = input(array_of(DType::UInt8, {2}, {44, 255}));
  EXPECT_TRUE(holds(run(clamp(x, -1, 300)), {2}, {44, 255}));
}

TEST_F(ElementwiseTypes, ErrorsNameTheOpAndWhatWasGiven) {
  const Value x = input(iota({2}));
  const Value bytes = to(x, DType::UInt8);
  EXPECT_ERROR(x & x, DTypeError, "bitwise_and: operands must be integers, got float32");
  EXPECT_ERROR(-(x > 0), DTypeError, "neg: operands must be numbers, got bool");
  EXPECT_ERROR(where(x, x, x), DTypeError, "where: the condition must be bool, got float32");
  EXPECT_ERROR(div(x, x, "up"), ArgumentError, R"(one of "floor", "trunc", got "up")");
  EXPECT_ERROR(clamp(x, std::nullopt), ArgumentError, "clamp: give min, max or both");
  EXPECT_ERROR(masked_fill(bytes, x > 0, 256), ArgumentError,
               "is 256, which does not fit in uint8");
}

}  // namespace
}  // namespace detfuse::test
