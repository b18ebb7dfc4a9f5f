#include "codegen/passes/dead_code.h"

namespace detfuse::codegen {

Function remove_dead_code(Function function) {
  // Operands come before their users.
  std::vector<bool> live(function.instructions.size());
  for (size_t id = live.size(); id-- > 0;) {
    const Instruction& instruction = function.instructions[id];
    if (instruction.motion() == Motion::Effect) live[id] = true;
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
  return function;
}

}  // namespace detfuse::codegen
