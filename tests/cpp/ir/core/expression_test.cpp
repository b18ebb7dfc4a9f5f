#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "ir/analysis/tape.h"
#include "ir/analysis/verifier.h"
#include "ir/core/builder.h"
#include "ir/core/math.h"
#include "ir/core/printer.h"
#include "ir/core/rewrite.h"
#include "ir/passes/division.h"
#include "ir/support/error.h"

namespace detfuse::ir {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

class Expressions : public testing::Test {
 protected:
  Expr size(int axis) { return context.symbol({0, SymbolRef::Field::Size, axis}); }
  Expr real(DType type = DType::Float32) { return cast(context.symbol({1}, DType::Float64), type); }
  Expr number(double value) { return context.real(value, DType::Float32); }
  static double value_of(Expr constant) { return Number{constant->imm}.real(); }
  /// A float that is data, from a tensor of `type`.
  Expr element(DType type) {
    return cast(load(context, context.input("x", 2, type, 0), {}), DType::Float32);
  }

  Program program;
  Context& context = *program.context;
};

using Scalars = Expressions;

TEST_F(Scalars, IntegerDivisionRoundsDownAndIsTotal) {
  EXPECT_TRUE((context.integer(-7) / 2).equals(-4));
  EXPECT_TRUE((context.integer(-7) % 2).equals(1));
  EXPECT_TRUE((context.integer(7) % -2).equals(-1));
  EXPECT_TRUE((context.integer(7) / 0).equals(0));
  EXPECT_TRUE((context.integer(7) % 0).equals(7));
  EXPECT_TRUE((context.integer(INT64_MIN) / -1).equals(INT64_MIN));
}

TEST_F(Scalars, FloatsSaturateOnTheWayToIntegers) {
  EXPECT_TRUE(cast(number(kNan), DType::Int64).equals(0));
  EXPECT_TRUE(cast(number(1e30), DType::Int32).equals(INT32_MAX));
  EXPECT_TRUE(cast(number(-1e30), DType::Int64).equals(INT64_MIN));
  EXPECT_TRUE(cast(number(-1.9), DType::Int32).equals(-1));
  EXPECT_TRUE(cast(number(300), DType::UInt8).equals(255));
}

TEST_F(Scalars, ExtremesPassNanOnFromEitherSide) {
  EXPECT_TRUE(std::isnan(value_of(min(number(kNan), 1))));
  EXPECT_TRUE(std::isnan(value_of(max(1, number(kNan)))));
}

TEST_F(Scalars, AQuotientIsNotAProductWithTheReciprocal) {
  EXPECT_EQ(value_of(floor(number(8.48) / 0.16)), 53);
  EXPECT_TRUE((real() / 0.16).is(Op::Div));
  EXPECT_EQ(real() / 4, real() * 0.25);
}

TEST_F(Expressions, EqualOnesAreOneNode) {
  EXPECT_EQ(size(0) * 2 + size(1), 2 * size(0) + size(1));
  EXPECT_NE(context.axis(size(0)), context.axis(size(0)));
}

TEST_F(Expressions, AReshapeAndItsInverseCancel) {
  const Expr i = context.axis(size(0));
  const Expr j = context.axis(size(1));
  const Exprs shape{size(0), size(1)};
  EXPECT_EQ(unravel(ravel(context, {i, j}, shape), shape), Exprs({i, j}));
  EXPECT_EQ(ravel(context, unravel(i, shape), shape), i);
}

TEST_F(Expressions, FloatArithmeticKeepsItsZerosAndNans) {
  EXPECT_TRUE((real() + 0.0).is(Op::Add));
  EXPECT_TRUE((real() * 0.0).is(Op::Mul));
  EXPECT_TRUE(eq(real(), real()).is(Op::Eq));
}

TEST_F(Expressions, ALoopBindsItsVarAndSubstitutionRenamesIt) {
  const Expr i = context.axis(size(0));
  const Expr j = context.var(i, size(1));
  const Expr total = reduce(Combiner::Sum, j, i * j);
  EXPECT_EQ(Exprs(total->vars.begin(), total->vars.end()), Exprs{i});
  const Expr fixed = substitute(total, i, context.integer(2));
  EXPECT_TRUE(fixed->vars.empty());
  EXPECT_TRUE(fixed[0][0][0].equals(2));
}

TEST_F(Expressions, NestingPastTheLimitIsRefused) {
  const auto nest = [&] {
    Expr e = real();
    for (int i = 0; i <= kMaxDepth; ++i) e = sqrt(e);
  };
  EXPECT_THAT(nest, ThrowsMessage<ArgumentError>(HasSubstr("nested more than 4096")));
}

TEST_F(Expressions, SizeArithmeticIsBoundedButAHashIsNot) {
  const Expr i = context.axis(size(0));
  EXPECT_TRUE((i * size(1) + 7)->bounded());
  EXPECT_FALSE(((i * 1000003 + 1) * 1000003)->bounded());
}

TEST_F(Expressions, ASumThatMayWrapKeepsNoBoundFromItsOtherSide) {
  const Expr data = load(context, context.input("x", 2, DType::Int64, 0), {});
  EXPECT_TRUE(max(min(data, size(0)) + 1, 0)->bounded());
  EXPECT_FALSE(max(min(data, size(0)) - 1, 0)->bounded());
  EXPECT_FALSE(min(-min(data, size(0)), 0)->bounded());
}

/// Builds each expression twice: over symbols, which the simplifier rewrites, and as plain numbers.
TEST_F(Expressions, SimplifyingNeverChangesAValueOrMissesItsRange) {
  constexpr std::array kOps{Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Mod, Op::Min,
                            Op::Max, Op::And, Op::Xor, Op::Lt,  Op::Le,  Op::Eq};
  std::mt19937 random(0);
  for (int round = 0; round < 3000; ++round) {
    const std::array<int64_t, 2> sizes{int64_t(random() % 6), int64_t(random() % 6)};
    std::vector<std::pair<Expr, Number>> pool{{size(0), {sizes[0]}}, {size(1), {sizes[1]}}};
    for (const int64_t constant : {-1, 0, 1, 3})
      pool.push_back({context.integer(constant), {constant}});
    for (int step = 0; step < 6; ++step) {
      const auto [a, x] = pool[random() % pool.size()];
      const auto [b, y] = pool[random() % pool.size()];
      const Op op = kOps[random() % kOps.size()];
      const Expr e = cast(binary(op, a, b), DType::Int64);
      const Number expected = apply(op, DType::Int64, DType::Int64, 0, std::array{x, y});
      ASSERT_EQ(evaluate(e, [&](SymbolRef s) { return Number{sizes[s.axis]}; }).bits, expected.bits)
          << to_string(e);
      ASSERT_TRUE((Interval{expected.bits, expected.bits}).within(e->range)) << to_string(e);
      pool.emplace_back(e, expected);
    }
  }
}

TEST_F(Expressions, TheHostRefusesSizesThatOverflow) {
  const auto huge = [](SymbolRef) { return Number{int64_t{1} << 40}; };
  EXPECT_EQ(evaluate(size(0) + size(1), huge).bits, int64_t{1} << 41);
  EXPECT_THAT([&] { evaluate(size(0) * size(1), huge); },
              ThrowsMessage<ShapeError>(HasSubstr("overflow")));
}

/// Expects the expansion of `e`, a function of one real, to be within `ulps` of `reference`. It
/// tries every exponent and both signs, with subnormals, infinities and NaN among them.
void expect_within(int ulps, Expr e, llvm::function_ref<double(double)> reference,
                   uint64_t step = 0x20000) {
  Tape tape;
  const Tape::Slot result = tape.add(expand_math(e));
  std::vector<Number> values(tape.size());
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += step) {
    const uint64_t jitter = (bits >> 20) % 2 * 12345;
    const auto x = std::bit_cast<float>(static_cast<uint32_t>(bits + jitter));
    tape.run([x](SymbolRef) { return Number::of(x); }, values.data());
    const auto expected = static_cast<float>(reference(x));
    const auto actual = static_cast<float>(values[result].real());
    ASSERT_EQ(std::isnan(actual), std::isnan(expected)) << to_string(e) << " at " << x;
    if (std::isnan(expected)) continue;
    ASSERT_LE(std::abs(int64_t{std::bit_cast<int32_t>(actual)} - std::bit_cast<int32_t>(expected)),
              ulps)
        << to_string(e) << " at " << x;
  }
}

