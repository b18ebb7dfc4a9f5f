#pragma once

#include "csrc/core/value.h"

/// Elementwise functions of real numbers, under the rules of csrc/ops/tensor/elementwise.h.
namespace detfuse {

// These keep the type of `x`. `round` takes halves to even.
Value floor(const Value& x);
Value ceil(const Value& x);
Value round(const Value& x);
Value trunc(const Value& x);

// These take only floats.
/// Rounds to a multiple of 10^-decimals.
Value round_to(const Value& x, int64_t decimals);
/// x - trunc(x).
Value frac(const Value& x);
/// The squares neither overflow nor vanish.
Value hypot(const Value& a, const Value& b);

// These take integers and bools as float32.
Value reciprocal(const Value& x);
Value sqrt(const Value& x);
Value rsqrt(const Value& x);
Value exp(const Value& x);
Value exp2(const Value& x);
Value expm1(const Value& x);
Value log(const Value& x);
/// Exact at powers of two, subnormal ones aside.
Value log2(const Value& x);
/// Exact at powers of ten.
Value log10(const Value& x);
Value log1p(const Value& x);
/// log(x / (1 - x)). With `eps`, `x` is first clamped to [eps, 1 - eps].
Value logit(const Value& x, const std::optional<Value>& eps = {});
Value sin(const Value& x);
Value cos(const Value& x);
Value tan(const Value& x);
Value asin(const Value& x);
Value acos(const Value& x);
Value atan(const Value& x);
Value atan2(const Value& y, const Value& x);
Value tanh(const Value& x);
Value sigmoid(const Value& x);
Value erf(const Value& x);
Value deg2rad(const Value& x);
Value rad2deg(const Value& x);
Value copysign(const Value& magnitude, const Value& sign);

/// Two integers give an integer, which for a negative exponent is the truncated reciprocal.
Value pow(const Value& base, const Value& exponent);

/// Replaces NaN, by default with 0, and the infinities, by default with the type's finite limits.
Value nan_to_num(const Value& x, const std::optional<Value>& nan = {},
                 const std::optional<Value>& posinf = {}, const std::optional<Value>& neginf = {});

Value isnan(const Value& x);
Value isinf(const Value& x);
Value isfinite(const Value& x);

}  // namespace detfuse
