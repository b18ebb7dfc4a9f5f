#include "codegen/passes/integer_division.h"

#include <bit>

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {

using enum Opcode;

namespace {

/// Rounds down where `divide` rounds toward zero, since ~x is not negative if x is.
Value with_sign_flipped(Builder& b, const Instruction& division,
                        llvm::function_ref<Value(Value)> divide) {
  const Value x = division.operands[0];
  if ((division.imm & kSignedDividend) == 0) return divide(x);
  const Value sign = b.op(Shr, x, 8 * size_of(b.type_of(x).element) - 1);
  return b.op(Xor, {divide(b.op(Xor, {x, sign})), sign});
}

Value floor_divide(Builder& b, const Instruction& division) {
  const Value x = division.operands[0];
  const Value y = division.operands[1];
  const DType type = division.type.element;
  const auto divide_by = [&](Value positive) {
    return with_sign_flipped(b, division, [&](Value n) { return b.op(UDiv, {n, positive}); });
  };
  if (const auto constant = b.function().constant_of(y); constant && constant->bits > 0) {
    const auto divisor = static_cast<uint64_t>(constant->bits);
    return std::has_single_bit(divisor) ? b.op(Shr, x, std::countr_zero(divisor)) : divide_by(y);
  }
  // Lanes that are masked off may hold anything, so the divisor is tested whatever its range.
  const Value zero = b.integer(0, type);
  const Value one = b.integer(1, type);
  const Value by_zero = b.op(Eq, {y, zero});
  if ((division.imm & kSignedDivisor) == 0)
    return b.select(by_zero, zero, divide_by(b.select(by_zero, one, y)));
  const Value special = b.op(Or, {by_zero, b.op(Eq, y, -1)});
  const Value safe = b.select(special, one, y);
  const Value quotient = b.op(Div, {x, safe});
  const Value rest = b.op(Sub, {x, b.op(Mul, {quotient, safe})});
  const Value rounded_up = b.and_masks(b.op(Ne, rest, 0), b.op(Lt, b.op(Xor, {rest, safe}), 0));
  return b.select(special, b.op(Mul, {x, y}), b.op(Sub, {quotient, b.convert(rounded_up, type)}));
}

Value divide_by_magic(Builder& b, const Instruction& division) {
  const Value multiplier = division.operands[1];
  const Value shift = division.operands[2];
  return with_sign_flipped(b, division, [&](Value n) {
    return b.op(UShr, {b.op(Add, {b.op(MulHigh, {n, multiplier}), n}), shift});
  });
}

}  // namespace

Function expand_integer_division(Function function) {
  return rewrite(std::move(function), {FloorDiv, MagicDiv}, [](Builder& b, const Instruction& old) {
    return old.opcode == FloorDiv ? floor_divide(b, old) : divide_by_magic(b, old);
  });
}

}  // namespace detfuse::codegen