constexpr float kInfinity = std::numeric_limits<float>::infinity();

TEST_F(Expressions, ExpandedMathsIsWithinTwoUlps) {
  using Reference = double (*)(double);
  const std::array<std::pair<MathFn, Reference>, 9> functions{{{MathFn::Exp, std::exp},
                                                               {MathFn::Expm1, std::expm1},
                                                               {MathFn::Log, std::log},
                                                               {MathFn::Log1p, std::log1p},
                                                               {MathFn::Erf, std::erf},
                                                               {MathFn::Sin, std::sin},
                                                               {MathFn::Cos, std::cos},
                                                               {MathFn::Tan, std::tan},
                                                               {MathFn::Tanh, std::tanh}}};
  for (const auto& [fn, reference] : functions) expect_within(2, math(fn, real()), reference);
}

TEST_F(Expressions, ExpandedAtan2IsWithinTwoUlpsInEveryQuadrant) {
  for (const float x :
       {1.0F, -1.0F, 0.7F, -1.9F, 0.0F, -0.0F, 3e38F, -1e-42F, kInfinity, -kInfinity}) {
    expect_within(2, math(MathFn::Atan2, {real(), literal(real(), x)}),
                  [x](double y) { return std::atan2(y, double{x}); });
  }
}

TEST_F(Expressions, ExpandedPowerIsWithinOneUlpInEverySpecialCase) {
  constexpr uint64_t kStep = 0x100000;
  for (const float fixed : {0.0F, -0.0F, 1.0F, -1.0F, 0.3F, -2.5F, 6.0F, -7.0F, 101.0F, 1.0001F,
                            1e-42F, 3e38F, kInfinity, -kInfinity, std::nanf("")}) {
    const Expr other = literal(real(), fixed);
    expect_within(
        1, math(MathFn::Pow, {real(), other}), [&](double x) { return std::pow(x, fixed); }, kStep);
    expect_within(
        1, math(MathFn::Pow, {other, real()}), [&](double y) { return std::pow(fixed, y); }, kStep);
  }
}

