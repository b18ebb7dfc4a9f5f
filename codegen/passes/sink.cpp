#include "codegen/passes/sink.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

namespace detfuse::codegen {
namespace {

using Block = std::vector<Value>;

void sink(Function& function, Block& block) {
  // For each value, the one block that has its uses so far: a branch, or else `block` itself.
  llvm::DenseMap<int, Block*> homes;
  const auto note_uses = [&](const auto& self, Value user, Block* where) -> void {
    const Instruction& instruction = function[user];
    for (const Value operand : instruction.operands) {
      Block*& home = homes[operand.id];
      home = home == nullptr || home == where ? where : &block;
    }
    for (const Value inner : llvm::concat<const Value>(instruction.body, instruction.otherwise))
      self(self, inner, where);
  };

  llvm::DenseMap<Block*, Block> arrivals;
  for (const Value value : llvm::reverse(block)) {
    Instruction& instruction = function.instructions[value.id];
    const bool moves = instruction.opcode >= Opcode::Copy && instruction.opcode <= Opcode::Offset;
    Block* const home = moves && homes.count(value.id) != 0 ? homes[value.id] : &block;
    arrivals[home].push_back(value);
    if (instruction.opcode != Opcode::If) {
      note_uses(note_uses, value, home);
      continue;
    }
    homes[instruction.operands[0].id] = &block;
    for (Block* branch : {&instruction.body, &instruction.otherwise}) {
      for (const Value inner : *branch) note_uses(note_uses, inner, branch);
    }
  }
  block.clear();
  for (auto& [home, values] : arrivals) home->insert(home->begin(), values.rbegin(), values.rend());

  for (const Value value : block) {
    Instruction& instruction = function.instructions[value.id];
    sink(function, instruction.body);
    sink(function, instruction.otherwise);
  }
}

}  // namespace

void sink_into_branches(Function& function) { sink(function, function.body); }

}  // namespace detfuse::codegen
