#include "codegen/passes/float_division.h"

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {

using enum Opcode;

namespace {

constexpr int kFractionBits = 23;
/// This many lanes pay for a test of whether the divisor is a power of two.
constexpr int kManyLanes = 16;

Value bits_of(Builder& b, Value x) { return b.bitcast(x, {DType::Int32}); }

/// Whether |x| is in [2^-30, 2^30).
Value is_moderate(Builder& b, Value x) {
  constexpr int kExponent = 30;
  constexpr int kBias = 127;
  const Value size = b.op(And, bits_of(b, x), INT32_MAX);
  return b.op(ULt, b.op(Sub, size, (kBias - kExponent) << kFractionBits),
              2 * kExponent << kFractionBits);
}

/// Its operand, as a value whose users stay in the current region.
Value kept_here(Builder& b, Value x) { return b.append(Copy, b.type_of(x), {x}); }

/// With r the rounded 1 / y and q the rounded x * r, one correction by FMA gives the rounded x / y
/// unless a step overflows or underflows (Brisebarre, Muller and Raina, 2004). An overflow leaves
/// NaN, and an underflow a small quotient, so one test finds the cases that are left to a division.
void divide_with_correction(Builder& b, Value result, Value x, Value y, Value inverse) {
  const Value guess = b.op(Mul, {x, inverse});
  const Value rest = b.exact_call("fma", {guess, b.op(Neg, {y}), x});
  const Value quotient = b.exact_call("fma", {rest, inverse, guess});
  b.set(result, quotient);
  const Value is_large = b.op(Le, {b.constant_like(x, 0x1p-70), b.exact_call("fabs", {quotient})});
  const Value is_doubtful = b.logical_not(b.op(Or, {is_large, b.op(Eq, bits_of(b, x), 0)}));
  b.branch(b.op(Or, {b.any(is_doubtful), b.logical_not(is_moderate(b, y))}), [&] {
    b.set(result, b.op(Div, {kept_here(b, x), y}));
  });
}

Value divide_by_scalar(Builder& b, const Instruction& division) {
  const Value x = division.operands[0];
  const Value y = division.operands[1];
  const Value inverse = b.op(Div, {b.constant_like(y, 1), y});
  const Value result = b.variable(x);
  const auto in_general = [&] { divide_with_correction(b, result, kept_here(b, x), y, inverse); };
  if (division.type.lanes < kManyLanes) {
    in_general();
    return b.get(result);
  }
  // The inverse of a power of two is exact.
  const Value fraction = b.op(And, bits_of(b, y), (1 << kFractionBits) - 1);
  b.branch(
      b.and_masks(is_moderate(b, y), b.op(Eq, fraction, 0)),
      [&] {
        b.set(result, b.op(Mul, {kept_here(b, x), inverse}));
      },
      in_general);
  return b.get(result);
}

}  // namespace

Function expand_float_division(Function function) {
  return rewrite(std::move(function), {DivByScalar}, divide_by_scalar);
}

}  // namespace detfuse::codegen
