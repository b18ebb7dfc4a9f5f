#include "codegen/loop_ir/function.h"

#include <llvm/ADT/STLExtras.h>

namespace detfuse::codegen {

std::optional<ir::Number> Function::constant_of(Value value) const {
  const Instruction& instruction = (*this)[value];
  if (instruction.opcode != Opcode::Constant) return std::nullopt;
  return ir::from_storage(instruction.imm, instruction.type.element);
}

const Instruction& Function::origin_of(Value pointer) const {
  while ((*this)[pointer].opcode == Opcode::Offset || (*this)[pointer].opcode == Opcode::Shuffle) {
    pointer = (*this)[pointer].operands[0];
  }
  return (*this)[pointer];
}

bool Function::has_any(OpcodeSet opcodes) const {
  return llvm::any_of(instructions,
                      [&](const Instruction& each) { return opcodes.contains(each.opcode); });
}

}  // namespace detfuse::codegen
