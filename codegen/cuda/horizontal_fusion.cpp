#include "codegen/cuda/horizontal_fusion.h"

#include <llvm/ADT/STLExtras.h>

#include "ir/core/builder.h"

namespace detfuse::codegen {
namespace {

class Joiner {
 public:
  explicit Joiner(Function& whole) : whole_(whole), block_(place({Opcode::FirstBlock, kInt})) {}

  /// The part's blocks start at `start`.
  void add(const LaunchPart& part, ir::Expr start) {
    const Value own = start.equals(0) ? block_ : place({Opcode::Sub, kInt, {block_, size(start)}});
    Value runs = place({Opcode::ULt, {}, {own, size(part.blocks)}});
    if (part.function.threads < whole_.threads) {
      const Values operands{place({Opcode::Thread, kInt}),
                            whole_.add({Opcode::Constant, kInt, {}, part.function.threads})};
      runs = place({Opcode::And, {}, {runs, place({Opcode::Lt, {}, operands})}});
    }
    place({.opcode = Opcode::If, .operands = {runs}, .body = copy(part.function, own)});
  }

 private:
  static constexpr Type kInt{DType::Int32};

  Value place(Instruction instruction) {
    return whole_.body.emplace_back(whole_.add(std::move(instruction)));
  }

  int64_t index_of(const Parameter& parameter) {
    const int64_t index = llvm::find(whole_.parameters, parameter) - whole_.parameters.begin();
    if (index == std::ssize(whole_.parameters)) whole_.parameters.push_back(parameter);
    return index;
  }

  Value size(ir::Expr e) {
    return place({Opcode::Argument, kInt, {}, index_of({.value = e, .type = kInt})});
  }

  /// Gives the body of `part`, with `block` as its block's index.
  Region copy(const Function& part, Value block) {
    const auto shifted = [first = static_cast<int>(whole_.instructions.size())](auto values) {
      for (Value& value : values) value.id += first;
      return values;
    };
    for (Instruction instruction : part.instructions) {
      instruction.operands = shifted(instruction.operands);
      instruction.body = shifted(instruction.body);
      instruction.otherwise = shifted(instruction.otherwise);
      if (instruction.opcode == Opcode::FirstBlock) instruction = {Opcode::Copy, kInt, {block}};
      whole_.add(std::move(instruction));
    }
    Region body = shifted(part.body);
    renumber_arguments(body, part);
    return body;
  }

  /// An Argument that is in no region is dead, and names no parameter.
  void renumber_arguments(const Region& region, const Function& part) {
    for (const Value value : region) {
      Instruction& instruction = whole_.instructions[value.id];
      if (instruction.opcode == Opcode::Argument)
        instruction.imm = index_of(part.parameters[instruction.imm]);
      renumber_arguments(instruction.body, part);
      renumber_arguments(instruction.otherwise, part);
    }
  }

  Function& whole_;
  Value block_;
};

}  // namespace

Function fuse_horizontally(std::string name, int threads, llvm::ArrayRef<LaunchPart> parts) {
  Function whole{.name = std::move(name), .threads = threads};
  Joiner joiner(whole);
  ir::Expr start = literal(parts[0].blocks, 0);
  for (const LaunchPart& part : parts) {
    joiner.add(part, start);
    start = start + part.blocks;
  }
  return whole;
}

}  // namespace detfuse::codegen
