#include "csrc/ops/maths.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "csrc/detail/pointwise.h"
#include "ir/surrogate.h"

namespace detfuse {
namespace {

using detail::arithmetic;
using detail::Domain;
using detail::Expr;
using ir::MathFn;
using ir::Op;
using Operands = llvm::ArrayRef<Expr>;

Value to_whole(std::string_view name, Op op, const Value& x) {
  return arithmetic(name, x, Domain::Numbers,
                    [op](Operands e) { return is_float(e[0]->type) ? ir::unary(op, e[0]) : e[0]; });
}

Value function(std::string_view name, MathFn fn, llvm::ArrayRef<Value> operands) {
  return arithmetic(name, operands, Domain::Reals,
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

/// The gradient comes from a form whose exponential cannot overflow.
Expr logistic(Expr x) {
  const Expr negative = lt(x, 0);
  const Expr greater = 1 / (1 + detail::math(MathFn::Exp, select(negative, x, -x)));
  return with_surrogate(1 / (1 + detail::math(MathFn::Exp, -x)),
                        select(negative, 1 - greater, greater));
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
  return ir::math(MathFn::Pow, {base, exponent});
}

Value classify(std::string_view name, const Value& x, bool of_integers, Expr (*test)(Expr)) {
  return arithmetic(name, x, Domain::Any, [&](Operands e) {
    return is_float(e[0]->type) ? test(e[0]) : e[0]->context->boolean(of_integers);
  });
}

}  // namespace

Value floor(const Value& x) { return to_whole("floor", Op::Floor, x); }
Value ceil(const Value& x) { return to_whole("ceil", Op::Ceil, x); }
Value round(const Value& x) { return to_whole("round", Op::Round, x); }
Value trunc(const Value& x) { return to_whole("trunc", Op::Trunc, x); }

Value reciprocal(const Value& x) {
  return arithmetic("reciprocal", x, Domain::Reals, [](Operands e) { return 1 / e[0]; });
}

Value sqrt(const Value& x) {
  return arithmetic("sqrt", x, Domain::Reals, [](Operands e) { return sqrt(e[0]); });
}

Value rsqrt(const Value& x) {
  return arithmetic("rsqrt", x, Domain::Reals, [](Operands e) { return 1 / sqrt(e[0]); });
}

Value exp(const Value& x) { return function("exp", MathFn::Exp, x); }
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
  return arithmetic("log2", x, Domain::Reals, [](Operands e) { return binary_logarithm(e[0]); });
}

Value sigmoid(const Value& x) {
  return arithmetic("sigmoid", x, Domain::Reals, [](Operands e) { return logistic(e[0]); });
}

Value pow(const Value& base, const Value& exponent) {
  return arithmetic("pow", {base, exponent}, Domain::Numbers, [](Operands e) {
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
