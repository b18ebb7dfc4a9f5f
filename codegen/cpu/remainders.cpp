#include "codegen/cpu/remainders.h"

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {

using enum Opcode;

namespace {

/// Below 2^52, the rounded quotient has the right whole part or one more. Either way the fma is
/// exact, and so is adding the divisor back.
std::optional<Value> remainder_in_lanes(Builder& b, const Instruction& call) {
  if (call.name != "fmod" || call.type.element != DType::Float64) return std::nullopt;
  const auto bits_of = [&](Value v) { return b.bitcast(v, {DType::Int64, call.type.lanes}); };
  const Value x = b.exact_call("fabs", {call.operands[0]});
  const Value y = b.exact_call("fabs", {call.operands[1]});
  const Value quotient = b.exact_call("trunc", {b.op(Div, {x, y})});
  const Value rest = b.exact_call("fma", {b.op(Neg, {quotient}), y, x});
  const Value is_over = b.op(Lt, {rest, b.constant_like(rest, 0)});
  const Value size = b.select(is_over, b.op(Add, {rest, y}), rest);
  const Value sign = b.op(And, bits_of(b.splat(call.operands[0], call.type.lanes)), INT64_MIN);
  const Value result = b.variable(b.bitcast(b.op(Or, {bits_of(size), sign}), call.type));
  const Value is_sure =
      b.and_masks(b.op(Lt, {quotient, b.constant_like(quotient, 0x1p52)}), b.op(Eq, {rest, rest}));
  b.branch(b.any(b.logical_not(is_sure)), [&] {
    // The copy keeps the call in this branch.
    const Value dividend = b.append(Copy, b.type_of(call.operands[0]), {call.operands[0]});
    b.set(result, b.library_call(call.name, {dividend, call.operands[1]}));
  });
  return b.get(result);
}

}  // namespace

Function shorten_remainders(Function function) {
  return rewrite(std::move(function), {VectorCall}, remainder_in_lanes);
}

}  // namespace detfuse::codegen
