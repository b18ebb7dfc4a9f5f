#include "codegen/loop_ir/min_max.h"

#include <cmath>

namespace detfuse::codegen {
namespace {

/// The value of a float constant that is not NaN.
std::optional<double> number_in(const Function& function, Value value) {
  const std::optional<ir::Number> number = function.constant_of(value);
  return number && !std::isnan(number->real()) ? std::optional(number->real()) : std::nullopt;
}

bool may_be_nan(const Function& function, Value value) {
  const Instruction& instruction = function[value];
  if (instruction.opcode == Opcode::Convert)
    return is_float(function.type_of(instruction.operands[0]).element);
  return is_float(instruction.type.element) && !number_in(function, value);
}

}  // namespace

Value min_max_by_selects(Builder& b, Opcode opcode, Value x, Value y) {
  using enum Opcode;
  const DType type = b.type_of(x).element;
  if (type == DType::Bool) return b.op(opcode == Min ? And : Or, {x, y});
  // But for zeros and NaN the order is free, and a known number in front needs no test for NaN.
  if (is_float(type) && number_in(b.function(), y).value_or(0) != 0) std::swap(x, y);
  const Value best = b.select(opcode == Min ? b.op(Lt, {x, y}) : b.op(Lt, {y, x}), x, y);
  return may_be_nan(b.function(), x) ? b.select(b.op(Eq, {x, x}), best, x) : best;
}

}  // namespace detfuse::codegen
