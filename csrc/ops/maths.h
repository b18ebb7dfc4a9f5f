#pragma once

#include "csrc/value.h"

/// Elementwise functions of real numbers, under the rules of csrc/ops/elementwise.h.
namespace detfuse {

// These keep the type of `x`. `round` takes halves to even.
Value floor(const Value& x);
Value ceil(const Value& x);
Value round(const Value& x);
Value trunc(const Value& x);

// These take integers and bools as float32.
Value reciprocal(const Value& x);
Value sqrt(const Value& x);
Value rsqrt(const Value& x);
Value exp(const Value& x);
Value expm1(const Value& x);
Value log(const Value& x);
/// Exact at powers of two, subnormal ones aside.
Value log2(const Value& x);
Value log1p(const Value& x);
Value sin(const Value& x);
Value cos(const Value& x);
Value tan(const Value& x);
Value atan(const Value& x);
Value atan2(const Value& y, const Value& x);
Value tanh(const Value& x);
Value sigmoid(const Value& x);
Value erf(const Value& x);

/// Two integers give an integer, which for a negative exponent is the truncated reciprocal.
Value pow(const Value& base, const Value& exponent);

Value isnan(const Value& x);
Value isinf(const Value& x);
Value isfinite(const Value& x);

}  // namespace detfuse
