#include "codegen/cuda/native_instructions.h"

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {
namespace {

std::optional<Value> native_form(Builder& b, const Instruction& old) {
  const DType type = old.type.element;
  if (old.opcode == Opcode::Cast) {
    const bool saturates =
        type == DType::Int32 && b.type_of(old.operands[0]).element == DType::Float32;
    return saturates ? std::optional(b.convert(old.operands[0], type)) : std::nullopt;
  }
  const bool least = old.opcode == Opcode::Min;
  if (type == DType::Int32 || type == DType::Int64)
    return b.op(least ? Opcode::NativeMin : Opcode::NativeMax, old.operands);
  // A GPU's float32 minimum and maximum pass NaN on, but put -0 below 0.
  if (type == DType::Float32 && old.imm == kZeroSignsAgree)
    return b.exact_call(least ? "minimum" : "maximum", old.operands);
  return std::nullopt;
}

}  // namespace

Function use_native_instructions(Function function) {
  return rewrite(std::move(function), {Opcode::Min, Opcode::Max, Opcode::Cast}, native_form);
}

}  // namespace detfuse::codegen
