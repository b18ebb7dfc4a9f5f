#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {
namespace {

bool has_effect(Opcode opcode) {
  return (opcode >= Opcode::Store && opcode <= Opcode::Prefetch) || opcode == Opcode::Set ||
         opcode == Opcode::For || opcode == Opcode::If ||
         (opcode >= Opcode::Barrier && opcode <= Opcode::Fence);
}

}  // namespace

const Instruction& Function::origin_of(Value pointer) const {
  while ((*this)[pointer].opcode == Opcode::Offset || (*this)[pointer].opcode == Opcode::Shuffle) {
    pointer = (*this)[pointer].operands[0];
  }
  return (*this)[pointer];
}

void remove_dead_code(Function& function) {
  // Operands come before their users.
  std::vector<bool> live(function.instructions.size());
  for (size_t id = live.size(); id-- > 0;) {
    const Instruction& instruction = function.instructions[id];
    if (has_effect(instruction.opcode)) live[id] = true;
    if (!live[id]) continue;
    for (const Value operand : instruction.operands) live[operand.id] = true;
  }
  const auto is_dead = [&](Value value) { return !live[value.id]; };
  std::erase_if(function.body, is_dead);
  std::vector<Parameter> parameters;
  for (size_t id = 0; id < live.size(); ++id) {
    Instruction& instruction = function.instructions[id];
    std::erase_if(instruction.body, is_dead);
    std::erase_if(instruction.otherwise, is_dead);
    if (instruction.opcode != Opcode::Argument || !live[id]) continue;
    parameters.push_back(function.parameters[instruction.imm]);
    instruction.imm = std::ssize(parameters) - 1;
  }
  function.parameters = std::move(parameters);
}

}  // namespace detfuse::codegen
