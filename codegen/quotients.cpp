#include "codegen/quotients.h"

#include <cmath>

#include "codegen/arithmetic.h"

namespace detfuse::codegen {

using enum Opcode;

namespace {

constexpr int kFractionBits = 23;

Value bits_of(Builder& b, Value x) { return b.bitcast(x, {DType::Int32}); }

/// Whether |x| is in [2^-exponent, 2^exponent).
Value is_moderate(Builder& b, Value x, int exponent) {
  constexpr int kBias = 127;
  const Value size = b.op(And, bits_of(b, x), INT32_MAX);
  return b.op(Below, b.op(Sub, size, (kBias - exponent) << kFractionBits),
              2 * exponent << kFractionBits);
}

/// With r the rounded 1 / y and q the rounded x * r, one correction by FMA gives the rounded x / y
/// unless a step overflows or underflows (Brisebarre, Muller and Raina, 2004). That is several
/// times faster than a vector division, which remains for the other cases.
void divide_with_correction(Builder& b, Value variable, Value y, Value inverse) {
  const Value x = b.get(variable);
  const Value plain = b.op(Or, {is_moderate(b, x, 60), b.op(Eq, bits_of(b, x), 0)});
  b.branch(
      b.both(is_moderate(b, y, 30), logical_not(b, b.any(logical_not(b, plain)))),
      [&] {
        const Value dividend = b.get(variable);
        const Value guess = b.op(Mul, {dividend, inverse});
        const Value rest = b.call("fma", {guess, b.op(Neg, {y}), dividend}, true);
        b.set(variable, b.call("fma", {rest, inverse, guess}, true));
      },
      [&] {
        b.set(variable, b.op(Div, {b.get(variable), y}));
      });
}

}  // namespace

// Reading the variable keeps each side's work within its branch.
Value divide_by_shared(Builder& b, Value x, Value y) {
  const Value inverse = b.op(Div, {b.like(y, 1), y});
  const Value fraction = b.op(And, bits_of(b, y), (1 << kFractionBits) - 1);
  const Value result = b.variable(x);
  // The inverse of a power of two is exact.
  b.branch(
      b.both(is_moderate(b, y, 30), b.op(Eq, fraction, 0)),
      [&] {
        b.set(result, b.op(Mul, {b.get(result), inverse}));
      },
      [&] { divide_with_correction(b, result, y, inverse); });
  return b.get(result);
}

// For a positive y, x - threshold * y has the sign of x / y - threshold. Rounding the quotient can
// close that gap only if it is within 2^-24 of the quotient, or among the subnormals, or if the
// threshold is infinite. Only near those cases does this divide.
Value compare_quotient(Builder& b, Value x, Value y, Value threshold, bool above,
                       Opcode comparison) {
  const auto size = [&](Value v) { return b.call("fabs", {v}, true); };
  const auto compare = [&](Value left, Value right) {
    return above ? b.op(comparison, {right, left}) : b.op(comparison, {left, right});
  };
  const Value zero = b.like(x, 0);
  const Value gap = b.call("fma", {b.op(Neg, {threshold}), y, x}, true);
  const Value margin =
      b.call("fma", {size(x), b.like(x, 0x1p-20), b.op(Mul, {y, b.like(y, 0x1p-100)})}, true);
  const Value clear = b.both(b.both(b.op(Lt, {zero, y}), b.op(Lt, {margin, size(gap)})),
                             b.op(Lt, {size(threshold), b.like(x, INFINITY)}));
  const Value result = b.variable(compare(gap, zero));
  b.branch(b.any(logical_not(b, clear)), [&] {
    b.set(result, compare(b.op(Div, {x, y}), threshold));
  });
  return b.get(result);
}

}  // namespace detfuse::codegen
