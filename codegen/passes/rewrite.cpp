#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {
namespace {

class Rebuilder {
 public:
  explicit Rebuilder(Function old)
      : old_(std::move(old)), b_(old_.name, old_.threads), entries_(old_.instructions.size()) {
    // Rules make a function longer, as a rule by less than half.
    b_.reserve(entries_.size() * 3 / 2);
    mirror(old_.body, Builder::kBody);
  }

  Function run(OpcodeSet opcodes, RewriteRule rule) {
    for (size_t id = 0; id < entries_.size(); ++id) {
      Instruction& instruction = old_.instructions[id];
      Entry& entry = entries_[id];
      if (instruction.motion() != Motion::Literal) {
        if (entry.region == Builder::kNoRegion) continue;
        b_.move_to(entry.region);
      }
      for (Value& operand : instruction.operands) operand = entries_[operand.id].value;
      const std::optional<Value> replacement =
          opcodes.contains(instruction.opcode) ? rule(b_, instruction) : std::nullopt;
      entry.value = replacement ? *replacement : keep(instruction, entry);
    }
    Function function = b_.finish();
    function.short_list_items = old_.short_list_items;
    return function;
  }

 private:
  /// What an old instruction has in the new function.
  struct Entry {
    Value value;
    Builder::RegionId region = Builder::kNoRegion;
    Builder::RegionId body = Builder::kNoRegion;
    Builder::RegionId otherwise = Builder::kNoRegion;
  };

  /// Makes an empty region for each that is inside `old`.
  void mirror(const Region& old, Builder::RegionId region) {
    for (const Value value : old) {
      const Instruction& instruction = old_[value];
      Entry& entry = entries_[value.id];
      entry.region = region;
      if (instruction.opcode != Opcode::For && instruction.opcode != Opcode::If) continue;
      mirror(instruction.body, entry.body = b_.new_region(region));
      mirror(instruction.otherwise, entry.otherwise = b_.new_region(region));
      if (instruction.opcode == Opcode::For)
        entries_[instruction.operands[3].id].region = entry.body;
    }
  }

  Value keep(Instruction& instruction, const Entry& entry) {
    if (instruction.opcode == Opcode::Argument)
      return b_.argument(old_.parameters[instruction.imm]);
    if (entry.body != Builder::kNoRegion) {
      instruction.body = b_.close(entry.body);
      instruction.otherwise = b_.close(entry.otherwise);
    }
    const Motion motion = instruction.motion();
    const bool hoists = motion == Motion::Literal || motion == Motion::Pure;
    return b_.add(std::move(instruction), hoists ? 0 : b_.depth());
  }

  Function old_;
  Builder b_;
  std::vector<Entry> entries_;
};

}  // namespace

Function rewrite(Function function, OpcodeSet opcodes, RewriteRule rule) {
  if (!function.has_any(opcodes)) return function;
  return Rebuilder(std::move(function)).run(opcodes, rule);
}

}  // namespace detfuse::codegen
