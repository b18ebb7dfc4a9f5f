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
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// The sum of coefficient(k) * x^k for k below `count`.
template <class Coefficient>
Expr series(Expr x, int count, Coefficient coefficient) {
  Expr sum = literal(x, coefficient(count - 1));
  for (int k = count - 2; k >= 0; --k) sum = fma(sum, x, literal(x, coefficient(k)));
  return sum;
}

double inverse_factorial(int n) { return 1 / std::tgamma(n + 1); }

/// The same from a list, lowest power first. Each list in this file is a minimax fit over the range
/// of its argument, which takes fewer terms than a Taylor series does.
Expr fitted(Expr x, llvm::ArrayRef<double> coefficients) {
  return series(x, static_cast<int>(coefficients.size()), [&](int k) { return coefficients[k]; });
}

Expr is_negative(Expr x) { return lt(bitcast(x, DType::Int32), 0); }

/// x = n ln 2 + r, so that exp x = 2^n exp r with |r| <= ln 2 / 2.
struct Exponential {
  /// `x` is taken to be at least `least`.
  Exponential(Expr x, double least) {
    x = clamp(x, literal(x, least), literal(x, 89.0));
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    const Expr shifter = literal(x, 0x1.8p23 + 254);
    const Expr shifted = fma(x, literal(x, std::numbers::log2e), shifter);
    n = shifted - shifter;
    r = fma(n, literal(x, -kLn2Low), fma(n, literal(x, -kLn2High), x));
    biased = bitcast(shifted, DType::Int32);
    tail = fitted(r, {0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646});
  }

  Expr n;
  Expr r;
  /// Its low bits are n + 254, the sum of the exponent fields of two factors of 2^n.
  Expr biased;
  /// (exp r - 1 - r) / r^2.
  Expr tail;
};

Expr exp32(Expr x) {
  const Exponential e(x, -104);
  const Expr one = literal(x, 1);
  // Two factors reach both the subnormals and infinity.
  const Expr first = (e.biased << 22) & 0x7F800000;
  return fma(fma(e.tail, e.r, one), e.r, one) * bitcast(first, DType::Float32) *
         bitcast((e.biased << 23) - first, DType::Float32);
}

/// 2^n (exp r - 1) + (2^n - 1), by halves, since 2^n may overflow where the result does not.
Expr expm1_32(Expr x) {
  const Exponential e(x, -20);
  const Expr near = fma(e.r * e.r, e.tail, e.r);
  const Expr half = bitcast((e.biased - 128) << 23, DType::Float32);
  return select(eq(e.n, 0), select(eq(x, 0), x, near), fma(half, near, half - 0.5) * 2);
}

/// A positive, finite x = 2^n (1 + f), with 1 + f between the roots of 1/2 and of 2.
struct Logarithm {
  Logarithm(Expr x, bool may_be_subnormal) {
    const Expr subnormal =
        x->context->boolean(may_be_subnormal) & lt(x, std::numeric_limits<float>::min());
    const Expr bits = bitcast(select(subnormal, x * 0x1p23, x), DType::Int32);
    field = (bits - bitcast(literal(x, std::sqrt(0.5)), DType::Int32)) & -(1 << 23);
    f = bitcast(bits - field, DType::Float32) - 1.0;
    n = fma(cast(field, DType::Float32), literal(x, 0x1p-23),
            select(subnormal, literal(x, -23.0), literal(x, 0.0)));
  }

  Expr natural() const {
    const Expr tail = fitted(f, {-0.49999988, 0.33333325, -0.250016, 0.20002, -0.16608763,
                                 0.14181219, -0.13244689, 0.12908499, -0.07622862});
    return fma(n, literal(f, kLn2High), fma(tail * f, f, f));
  }

  /// In float64, and good to 37 bits.
  Expr binary() const {
    const Expr wide = cast(f, DType::Float64);
    const Expr ratio =
        fitted(wide, {1.44269504088709, -0.721347520312548, 0.480898348444448, -0.360673796421575,
                      0.288538838385637, -0.240446246782253, 0.206105190291156, -0.180440513594395,
                      0.160257553121746, -0.142480973507765, 0.129867470340542, -0.134393625914356,
                      0.134064448993878, -0.0717090638830011});
    return fma(wide, ratio, cast(n, DType::Float64));
  }

  Expr n;
  Expr f;
  /// What was taken from the bits of x to leave 1 + f.
  Expr field;
};

/// A logarithm of `x`, from what it is where `x` is positive and finite.
Expr with_limits(Expr x, Expr finite) {
  const Expr not_positive = select(eq(x, 0.0), literal(x, -kInfinity), literal(x, kNan));
  return select(gt(x, 0.0), select(lt(x, kInfinity), finite, cast(x, finite->type)),
                cast(not_positive, finite->type));
}

Expr log32(Expr x) { return with_limits(x, Logarithm(x, true).natural()); }

/// The rounded 1 + x gives n, and f is then taken from x itself.
Expr log1p32(Expr x) {
  const Expr sum = x + 1;
  Logarithm parts(sum, false);
  const Expr scale = bitcast(bitcast(literal(x, 1), DType::Int32) - parts.field, DType::Float32);
  parts.f = select(lt(x, 0x1p24), fma(x, scale, scale - 1), parts.f);
  return select(eq(x, 0), x, with_limits(sum, parts.natural()));
}

