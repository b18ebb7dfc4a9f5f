#include "csrc/ops/tensor/maths.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "csrc/detail/logistic.h"
#include "csrc/detail/pointwise.h"
#include "csrc/ops/tensor/composition.h"
#include "ir/core/surrogate.h"

namespace detfuse {
namespace {

using detail::arithmetic;
using detail::Expr;
using detail::OperandTypes;
using ir::MathFn;
using ir::Op;
using Operands = llvm::ArrayRef<Expr>;

Value to_whole(std::string_view name, Op op, const Value& x) {
  return arithmetic(name, x, OperandTypes::Numbers,
                    [op](Operands e) { return is_float(e[0]->type) ? ir::unary(op, e[0]) : e[0]; });
}

Value function(std::string_view name, MathFn fn, llvm::ArrayRef<Value> operands) {
  return arithmetic(name, operands, OperandTypes::Reals,
                    [fn](Operands e) { return detail::math(fn, e); });
}

/// The exponent is taken from the bits, and only the rest goes through the logarithm.
Expr binary_logarithm(Expr x) {
  const bool single = x->type == DType::Float32;
  const DType word = single ? DType::Int32 : DType::Int64;
  const int digits = single ? 23 : 52;
  const double least =
      single ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
  const Expr normal = ge(x, least) & detail::is_finite(x);
  const Expr bits = bitcast(select(normal, x, literal(x, 1)), word);
  const Expr exponent = (bits - bitcast(literal(x, std::sqrt(0.5)), word)) >> digits;
  const Expr rest = select(normal, bitcast(bits - (exponent << digits), x->type), x);
  const Expr scale = literal(x, std::numbers::log2e);
  return with_surrogate(fma(detail::math(MathFn::Log, rest), scale, cast(exponent, x->type)),
                        detail::math(MathFn::Log, x) * scale);
}

/// By way of float64, whose own result is put right at powers of ten.
Expr decimal_logarithm(Expr x) {
  const Expr wide = cast(x, DType::Float64);
  const Expr estimate = ir::math(MathFn::Log, wide) * std::numbers::log10e;
  if (x->type != DType::Float64) return cast(estimate, x->type);
  const Expr whole = round(estimate);
  const Expr is_power = eq(ir::math(MathFn::Pow, {literal(x, 10), whole}), x);
  return with_surrogate(select(is_power, whole, estimate), estimate);
}

/// In float64, where only its own largest and smallest numbers need scaling, by a power of two.
Expr hypotenuse(Expr a, Expr b) {
  const Expr x = cast(a, DType::Float64);
  const Expr y = cast(b, DType::Float64);
  Expr scale = literal(x, 1);
  if (a->type == DType::Float64) {
    const Expr longer = max(abs(x), abs(y));
    scale = select(gt(longer, 0x1p450), literal(x, 0x1p-600),
                   select(lt(longer, 0x1p-450), literal(x, 0x1p600), scale));
  }
  const Expr length =
      cast(sqrt((x * scale) * (x * scale) + (y * scale) * (y * scale)) / scale, a->type);
  const Expr infinity = literal(a, std::numeric_limits<double>::infinity());
  const Expr overflows = eq(length, infinity) & detail::is_finite(max(abs(a), abs(b)));
  return with_surrogate(select(eq(abs(a), infinity) | eq(abs(b), infinity), infinity, length),
                        select(overflows, literal(a, 0), length));
}

/// The cosine of the angle whose sine is `x`.
Expr other_leg(Expr x) { return sqrt(fma(-x, x, literal(x, 1))); }

double largest_finite(DType type) {
  if (type == DType::Float16) return 65504;
  if (type == DType::BFloat16) return 0x1.FEp127;
  return type == DType::Float32 ? std::numeric_limits<float>::max()
                                : std::numeric_limits<double>::max();
}

Expr integer_power(Expr base, Expr exponent) {
  const Expr one = literal(base, 1);
  // A negative exponent leaves something only of 1 and -1, where its parity is all that counts.
  const Expr negative = lt(exponent, 0);
  Expr result = select(negative & ne(abs(base), 1), literal(base, 0), one);
  Expr remaining = select(negative, exponent & 1, exponent);
  for (int bit = 0; bit < 8 * size_of(base->type) && !remaining.equals(0); ++bit) {
    result = result * select(ne(remaining & 1, 0), base, one);
    remaining = remaining >> 1;
    // Squaring stops with the exponent, since the host refuses sizes that overflow.
    base = base * select(ne(remaining, 0), base, one);
  }
  return result;
}

/// The exponents that PyTorch computes without its library's pow are computed in the same way.
Expr real_power(Expr base, Expr exponent) {
  if (exponent.is(Op::Const)) {
    const double power = ir::Number{exponent->imm}.real();
    if (power == 1) return base;
    if (power == 2) return base * base;
    if (power == 3) return base * base * base;
    if (power == 0.5) return sqrt(base);
    if (power == -0.5) return 1 / sqrt(base);
    if (power == -1) return 1 / base;
    if (power == -2) return with_surrogate(1 / (base * base), (1 / base) * (1 / base));
  }
  return detail::math(MathFn::Pow, {base, exponent});
}

Value classify(std::string_view name, const Value& x, bool of_integers, Expr (*test)(Expr)) {
  return arithmetic(name, x, OperandTypes::Any, [&](Operands e) {
    return is_float(e[0]->type) ? test(e[0]) : e[0]->context->boolean(of_integers);
  });
}

}  // namespace

Value floor(const Value& x) { return to_whole("floor", Op::Floor, x); }
Value ceil(const Value& x) { return to_whole("ceil", Op::Ceil, x); }
Value round(const Value& x) { return to_whole("round", Op::Round, x); }
Value trunc(const Value& x) { return to_whole("trunc", Op::Trunc, x); }

Value round_to(const Value& x, int64_t decimals) {
  const double power = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return arithmetic("round", x, OperandTypes::Floats, [&](Operands e) {
    return decimals < 0 ? round(e[0] / power) * power : round(e[0] * power) / power;
  });
}

Value frac(const Value& x) {
  return arithmetic("frac", x, OperandTypes::Floats, [](Operands e) { return e[0] - trunc(e[0]); });
}

Value hypot(const Value& a, const Value& b) {
  return arithmetic("hypot", {a, b}, OperandTypes::Floats,
                    [](Operands e) { return hypotenuse(e[0], e[1]); });
}

Value reciprocal(const Value& x) {
  return arithmetic("reciprocal", x, OperandTypes::Reals, [](Operands e) { return 1 / e[0]; });
}

Value sqrt(const Value& x) {
  return arithmetic("sqrt", x, OperandTypes::Reals, [](Operands e) { return sqrt(e[0]); });
}

Value rsqrt(const Value& x) {
  return arithmetic("rsqrt", x, OperandTypes::Reals, [](Operands e) { return 1 / sqrt(e[0]); });
}

Value exp(const Value& x) { return function("exp", MathFn::Exp, x); }
Value exp2(const Value& x) { return function("exp2", MathFn::Pow, {2, x}); }
Value expm1(const Value& x) { return function("expm1", MathFn::Expm1, x); }
Value log(const Value& x) { return function("log", MathFn::Log, x); }
Value log1p(const Value& x) { return function("log1p", MathFn::Log1p, x); }
Value sin(const Value& x) { return function("sin", MathFn::Sin, x); }
Value cos(const Value& x) { return function("cos", MathFn::Cos, x); }
Value tan(const Value& x) { return function("tan", MathFn::Tan, x); }
Value atan(const Value& x) { return function("atan", MathFn::Atan2, {x, 1}); }
Value atan2(const Value& y, const Value& x) { return function("atan2", MathFn::Atan2, {y, x}); }
Value tanh(const Value& x) { return function("tanh", MathFn::Tanh, x); }
Value erf(const Value& x) { return function("erf", MathFn::Erf, x); }

Value log2(const Value& x) {
  return arithmetic("log2", x, OperandTypes::Reals,
                    [](Operands e) { return binary_logarithm(e[0]); });
}

Value log10(const Value& x) {
  return arithmetic("log10", x, OperandTypes::Reals,
                    [](Operands e) { return decimal_logarithm(e[0]); });
}

Value logit(const Value& x, const std::optional<Value>& eps) {
  const bool clamps = eps && detail::holds(setting(detail::Builder("logit", x), *eps, "eps") >= 0);
  return arithmetic("logit", {x, clamps ? *eps : 0}, OperandTypes::Reals, [clamps](Operands e) {
    const auto ln = [](Expr y) { return detail::math(MathFn::Log, y); };
    const Expr p = clamps ? select(lt(e[0], e[1]), e[1], min(1 - e[1], e[0])) : e[0];
    const Expr outside = clamps ? e[1] : e[0] * std::numeric_limits<double>::quiet_NaN();
    return with_surrogate(ln(p / (1 - p)), select(ge(e[0], e[1]) & le(e[0], 1 - e[1]),
                                                  ln(e[0]) - ln(1 - e[0]), outside));
  });
}

Value asin(const Value& x) {
  return arithmetic("asin", x, OperandTypes::Reals, [](Operands e) {
    return detail::math(MathFn::Atan2, {e[0], other_leg(e[0])});
  });
}

Value acos(const Value& x) {
  return arithmetic("acos", x, OperandTypes::Reals, [](Operands e) {
    return detail::math(MathFn::Atan2, {other_leg(e[0]), e[0]});
  });
}

Value deg2rad(const Value& x) {
  return arithmetic("deg2rad", x, OperandTypes::Reals,
                    [](Operands e) { return e[0] * (std::numbers::pi / 180); });
}

Value rad2deg(const Value& x) {
  return arithmetic("rad2deg", x, OperandTypes::Reals,
                    [](Operands e) { return e[0] * (180 / std::numbers::pi); });
}

Value copysign(const Value& magnitude, const Value& sign) {
  return arithmetic("copysign", {magnitude, sign}, OperandTypes::Reals, [](Operands e) {
    const DType word = e[1]->type == DType::Float32 ? DType::Int32 : DType::Int64;
    const Expr result = select(lt(bitcast(e[1], word), 0), -abs(e[0]), abs(e[0]));
    // The gradient by the sign is zero rather than absent.
    return with_surrogate(result, result + floor(e[1]));
  });
}

Value nan_to_num(const Value& x, const std::optional<Value>& nan,
                 const std::optional<Value>& posinf, const std::optional<Value>& neginf) {
  if (!is_float(x.dtype())) return x;
  const detail::Builder b("nan_to_num", x);
  const double most = largest_finite(x.dtype());
  const std::array operands{x, setting(b, nan.value_or(0), "nan"),
                            setting(b, posinf.value_or(most), "posinf"),
                            setting(b, neginf.value_or(-most), "neginf")};
  return arithmetic(b.op(), operands, OperandTypes::Floats, [](Operands e) {
    const Expr stand_in = select(ne(e[0], e[0]), e[1], select(gt(e[0], 0), e[2], e[3]));
    return select(detail::is_finite(e[0]), e[0], stand_in);
  });
}

Value sigmoid(const Value& x) {
  return arithmetic("sigmoid", x, OperandTypes::Reals,
                    [](Operands e) { return detail::logistic(e[0]); });
}

Value pow(const Value& base, const Value& exponent) {
  return arithmetic("pow", {base, exponent}, OperandTypes::Numbers, [](Operands e) {
    return is_float(e[0]->type) ? real_power(e[0], e[1]) : integer_power(e[0], e[1]);
  });
}

Value isnan(const Value& x) {
  return classify("isnan", x, false, [](Expr e) { return ne(e, e); });
}

Value isinf(const Value& x) {
  return classify("isinf", x, false,
                  [](Expr e) { return eq(abs(e), std::numeric_limits<double>::infinity()); });
}

Value isfinite(const Value& x) { return classify("isfinite", x, true, detail::is_finite); }

}  // namespace detfuse