TEST_F(Expressions, ExpandedPowersOfWholeNumbersAreExact) {
  for (const double base : {2.0, 3.0, -5.0, 10.0, 49.0}) {
    Tape tape;
    const Tape::Slot result =
        tape.add(expand_math(math(MathFn::Pow, {literal(real(), base), real()})));
    std::vector<Number> values(tape.size());
    for (double y = 0, power = 1; std::abs(power) < 0x1p24; ++y, power *= base) {
      tape.run([y](SymbolRef) { return Number::of(y); }, values.data());
      EXPECT_EQ(values[result].real(), power);
    }
  }
}

TEST_F(Expressions, OnlyADivisionOfFewValuesBecomesMultiplications) {
  EXPECT_TRUE(divide_by_multiplying((element(DType::UInt8) / 255 - 0.485) / 0.229));
  EXPECT_FALSE(divide_by_multiplying(element(DType::Float32) / 255));
  EXPECT_FALSE(divide_by_multiplying(element(DType::UInt8) / real()));
  // The reciprocal is infinite, so the trial fails.
  EXPECT_FALSE(divide_by_multiplying(element(DType::UInt8) / 1e-40));
}

TEST_F(Expressions, ADiamondPrintsInLinearSpace) {
  Expr e = real();
  for (int i = 0; i < 40; ++i) e = sqrt(e) + e * e;
  EXPECT_LT(to_string(e).size(), 4000);
  EXPECT_EQ(to_string(size(0) * 2 + 1), "((arg0.size0 * 2) + 1)");
}

using Verifier = Expressions;

TEST_F(Verifier, RefusesAnUnboundIndex) {
  context.map("stray", context.axis(size(0)), context.axis(size(1)));
  EXPECT_THAT([&] { verify(program); }, ThrowsMessage<InternalError>(HasSubstr("unbound index")));
}

TEST_F(Verifier, RefusesArithmeticOnHalves) {
  context.map("half", {}, real(DType::Float16) + real(DType::Float16));
  EXPECT_THAT([&] { verify(program); }, ThrowsMessage<InternalError>(HasSubstr("illegal node")));
}

}  // namespace
}  // namespace detfuse::ir
