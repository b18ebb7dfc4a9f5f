#include "codegen/passes/sink.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

namespace detfuse::codegen {
namespace {

void sink(Function& function, Region& region) {
  // For each value, the one region that has its uses so far: a branch, or else `region` itself.
  llvm::DenseMap<int, Region*> homes;
  const auto note_uses = [&](const auto& self, Value user, Region* where) -> void {
    const Instruction& instruction = function[user];
    for (const Value operand : instruction.operands) {
      Region*& home = homes[operand.id];
      home = home == nullptr || home == where ? where : &region;
    }
    for (const Value inner : llvm::concat<const Value>(instruction.body, instruction.otherwise))
      self(self, inner, where);
  };

  llvm::DenseMap<Region*, Region> arrivals;
  for (const Value value : llvm::reverse(region)) {
    Instruction& instruction = function.instructions[value.id];
    const bool moves = instruction.is_arithmetic();
    Region* const home = moves && homes.count(value.id) != 0 ? homes[value.id] : &region;
    arrivals[home].push_back(value);
    if (instruction.opcode != Opcode::If) {
      note_uses(note_uses, value, home);
      continue;
    }
    homes[instruction.operands[0].id] = &region;
    for (Region* branch : {&instruction.body, &instruction.otherwise}) {
      for (const Value inner : *branch) note_uses(note_uses, inner, branch);
    }
  }
  region.clear();
  for (auto& [home, values] : arrivals) home->insert(home->begin(), values.rbegin(), values.rend());

  for (const Value value : region) {
    Instruction& instruction = function.instructions[value.id];
    sink(function, instruction.body);
    sink(function, instruction.otherwise);
  }
}

}  // namespace

Function sink_into_branches(Function function) {
  sink(function, function.body);
  return function;
}

}  // namespace detfuse::codegen
