#include "codegen/loop_ir/magic.h"

#include <cmath>

#include "ir/core/builder.h"
#include "ir/core/printer.h"
#include "tests/cpp/support/fixture.h"
#include "tests/cpp/support/interpreter.h"

namespace detfuse::test {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Number;

/// The values at which machines differ, as far as `type` holds them.
std::vector<Number> awkward(DType type) {
  std::vector<Number> values;
  const auto add = [&](Number value, DType from) {
    value = ir::convert(value, from, type);
    if (!llvm::is_contained(values, value)) values.push_back(value);
  };
  for (const int64_t n :
       {0L, 1L, 2L, 7L, 31L, 64L, 127L, 255L, 32767L, (1L << 31) - 1, 1L << 31, INT64_MAX}) {
    add({n}, DType::Int64);
    add({-n - 1}, DType::Int64);
  }
  for (const double x :
       {0.0, 0.5, 2.5, 1 + 0x1p-11, 1 + 0x1p-8, 6e-8, 1e-40, 65519.0, 65520.0, 1e30, kInf}) {
    add(Number::of(x), DType::Float64);
    add(Number::of(-x), DType::Float64);
  }
  add(Number::of(kNan), DType::Float64);
  return values;
}

/// Kernels must give the bits that `ir::apply` does, signs of zeros included.
class Arithmetic : public OnEachDevice {
 protected:
  /// Computes `make(a, b)` for every pair of awkward values.
  void compare(DType type, llvm::function_ref<Exprs(Expr, Expr)> make) {
    const std::vector<Number> values = awkward(type);
    std::array<std::vector<Number>, 2> sides;
    for (const Number a : values) {
      sides[0].insert(sides[0].end(), values.size(), a);
      llvm::append_range(sides[1], values);
    }
    ir::Program program;
    ir::Context& context = *program.context;
    const int64_t count = std::ssize(sides[0]);
    const Expr i = context.axis(context.integer(count));
    Exprs operands;
    std::vector<Argument> arrays;
    for (const int side : {0, 1}) {
      const ir::Tensor* tensor = context.input("x", side, type, 1);
      program.parameters.push_back({"x", tensor, type});
      program.requirements.push_back({eq(tensor->shape[0], count), {}});
      operands.push_back(load(context, tensor, i));
      arrays.emplace_back(from_numbers(type, {count}, sides[side]));
    }
    for (const Expr e : make(operands[0], operands[1])) {
      program.outputs.push_back(context.map(std::string(ir::name_of(e->op)), i, e));
    }
    tolerance = 0;
    const std::vector<Array> results = run(program, arrays);
    const std::vector<Array> expected = interpret(program, arrays);
    for (size_t k = 0; k < results.size(); ++k) {
      for (const auto& [got, wanted] : llvm::zip(values_of(results[k]), values_of(expected[k]))) {
        ASSERT_TRUE(std::isnan(wanted) || std::signbit(got) == std::signbit(wanted))
            << program.outputs[k]->name << " of " << name_of(type) << " gives " << got;
      }
    }
  }
};
DETFUSE_ON_EACH_DEVICE(Arithmetic);

TEST_P(Arithmetic, IntegersWrapAndNeverTrap) {
  for (const DType type :
       {DType::UInt8, DType::Int8, DType::UInt16, DType::Int16, DType::Int32, DType::Int64}) {
    compare(type, [](Expr a, Expr b) {
      return Exprs{a + b,  a - b,  a * b, a / b, a % b,  min(a, b), max(a, b), a ^ b,
                   a << b, a >> b, ~a,    -a,    abs(a), a / 7,     a % 8,     lt(a, b)};
    });
  }
}

TEST_P(Arithmetic, NarrowedInt64KeepsItsValue) {
  compare(DType::Int32, [](Expr x, Expr y) {
    const Expr a = cast(x, DType::Int64);
    const Expr b = cast(y, DType::Int64);
    return Exprs{a + b, a * b, a / b, a % b, -a, abs(a), a >> b, a << b};
  });
}

TEST_P(Arithmetic, FloatsKeepNansAndSignedZeros) {
  for (const DType type : {DType::Float32, DType::Float64}) {
    compare(type, [](Expr a, Expr b) {
      return Exprs{a * b + a, fma(a, b, a), a / b,    min(a, b), max(a, b), max(a, 0),
                   min(a, 2), -a,           floor(a), ceil(a),   round(a),  trunc(a),
                   sqrt(a),   abs(a),       ne(a, b), le(a, b)};
    });
  }
}

TEST_P(Arithmetic, BoolsAreOrderedFalseFirst) {
  compare(DType::Bool, [](Expr a, Expr b) {
    return Exprs{a & b, a | b, a ^ b, ~a, lt(a, b), le(a, b), eq(a, b), select(a, b, ~b)};
  });
}

TEST_P(Arithmetic, EveryTypeConvertsToEveryOther) {
  for (const DType from : kDTypes) {
    compare(from, [](Expr a, Expr) {
      Exprs results;
      for (const DType to : kDTypes) results.push_back(cast(a, to));
      return results;
    });
  }
}

TEST_P(Arithmetic, ACoordinateIsClampedAsIfConvertedFirst) {
  compare(DType::Float32, [](Expr a, Expr) {
    ir::Context& context = *a->context;
    const Expr whole = cast(cast(a, DType::Int32), DType::Int64);
    const Expr size = context.symbol({0, ir::SymbolRef::Field::Size, 0});
    const auto clamped = [&](int lo, Expr hi) { return clamp(whole, context.integer(lo), hi); };
    return Exprs{clamped(0, size - 1), clamped(2, context.integer(40)), clamped(-3, size),
                 clamped(0, -size)};
  });
}

TEST_P(Arithmetic, ExpandedMathsHasTheSameBitsEverywhere) {
  compare(DType::Float32, [](Expr a, Expr b) {
    using enum ir::MathFn;
    return Exprs{math(Exp, a - b),   math(Log, a * b), math(Sin, a + b), math(Cos, a + b),
                 math(Tanh, a * b),  math(Tan, a),     math(Erf, a * b), math(Log1p, a * b),
                 math(Expm1, a - b), math(Pow, {a, b})};
  });
}

TEST_P(Arithmetic, NormalisingEveryByteGivesTheTrueQuotients) {
  tolerance = 0;
  const Value bytes = input(iota({256, 1}, DType::UInt8));
  run((to(bytes, DType::Float32) / 255 - tensor(graph, {0.485, 0.456, 0.406})) /
      tensor(graph, {0.229, 0.224, 0.225}));
}

TEST_P(Arithmetic, ASharedDivisorAndASparseDividendLeaveEveryBitOfAQuotient) {
  std::vector<Number> numbers = awkward(DType::Float32);
  for (const double x : {0x1.7p-70, 0x1.9p-101, 0x1.3p-126, 0x1.FFFFFEp29, 0x1.1p-30, 3e38})
    numbers.push_back(Number::of(x));
  const int64_t count = std::ssize(numbers);
  // Lanes that are divided together must all be plain cases, or none would count.
  std::vector<Number> repeated;
  for (const Number x : numbers) repeated.insert(repeated.end(), 4, x);
  const Value x = input(from_numbers(DType::Float32, {4 * count}, repeated));
  const Value y = unsqueeze(input(from_numbers(DType::Float32, {count}, numbers)), 1);
  const std::vector<Value> outputs{x / y, where(x > 1e30, 0, x) / (x * 0 + y)};
  const std::vector<Array> expected = interpret(graph.program(outputs), arguments);
  const std::vector<Array> actual = run_all(outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (const auto [ours, theirs] : llvm::zip(values_of(actual[i]), values_of(expected[i])))
      ASSERT_TRUE(std::isnan(theirs) ? std::isnan(ours) : Number::of(ours) == Number::of(theirs));
  }
  if (device().is_cuda()) {
    EXPECT_NE(explain({outputs[1]}).kernels[0].source.find("divide_sparse"), std::string::npos);
  }
}

TEST_P(Arithmetic, AQuotientPassesAThresholdJustWhenItsRoundedValueDoes) {
  constexpr float kLeast = std::numeric_limits<float>::denorm_min();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Value x = input(floats({1}, {0}));
  const Value y = input(floats({1}, {0}));
  const Value t = real(0);
  // Each has a quotient of its own, since one that is shared is simply computed.
  const ir::Program program = graph.program({x / y > t, x / -y >= -t, -x / y < -t, y / x <= t});
  for (const float threshold : {0.7F, 1 / 3.0F, 0.0F, -2.5F, kLeast, 3e38F, kInfinity}) {
    std::vector<double> xs, ys;
    for (const float divisor :
         {3.0F, 10.0F, 77.7F, -6.0F, 0.0F, 1e-30F, 1e30F, 1e-44F, kInfinity}) {
      const float product = threshold * divisor;
      for (const float dividend :
           {product, std::nextafter(product, kInfinity), std::nextafter(product, -kInfinity), 0.0F,
            -kLeast, 1.0F, 3e38F, kInfinity}) {
        // Lanes that are decided together must all be clear cases, or none would count.
        xs.insert(xs.end(), 16, dividend);
        ys.insert(ys.end(), 16, divisor);
      }
    }
    run(program, {array_of(DType::Float32, {std::ssize(xs)}, xs),
                  array_of(DType::Float32, {std::ssize(ys)}, ys), double{threshold}});
  }
}

TEST(MagicNumbers, DivideEveryDividendThatFits) {
  constexpr uint64_t kLargest = INT32_MAX;
  for (const uint64_t d : {0UL, 1UL, 2UL, 3UL, 7UL, 641UL, 65535UL, 65537UL, (1UL << 30) + 1,
                           kLargest, kLargest + 1}) {
    const auto [multiplier, shift] = codegen::magic_for(static_cast<int64_t>(d));
    const uint64_t last_multiple = d == 0 ? 0 : kLargest / d * d;
    for (const uint64_t n : {0UL, d - 1, d, last_multiple - 1, last_multiple, kLargest}) {
      if (n > kLargest) continue;
      EXPECT_EQ(static_cast<uint32_t>((n * multiplier >> 32) + n) >> shift, d == 0 ? 0 : n / d)
          << n << " / " << d;
    }
  }
}

}  // namespace
}  // namespace detfuse::test
