#include "codegen/arithmetic.h"

#include <bit>
#include <cmath>
#include <optional>

namespace detfuse::codegen {

using enum Opcode;

namespace {

/// The value of a float constant that is not NaN.
std::optional<double> number_in(Builder& b, Value value) {
  const Instruction& instruction = b.function()[value];
  if (instruction.opcode != Constant) return std::nullopt;
  const double number = ir::from_storage(instruction.imm, instruction.type.element).real();
  return std::isnan(number) ? std::nullopt : std::optional(number);
}

bool may_be_nan(Builder& b, Value value) {
  const Instruction& instruction = b.function()[value];
  if (instruction.opcode == Convert) return is_float(b.type_of(instruction.operands[0]).element);
  return is_float(instruction.type.element) && !number_in(b, value);
}

/// Rounds down where `divide` rounds toward zero, since ~x is not negative if x is.
Value with_sign_flipped(Builder& b, Value x, ir::Interval range,
                        llvm::function_ref<Value(Value)> divide) {
  if (range.min >= 0) return divide(x);
  const Value sign = b.op(Shr, x, 8 * size_of(b.type_of(x).element) - 1);
  return b.op(Xor, {divide(b.op(Xor, {x, sign})), sign});
}

Value saturate(Builder& b, Value x, DType type) {
  const auto [least, most] = ir::Interval::of(type);
  const Value high = b.op(Le, {b.like(x, static_cast<double>(most)), x});
  const Value floored = b.op(AtLeast, {x, b.like(x, static_cast<double>(least))});
  const Value result = b.convert(b.select(high, b.like(x, 0), floored), type);
  return b.select(b.op(Eq, {x, x}), b.select(high, b.integer(most, type), result),
                  b.integer(0, type));
}

Value widen_float16(Builder& b, Value bits) {
  const Value body = b.op(Shl, b.op(And, bits, 0x7FFF), 13);
  const Value scaled = b.bitcast(body, {DType::Float32});
  const Value finite = b.bitcast(b.op(Mul, {scaled, b.like(scaled, 0x1p112)}), {DType::Int32});
  const Value magnitude =
      b.select(b.op(Lt, body, 0x7C00 << 13), finite, b.op(Or, body, 0x7F800000));
  return b.op(Or, {magnitude, b.op(Shl, b.op(And, bits, 0x8000), 16)});
}

/// The bits from `shift` up, with the rest rounded to even.
Value round_off(Builder& b, Value bits, int shift) {
  const Value odd = b.op(And, b.op(UShr, bits, shift), 1);
  return b.op(UShr, b.op(Add, {b.op(Add, bits, (1 << (shift - 1)) - 1), odd}), shift);
}

Value narrow_to_float16(Builder& b, Value bits) {
  const Value magnitude = b.op(And, bits, 0x7FFFFFFF);
  const Value normal = round_off(b, b.op(Sub, magnitude, 112 << 23), 13);
  // Adding a half makes the machine round to the subnormals' spacing.
  const Value real = b.bitcast(magnitude, {DType::Float32});
  const Value subnormal =
      b.op(Sub, b.bitcast(b.op(Add, {real, b.like(real, 0.5)}), {DType::Int32}), 126 << 23);
  const Value special =
      b.select(b.op(Le, magnitude, 0x7F800000), b.like(bits, 0x7C00), b.like(bits, 0x7E00));
  const Value finite = b.select(b.op(Lt, magnitude, 113 << 23), subnormal, normal);
  return b.op(Or, {b.select(b.op(Lt, magnitude, 143 << 23), finite, special),
                   b.op(And, b.op(UShr, bits, 16), 0x8000)});
}

}  // namespace

Value logical_not(Builder& b, Value mask) { return b.op(Xor, mask, 1); }

Value extreme(Builder& b, bool least, Value x, Value y) {
  const DType type = b.type_of(x).element;
  if (type == DType::Bool) return b.op(least ? And : Or, {x, y});
  // But for zeros and NaN the order is free, and a known number in front needs no test for NaN.
  if (is_float(type) && number_in(b, y).value_or(0) != 0) std::swap(x, y);
  const Value best = b.select(least ? b.op(Lt, {x, y}) : b.op(Lt, {y, x}), x, y);
  return may_be_nan(b, x) ? b.select(b.op(Ne, {x, x}), x, best) : best;
}

Value floor_divide(Builder& b, Value x, Value y, ir::Interval dividend, ir::Interval divisor) {
  const DType type = b.type_of(x).element;
  if (divisor.min == divisor.max && divisor.min > 0) {
    const auto constant = static_cast<uint64_t>(divisor.min);
    if (std::has_single_bit(constant)) return b.op(Shr, x, std::countr_zero(constant));
    return with_sign_flipped(b, x, dividend, [&](Value n) { return b.op(UDiv, {n, y}); });
  }
  // Lanes that are masked off may hold anything, so the divisor is tested whatever its range.
  const Value zero = b.integer(0, type);
  const Value one = b.integer(1, type);
  const Value by_zero = b.op(Eq, {y, zero});
  if (divisor.min >= 0) {
    const Value safe = b.select(by_zero, one, y);
    return b.select(by_zero, zero, with_sign_flipped(b, x, dividend, [&](Value n) {
                      return b.op(UDiv, {n, safe});
                    }));
  }
  const Value special = b.op(Or, {by_zero, b.op(Eq, y, -1)});
  const Value safe = b.select(special, one, y);
  const Value quotient = b.op(Div, {x, safe});
  const Value rest = b.op(Sub, {x, b.op(Mul, {quotient, safe})});
  const Value rounded_up = b.both(b.op(Ne, rest, 0), b.op(Lt, b.op(Xor, {rest, safe}), 0));
  return b.select(special, b.op(Mul, {x, y}), b.op(Sub, {quotient, b.convert(rounded_up, type)}));
}

Value divide_by_magic(Builder& b, Value x, ir::Interval dividend, Value multiplier, Value shift) {
  return with_sign_flipped(b, x, dividend, [&](Value n) {
    return b.op(UShr, {b.op(Add, {b.op(MulHigh, {n, multiplier}), n}), shift});
  });
}

Value convert_clamped(Builder& b, Value x, double least, double most) {
  const Value floored = b.op(AtLeast, {x, b.like(x, least)});
  return b.convert(b.op(AtMost, {floored, b.like(x, most)}), DType::Int32);
}

Value convert(Builder& b, Value x, DType type, bool converts_half) {
  const DType from = b.type_of(x).element;
  if (is_float(from) && !is_float(type)) return saturate(b, x, type);
  const DType half = is_half(from) ? from : type;
  if (!is_half(half) || (half == DType::Float16 && converts_half)) return b.convert(x, type);
  const Value bits = b.bitcast(x, {DType::Int32});
  if (from == DType::BFloat16) return b.bitcast(b.op(Shl, bits, 16), {type});
  if (from == DType::Float16) return b.bitcast(widen_float16(b, bits), {type});
  if (type == DType::Float16) return b.bitcast(narrow_to_float16(b, bits), {type});
  return b.bitcast(b.select(b.op(Eq, {x, x}), round_off(b, bits, 16), b.like(bits, 0x7FC0)),
                   {type});
}

}  // namespace detfuse::codegen
