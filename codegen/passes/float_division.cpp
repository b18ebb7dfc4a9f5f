#include "codegen/passes/float_division.h"

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {

using enum Opcode;

namespace {

constexpr int kFractionBits = 23;

Value bits_of(Builder& b, Value x) { return b.bitcast(x, {DType::Int32}); }

/// Whether |x| is in [2^-exponent, 2^exponent).
Value is_moderate(Builder& b, Value x, int exponent) {
  constexpr int kBias = 127;
  const Value size = b.op(And, bits_of(b, x), INT32_MAX);
  return b.op(ULt, b.op(Sub, size, (kBias - exponent) << kFractionBits),
              2 * exponent << kFractionBits);
}

/// With r the rounded 1 / y and q the rounded x * r, one correction by FMA gives the rounded x / y
/// unless a step overflows or underflows (Brisebarre, Muller and Raina, 2004). That is several
/// times faster than a vector division, which remains for the other cases.
void divide_with_correction(Builder& b, Value variable, Value y, Value inverse) {
  const Value x = b.get(variable);
  const Value plain = b.op(Or, {is_moderate(b, x, 60), b.op(Eq, bits_of(b, x), 0)});
  b.branch(
      b.and_masks(is_moderate(b, y, 30), b.logical_not(b.any(b.logical_not(plain)))),
      [&] {
        const Value dividend = b.get(variable);
        const Value guess = b.op(Mul, {dividend, inverse});
        const Value rest = b.exact_call("fma", {guess, b.op(Neg, {y}), dividend});
        b.set(variable, b.exact_call("fma", {rest, inverse, guess}));
      },
      [&] {
        b.set(variable, b.op(Div, {b.get(variable), y}));
      });
}

// Reading the variable keeps each side's work within its branch.
Value divide_by_scalar(Builder& b, const Instruction& division) {
  const Value x = division.operands[0];
  const Value y = division.operands[1];
  const Value inverse = b.op(Div, {b.constant_like(y, 1), y});
  const Value fraction = b.op(And, bits_of(b, y), (1 << kFractionBits) - 1);
  const Value result = b.variable(x);
  // The inverse of a power of two is exact.
  b.branch(
      b.and_masks(is_moderate(b, y, 30), b.op(Eq, fraction, 0)),
      [&] {
        b.set(result, b.op(Mul, {b.get(result), inverse}));
      },
      [&] { divide_with_correction(b, result, y, inverse); });
  return b.get(result);
}

}  // namespace

Function expand_float_division(Function function) {
  return rewrite(std::move(function), {DivByScalar}, divide_by_scalar);
}

}  // namespace detfuse::codegen