/// 2^t in float64, good to 34 bits wherever a float32 can hold it.
Expr exp2_64(Expr t) {
  t = clamp(t, literal(t, -160.0), literal(t, 160.0));
  const Expr shifter = literal(t, 0x1.8p52 + 1023);
  const Expr shifted = t + shifter;
  // Over [-1/2, 1/2].
  const Expr power =
      fitted(t - (shifted - shifter),
             {1, 0.693147180704537, 0.240226510665675, 0.0555041036597498, 0.00961803813134968,
              0.00133339350682222, 0.000154667565052802, 1.51961536931585e-05});
  return power * bitcast(bitcast(shifted, DType::Int64) << 52, DType::Float64);
}

/// By squaring, in float64.
Expr whole_power(Expr x, int exponent) {
  Expr square = cast(x, DType::Float64);
  Expr product = literal(square, 1);
  for (int rest = std::abs(exponent); rest > 0; rest /= 2, square = square * square) {
    if (rest % 2 == 1) product = product * square;
  }
  return cast(exponent < 0 ? 1 / product : product, DType::Float32);
}

/// The steps are in float64, so a power that a float32 can hold, such as 10^2, is exact.
Expr pow32(Expr x, Expr y) {
  constexpr double kMaxSquaredExponent = 64;
  const double constant = y.is(Op::Const) ? Number{y->imm}.real() : kNan;
  if (std::abs(constant) <= kMaxSquaredExponent && constant == std::trunc(constant))
    return whole_power(x, static_cast<int>(constant));
  const Expr size = abs(x);
  const Expr logarithm = with_limits(size, Logarithm(size, true).binary());
  const Expr magnitude = cast(exp2_64(cast(y, DType::Float64) * logarithm), DType::Float32);
  const Expr whole = eq(trunc(y), y);
  const Expr odd = whole & ne(trunc(y * 0.5), y * 0.5);
  const Expr is_one = eq(y, 0) | eq(x, 1) | (eq(size, 1) & eq(abs(y), kInfinity));
  const Expr is_complex = lt(x, 0) & lt(size, kInfinity) & ~whole;
  return select(
      is_one, literal(x, 1),
      select(is_complex, literal(x, kNan), select(is_negative(x) & odd, -magnitude, magnitude)));
}

/// Below 1 in size, a polynomial in x^2. From 1 to 4, one in x - 1 gives log(1 - erf x).
Expr erf32(Expr x) {
  const Expr excess = fitted(x * x, {0.12837917, -0.3761263, 0.11283618, -0.026855126, 0.005190734,
                                     -0.00080307614, 7.920368e-05});
  const Expr far =
      1 - exp32(fitted(min(4, abs(x)) - 1, {-1.8496056, -2.638963, -0.8431687, -0.041279294,
                                            0.0094845295, -0.0015061275, 9.6969874e-05}));
  return select(lt(abs(x), 1), fma(x, excess, x), select(lt(x, 0), -far, far));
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

/// An angle as whole quarter turns, and the float64 sine and cosine of the rest.
struct Angle {
  explicit Angle(Expr x) {
    const Expr quarters = turns(x) * 4.0;
    const Expr nearest = round(quarters);
    const Expr r = (quarters - nearest) * (std::numbers::pi / 2);
    const Expr square = -(r * r);
    sine = r * series(square, 6, [](int k) { return inverse_factorial(2 * k + 1); });
    cosine = series(square, 6, [](int k) { return inverse_factorial(2 * k); });
    quadrant = cast(cast(nearest, DType::Float32), DType::Int32);
  }

  Expr quadrant;
  Expr sine;
  Expr cosine;
};

Expr sine32(Expr x, bool cosine) {
  const Angle angle(x);
  const Expr quadrant = angle.quadrant + (cosine ? 1 : 0);
  const Expr value = select(eq(quadrant & 1, 0), cast(angle.sine, DType::Float32),
                            cast(angle.cosine, DType::Float32));
  const Expr result = select(eq(quadrant & 2, 0), value, -value);
  return cosine ? result : select(eq(x, 0.0), x, result);
}

Expr tan32(Expr x) {
  const Angle angle(x);
  const Expr even = eq(angle.quadrant & 1, 0);
  const Expr ratio =
      select(even, angle.sine, -angle.cosine) / select(even, angle.cosine, angle.sine);
  return select(eq(x, 0.0), x, cast(ratio, DType::Float32));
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
  switch (static_cast<MathFn>(e->imm)) {
    case MathFn::Exp: return exp32(e[0]);
    case MathFn::Expm1: return expm1_32(e[0]);
    case MathFn::Log: return log32(e[0]);
    case MathFn::Log1p: return log1p32(e[0]);
    case MathFn::Pow: return pow32(e[0], e[1]);
    case MathFn::Erf: return erf32(e[0]);
    case MathFn::Sin: return sine32(e[0], false);
    case MathFn::Cos: return sine32(e[0], true);
    case MathFn::Tan: return tan32(e[0]);
    case MathFn::Tanh: return tanh32(e[0]);
    case MathFn::Atan2: return atan32(e[0], e[1]);
    case MathFn::Fmod: break;
  }
  return cast(math(MathFn::Fmod, {cast(e[0], DType::Float64), cast(e[1], DType::Float64)}),
              DType::Float32);
}

}  // namespace detfuse::ir
