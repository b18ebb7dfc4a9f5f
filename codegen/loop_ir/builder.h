#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

#include <map>

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// How many loops and branches are around a region. The function's body has depth 0.
using Depth = size_t;

/// Where a load may go: into no region shallower than `floor`, as part of `epoch`.
struct LoadPlace {
  Depth floor = 0;
  int epoch = 0;
};

/// Adds instructions to a function. A pure instruction is made only once, in the outermost region
/// that has its operands. That is all the loop-invariant code motion and common-subexpression
/// elimination that kernels get, and it serves translation and every pass alike.
///
///     for i:                         v = mul(a, b)
///       store(p, mul(a, b))    =>    for i:
///       store(q, mul(a, b))            store(p, v)
///                                      store(q, v)
class Builder {
 public:
  /// Tells apart all the regions that the builder ever has.
  using RegionId = int;
  static constexpr RegionId kBody = 0;
  static constexpr RegionId kNoRegion = -1;

  explicit Builder(std::string name = {}, int threads = 1);
  Function finish();

  const Function& function() const { return function_; }
  void reserve(size_t instructions);
  Type type_of(Value value) const { return function_.type_of(value); }
  int lanes_of(Value value) const { return type_of(value).lanes; }

  // The open regions are the current one and those around it.
  Depth depth() const { return open_.size() - 1; }
  Depth depth_of(Value value) const { return depths_[value.id]; }
  RegionId open_region(Depth depth) const {
    return depth < open_.size() ? open_[depth] : kNoRegion;
  }

  /// Puts `instruction` at the end of the outermost open region that has its operands and is at
  /// least `floor` deep, unless its Motion lets it merge with an equal one that is there.
  Value add(Instruction instruction, Depth floor = 0);
  /// Puts an instruction at the end of the current region.
  Value append(Opcode opcode, Type type, Values operands = {}, int64_t imm = 0);

  Value constant(ir::Number value, DType type);
  Value integer(int64_t value, DType type) { return constant({value}, type); }
  /// `value` as a scalar constant with the element type of `model`.
  Value constant_like(Value model, double value);
  Value iota(DType type, int lanes) { return add({Opcode::Iota, {type, lanes}}); }
  /// The value of a parameter, which is added to the function if it is new.
  Value argument(const Parameter& parameter);

  /// Arithmetic or a comparison. Scalars are spread over the lanes of the other operands.
  Value op(Opcode opcode, Values operands);
  Value op(Opcode opcode, Value a, int64_t b) {
    return op(opcode, {a, integer(b, type_of(a).element)});
  }
  /// An arithmetic pseudo-instruction. Its scalar operands stay scalars.
  Value pseudo(Opcode opcode, DType type, Values operands, int64_t imm = 0);
  /// A function that is correctly rounded, and an instruction on most machines.
  Value exact_call(std::string name, Values operands);
  /// Any other function of the C library.
  Value library_call(std::string name, Values operands);
  /// A null condition stands for true, here and in `and_masks`.
  Value select(Value condition, Value a, Value b);
  Value and_masks(Value a, Value b);
  Value logical_not(Value mask) { return op(Opcode::Xor, mask, 1); }
  Value any(Value mask) { return add({Opcode::Any, {}, {mask}}); }
  Value convert(Value value, DType type);
  Value bitcast(Value value, Type type);

  Value shuffle(Values sources, std::vector<int> picks);
  /// Lane i of the result is lane `pick(i)` of `sources` laid end to end.
  Value shuffle(Values sources, int lanes, llvm::function_ref<int(int)> pick);
  /// The same for a mask, which needs no shuffle if it is null or a scalar.
  Value shuffle_mask(Value mask, int lanes, llvm::function_ref<int(int)> pick);
  Value concatenate(Values parts);
  Value splat(Value value, int lanes);
  Value lane(Value value, int index) { return shuffle({value}, {index}); }

  Value offset(Value pointer, Value elements);
  Value offset(Value pointer, int64_t elements) {
    return offset(pointer, integer(elements, DType::Int32));
  }
  /// A mask may be null, here and below.
  Value load(Value pointer, int lanes, Value mask, int64_t alignment, LoadPlace place) {
    return load(Opcode::Load, {pointer}, lanes, mask, alignment, place);
  }
  /// Any kind of load. `operands` are those before the mask.
  Value load(Opcode opcode, Values operands, int lanes, Value mask, int64_t imm, LoadPlace place);
  /// For a load that stays in the current region, and merges with no other.
  LoadPlace here() const { return {depth(), kNoEpoch}; }
  void store(Value pointer, Value data, Value mask, int64_t alignment);

  Value variable(Value initial) { return append(Opcode::Variable, type_of(initial), {initial}); }
  Value get(Value variable) { return append(Opcode::Get, type_of(variable), {variable}); }
  void set(Value variable, Value value);
  void loop(Value begin, Value end, Value step, llvm::function_ref<void(Value)> body,
            int64_t imm = 0);
  void branch(Value condition, llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise = {});
  /// Runs `action` as if the open region at `depth` were the current one. What it adds comes before
  /// the deeper regions, whose values it must not use.
  void at(Depth depth, llvm::function_ref<void()> action);

  // With these, `rewrite` fills the regions of a function in any order.
  RegionId new_region(RegionId parent);
  void move_to(RegionId region);
  /// Takes out what a region holds, for the For or the If that will own it.
  Region close(RegionId region) { return std::move(regions_[region].values); }

 private:
  struct OpenRegion {
    RegionId parent = kNoRegion;
    Depth depth = 0;
    Region values;
  };

  Value place(Instruction&& instruction, Depth depth);
  Region nested(llvm::function_ref<void()> action);
  void match_lanes(Values& operands);
  int most_lanes(const Values& operands) const;

  Function function_;
  std::vector<Depth> depths_;
  std::vector<OpenRegion> regions_;
  std::vector<RegionId> open_;
  /// The instructions that can be merged, and their regions, by a hash of both.
  llvm::DenseMap<uint64_t, std::pair<Value, RegionId>> made_;
  std::map<std::tuple<Parameter::Kind, const void*, DType>, Value> arguments_;
};

}  // namespace detfuse::codegen
