#pragma once

#include <string_view>

#include "csrc/core/value.h"

/// Arithmetic, comparison and casts, with PyTorch's broadcasting and type promotion. The result is
/// a tensor if an operand is one, and otherwise a scalar or a literal. Half types compute in
/// float32 and round after each op. Integers wrap.
namespace detfuse {

/// Floats become integers by truncation; they saturate, and NaN gives 0. The result is not weak.
Value to(const Value& x, DType dtype);
/// Python's `int(x)`: a cast to int64 that leaves a weak value weak.
Value to_integer(const Value& x);

Value add(const Value& a, const Value& b);
Value sub(const Value& a, const Value& b);
Value mul(const Value& a, const Value& b);
/// `rounding_mode` is empty for the true quotient, "floor" or "trunc". With either of those, an
/// integer divided by 0 is 0.
Value div(const Value& a, const Value& b, std::string_view rounding_mode = {});
Value floor_divide(const Value& a, const Value& b);
/// Has the sign of `b`.
Value remainder(const Value& a, const Value& b);
/// Has the sign of `a`.
Value fmod(const Value& a, const Value& b);
/// a * b + c, rounded once. No other op is ever contracted.
Value fma(const Value& a, const Value& b, const Value& c);
/// a + alpha * b and a - alpha * b. In these and the next, integers take only an integer factor.
Value add_scaled(const Value& a, const Value& b, const Value& alpha);
Value sub_scaled(const Value& a, const Value& b, const Value& alpha);
/// x + value * a * b, and for floats x + value * a / b.
Value addcmul(const Value& x, const Value& a, const Value& b, const Value& value = 1);
Value addcdiv(const Value& x, const Value& a, const Value& b, const Value& value = 1);
/// For floats: exactly `start` at a weight of 0, and `end` at 1.
Value lerp(const Value& start, const Value& end, const Value& weight);
Value neg(const Value& x);
Value abs(const Value& x);
Value sign(const Value& x);
Value square(const Value& x);

// NaN propagates through these four.
Value minimum(const Value& a, const Value& b);
Value maximum(const Value& a, const Value& b);
Value clamp(const Value& x, const std::optional<Value>& min, const std::optional<Value>& max = {});
Value relu(const Value& x);

Value eq(const Value& a, const Value& b);
Value ne(const Value& a, const Value& b);
Value lt(const Value& a, const Value& b);
Value le(const Value& a, const Value& b);
Value gt(const Value& a, const Value& b);
Value ge(const Value& a, const Value& b);
/// Both sides are evaluated, so it does not make a bad index safe: `load` with a mask does.
Value where(const Value& condition, const Value& a, const Value& b);
Value masked_fill(const Value& x, const Value& mask, const Value& value);

Value logical_and(const Value& a, const Value& b);
Value logical_or(const Value& a, const Value& b);
Value logical_xor(const Value& a, const Value& b);
Value logical_not(const Value& x);
Value bitwise_and(const Value& a, const Value& b);
Value bitwise_or(const Value& a, const Value& b);
Value bitwise_xor(const Value& a, const Value& b);
Value bitwise_not(const Value& x);
/// A count that is negative, or not less than the width, shifts every bit out.
Value bitwise_left_shift(const Value& a, const Value& b);
Value bitwise_right_shift(const Value& a, const Value& b);

// These mean what they do in Python: `/` is the true quotient, and `%` is `remainder`.
inline Value operator+(const Value& a, const Value& b) { return add(a, b); }
inline Value operator-(const Value& a, const Value& b) { return sub(a, b); }
inline Value operator*(const Value& a, const Value& b) { return mul(a, b); }
inline Value operator/(const Value& a, const Value& b) { return div(a, b); }
inline Value operator%(const Value& a, const Value& b) { return remainder(a, b); }
inline Value operator&(const Value& a, const Value& b) { return bitwise_and(a, b); }
inline Value operator|(const Value& a, const Value& b) { return bitwise_or(a, b); }
inline Value operator^(const Value& a, const Value& b) { return bitwise_xor(a, b); }
inline Value operator<<(const Value& a, const Value& b) { return bitwise_left_shift(a, b); }
inline Value operator>>(const Value& a, const Value& b) { return bitwise_right_shift(a, b); }
inline Value operator==(const Value& a, const Value& b) { return eq(a, b); }
inline Value operator!=(const Value& a, const Value& b) { return ne(a, b); }
inline Value operator<(const Value& a, const Value& b) { return lt(a, b); }
inline Value operator<=(const Value& a, const Value& b) { return le(a, b); }
inline Value operator>(const Value& a, const Value& b) { return gt(a, b); }
inline Value operator>=(const Value& a, const Value& b) { return ge(a, b); }
inline Value operator-(const Value& x) { return neg(x); }
inline Value operator~(const Value& x) { return bitwise_not(x); }

}  // namespace detfuse
