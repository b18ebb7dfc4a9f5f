#include "ir/core/math.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "ir/core/builder.h"

namespace detfuse::ir {
namespace {

constexpr float kLn2High = std::numbers::ln2_v<float>;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The sum of coefficient(k) * x^k for k below `count`.
template <class Coefficient>
Expr series(Expr x, int count, Coefficient coefficient) {
  Expr sum = literal(x, coefficient(count - 1));
  for (int k = count - 2; k >= 0; --k) sum = fma(sum, x, literal(x, coefficient(k)));
  return sum;
}

double inverse_factorial(int n) { return 1 / std::tgamma(n + 1); }

Expr power_of_two(Expr exponent) { return bitcast((exponent + 127) << 23, DType::Float32); }

/// x = n ln 2 + r, so that exp x = 2^n exp r with |r| <= ln 2 / 2.
Expr exp32(Expr x) {
  x = clamp(x, literal(x, -104.0), literal(x, 89.0));
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const Expr shifter = literal(x, 0x1.8p23);
  const Expr shifted = fma(x, literal(x, std::numbers::log2e), shifter);
  const Expr n = shifted - shifter;
  const Expr r = fma(n, literal(x, -kLn2Low), fma(n, literal(x, -kLn2High), x));
  const Expr exponent = bitcast(shifted, DType::Int32) - bitcast(shifter, DType::Int32);
  // Two factors reach both the subnormals and infinity.
  const Expr half = exponent >> 1;
  return series(r, 8, inverse_factorial) * power_of_two(half) * power_of_two(exponent - half);
}

/// x = 2^n (1 + f) with 1 + f near 1, and log(1 + f) = 2 atanh(f / (2 + f)).
Expr log32(Expr x) {
  const Expr subnormal = lt(x, std::numeric_limits<float>::min());
  const Expr bits = bitcast(select(subnormal, x * 0x1p23, x), DType::Int32);
  const Expr exponent = (bits - bitcast(literal(x, std::sqrt(0.5)), DType::Int32)) >> 23;
  const Expr f = bitcast(bits - (exponent << 23), DType::Float32) - 1.0;
  const Expr n =
      cast(exponent, DType::Float32) - select(subnormal, literal(x, 23.0), literal(x, 0.0));
  const Expr s = f / (f + 2.0);
  const Expr tail = s * s * series(s * s, 5, [](int k) { return 2.0 / (2 * k + 3); });
  const Expr finite =
      fma(n, literal(x, kLn2High), fma(n, literal(x, kLn2Low), fma(s, tail - f, f)));
  const Expr not_positive = select(eq(x, 0.0), literal(x, -kInfinity),
                                   literal(x, std::numeric_limits<double>::quiet_NaN()));
  return select(gt(x, 0.0), select(lt(x, kInfinity), finite, x), not_positive);
}

/// x / 2 pi less a whole number, in float64. 1 / 2 pi is taken 28 bits at a time, so that each
/// product with a float32 is exact and the result is good for every finite x.
Expr turns(Expr x) {
  constexpr std::array<int, 7> kDigits{0x28be60d, 0xb939105, 0x4a7f09d, 0x5f47d4d,
                                       0x377036d, 0x8a5664f, 0x10e4107};
  Expr sum;
  int exponent = 0;
  for (const int digit : kDigits) {
    exponent -= 28;
    const Expr part = cast(x, DType::Float64) * std::ldexp(digit, exponent);
    const Expr fraction = part - round(part);
    sum = sum ? sum + fraction : fraction;
  }
  return sum;
}

Expr sine32(Expr x, bool cosine) {
  const Expr quarters = turns(x) * 4.0;
  const Expr nearest = round(quarters);
  const Expr r = (quarters - nearest) * (std::numbers::pi / 2);
  const Expr square = -(r * r);
  const Expr odd = r * series(square, 6, [](int k) { return inverse_factorial(2 * k + 1); });
  const Expr even = series(square, 6, [](int k) { return inverse_factorial(2 * k); });
  const Expr quadrant = cast(cast(nearest, DType::Float32), DType::Int32) + (cosine ? 1 : 0);
  const Expr value =
      select(eq(quadrant & 1, 0), cast(odd, DType::Float32), cast(even, DType::Float32));
  const Expr result = select(eq(quadrant & 2, 0), value, -value);
  return cosine ? result : select(eq(x, 0.0), x, result);
}

/// Near 0, where 1 - 2 / (e^2x + 1) would cancel, the series that tanh' = 1 - tanh^2 gives.
Expr tanh32(Expr x) {
  std::array<double, 10> odd{1};
  for (size_t k = 1; k < odd.size(); ++k) {
    for (size_t i = 0; i < k; ++i)
      odd[k] -= odd[i] * odd[k - 1 - i] / static_cast<double>(2 * k + 1);
  }
  const Expr size = abs(x);
  const Expr near =
      fma(size * (x * x), series(x * x, odd.size() - 1, [&](int k) { return odd[k + 1]; }), size);
  const Expr magnitude = select(lt(size, 0.625), near, 1 - 2 / (exp32(size * 2) + 1));
  return select(lt(x, 0), -magnitude, select(eq(x, 0), x, magnitude));
}

/// The angle is folded into the first octant. There a tangent t above 1/2 gives way to
/// (t - 1) / (t + 1), that of the angle less pi / 4, so the series is always short.
Expr atan32(Expr y, Expr x) {
  const auto is_negative = [](Expr e) { return lt(bitcast(e, DType::Int32), 0); };
  const Expr steep = gt(abs(y), abs(x));
  const Expr rise = select(steep, abs(x), abs(y));
  const Expr run = select(steep, abs(y), abs(x));
  const Expr high = gt(rise + rise, run) | eq(rise, kInfinity);
  // Halves keep the sum of large operands finite.
  const Expr scale = select(gt(run, 1), literal(x, 0.5), literal(x, 1));
  const Expr quotient =
      select(high, (rise - run) * scale, rise) / select(high, fma(rise, scale, run * scale), run);
  const Expr t = select(eq(rise, run), literal(x, 0), quotient);
  const Expr tail = series(-(t * t), 11, [](int k) { return 1.0 / (2 * k + 3); });
  const Expr rest = fma(-(t * t) * t, tail, t);

  Expr eighths = cast(high, DType::Float32);
  eighths = select(steep, 2 - eighths, eighths);
  eighths = select(is_negative(x), 4 - eighths, eighths);
  constexpr float kEighthHigh = std::numbers::pi_v<float> / 4;
  const Expr angle = fma(eighths, literal(x, kEighthHigh),
                         fma(eighths, literal(x, std::numbers::pi / 4 - kEighthHigh),
                             select(steep ^ is_negative(x), -rest, rest)));
  return select(is_negative(y), -angle, angle);
}

}  // namespace

Expr expand_math(Expr e) {
  const auto fn = static_cast<MathFn>(e->imm);
  if (fn == MathFn::Exp) return exp32(e[0]);
  if (fn == MathFn::Log) return log32(e[0]);
  if (fn == MathFn::Sin || fn == MathFn::Cos) return sine32(e[0], fn == MathFn::Cos);
  if (fn == MathFn::Tanh) return tanh32(e[0]);
  if (fn == MathFn::Atan2) return atan32(e[0], e[1]);
  Exprs wide;
  for (const Expr operand : e->operands) wide.push_back(cast(operand, DType::Float64));
  return cast(math(fn, wide), DType::Float32);
}

}  // namespace detfuse::ir
