#include "codegen/passes/casts.h"

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {

using enum Opcode;

namespace {

Value saturate(Builder& b, Value x, DType type) {
  const auto [least, most] = ir::Interval::of(type);
  const Value high = b.op(Le, {b.constant_like(x, static_cast<double>(most)), x});
  const Value floored = b.op(NativeMax, {x, b.constant_like(x, static_cast<double>(least))});
  const Value result = b.convert(b.select(high, b.constant_like(x, 0), floored), type);
  return b.select(b.op(Eq, {x, x}), b.select(high, b.integer(most, type), result),
                  b.integer(0, type));
}

Value widen_float16(Builder& b, Value bits) {
  const Value body = b.op(Shl, b.op(And, bits, 0x7FFF), 13);
  const Value scaled = b.bitcast(body, {DType::Float32});
  const Value finite =
      b.bitcast(b.op(Mul, {scaled, b.constant_like(scaled, 0x1p112)}), {DType::Int32});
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
  const Value subnormal = b.op(
      Sub, b.bitcast(b.op(Add, {real, b.constant_like(real, 0.5)}), {DType::Int32}), 126 << 23);
  const Value special = b.select(b.op(Le, magnitude, 0x7F800000), b.constant_like(bits, 0x7C00),
                                 b.constant_like(bits, 0x7E00));
  const Value finite = b.select(b.op(Lt, magnitude, 113 << 23), subnormal, normal);
  return b.op(Or, {b.select(b.op(Lt, magnitude, 143 << 23), finite, special),
                   b.op(And, b.op(UShr, bits, 16), 0x8000)});
}

Value expand_cast(Builder& b, Value x, DType type, bool converts_half) {
  const DType from = b.type_of(x).element;
  if (is_float(from) && !is_float(type)) return saturate(b, x, type);
  const DType half = is_half(from) ? from : type;
  if (!is_half(half) || (half == DType::Float16 && converts_half)) return b.convert(x, type);
  const Value bits = b.bitcast(x, {DType::Int32});
  if (from == DType::BFloat16) return b.bitcast(b.op(Shl, bits, 16), {type});
  if (from == DType::Float16) return b.bitcast(widen_float16(b, bits), {type});
  if (type == DType::Float16) return b.bitcast(narrow_to_float16(b, bits), {type});
  return b.bitcast(
      b.select(b.op(Eq, {x, x}), round_off(b, bits, 16), b.constant_like(bits, 0x7FC0)), {type});
}

}  // namespace

Function expand_casts(const Target& target, Function function) {
  return rewrite(std::move(function), {Cast}, [&](Builder& b, const Instruction& cast) {
    return expand_cast(b, cast.operands[0], cast.type.element, target.converts_half);
  });
}

}  // namespace detfuse::codegen
