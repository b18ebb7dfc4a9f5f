#include "codegen/shared_divisor.h"

#include "codegen/arithmetic.h"

namespace detfuse::codegen {

using enum Opcode;

namespace {

Value bits_of(Builder& b, Value x) { return b.bitcast(x, {DType::Int32}); }

/// Whether |x| is in [2^-exponent, 2^exponent).
Value is_moderate(Builder& b, Value x, int exponent) {
  constexpr int kBias = 127;
  constexpr int kFractionBits = 23;
  const Value size = b.op(And, bits_of(b, x), INT32_MAX);
  return b.op(Below, b.op(Sub, size, (kBias - exponent) << kFractionBits),
              2 * exponent << kFractionBits);
}

}  // namespace

// With r the rounded 1 / y and q the rounded x * r, one correction by FMA gives the rounded x / y
// unless a step overflows or underflows (Brisebarre, Muller and Raina, 2004). That is several times
// faster than a vector division, which remains for the other cases.
Value divide_by_shared(Builder& b, Value x, Value y) {
  const Value inverse = b.op(Div, {b.like(y, 1), y});
  const Value plain = b.op(Or, {is_moderate(b, x, 60), b.op(Eq, bits_of(b, x), 0)});
  const Value usual = b.both(is_moderate(b, y, 30), logical_not(b, b.any(logical_not(b, plain))));
  const Value result = b.variable(x);
  // Reading the variable keeps each side's work within its branch.
  b.branch(
      usual,
      [&] {
        const Value dividend = b.get(result);
        const Value guess = b.op(Mul, {dividend, inverse});
        const Value rest = b.call("fma", {guess, b.op(Neg, {y}), dividend}, true);
        b.set(result, b.call("fma", {rest, inverse, guess}, true));
      },
      [&] {
        b.set(result, b.op(Div, {b.get(result), y}));
      });
  return b.get(result);
}

}  // namespace detfuse::codegen
