#pragma once

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringMap.h>

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Appends instructions to a function. One without effects is made once, in the outermost block
/// that has its operands: that is all the hoisting and sharing that kernels need.
class Builder {
 public:
  /// An open block, by how deep it is; 0 is the function's own.
  using Depth = size_t;

  Builder();
  Function finish();

  Function& function() { return function_; }
  Type type_of(Value value) const { return function_.type_of(value); }
  int lanes_of(Value value) const { return type_of(value).lanes; }
  Depth depth_of(Value value) const { return depths_[value.id]; }
  Depth depth() const { return open_.size() - 1; }
  /// Tells apart all the blocks that are ever open at `depth`; 0 if none is.
  int serial(Depth depth) const { return depth < open_.size() ? open_[depth].serial : 0; }

  /// An instruction without effects, in a block at least `floor` deep. Only those of one `epoch`
  /// are shared.
  Value pure(Instruction instruction, Depth floor = 0, int epoch = 0);
  /// An instruction that stays in the current block.
  Value effect(Opcode opcode, Type type, Values operands = {}, int64_t imm = 0);

  Value constant(ir::Number value, DType type);
  Value integer(int64_t value, DType type) { return constant({value}, type); }
  /// `value` as a constant with the element type of `like`.
  Value like(Value like, double value);
  Value iota(DType type, int lanes) {
    return pure({.opcode = Opcode::Iota, .type = {type, lanes}});
  }

  /// Arithmetic or a comparison. Scalars are spread over the lanes of the other operands.
  Value op(Opcode opcode, Values operands);
  Value op(Opcode opcode, Value a, int64_t b) {
    return op(opcode, {a, integer(b, type_of(a).element)});
  }
  Value call(std::string name, Values operands, bool exact);
  Value select(Value condition, Value a, Value b);
  Value convert(Value value, DType type);
  Value bitcast(Value value, Type type);
  /// The conjunction of two masks, where null stands for true.
  Value both(Value a, Value b);
  Value any(Value mask) { return pure({.opcode = Opcode::Any, .operands = {mask}}); }
  Value offset(Value pointer, Value elements);

  Value shuffle(Values sources, std::vector<int> picks);
  /// Lane i of the result is lane `pick(i)` of `sources` laid end to end.
  Value shuffle(Values sources, int lanes, llvm::function_ref<int(int)> pick);
  Value splat(Value value, int lanes);
  Value lane(Value value, int index) { return shuffle({value}, {index}); }

  Value variable(Value initial) { return effect(Opcode::Variable, type_of(initial), {initial}); }
  Value get(Value variable) { return effect(Opcode::Get, type_of(variable), {variable}); }
  void set(Value variable, Value value);
  void loop(Value begin, Value end, Value step, llvm::function_ref<void(Value)> body,
            bool is_tail = false);
  void branch(Value condition, llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise = {});
  /// Runs `action` as if the block at `depth` were the current one. What it adds comes before the
  /// deeper blocks, whose values it must not use.
  void at(Depth depth, llvm::function_ref<void()> action);

 private:
  struct Block {
    int serial;
    std::vector<Value> values;
  };

  Value add(Instruction instruction, Depth depth);
  std::vector<Value> nested(llvm::function_ref<void()> action);
  void match_lanes(Values& operands);

  Function function_;
  std::vector<Depth> depths_;
  std::vector<Block> open_;
  int blocks_ = 0;
  /// By the bytes of all that tells instructions apart.
  llvm::StringMap<Value> made_;
};

}  // namespace detfuse::codegen
