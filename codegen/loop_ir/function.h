#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/loop_ir/opcode.h"
#include "ir/core/tensor.h"

/// The loop IR, which both printers take. It is SSA form with structured loops and branches, over
/// values that have a fixed number of lanes. Once the passes have run, every instruction maps to a
/// few machine operations. `verifier.h` states which functions are legal.
namespace detfuse::codegen {

struct Type {
  /// The half types are 16 bits with no arithmetic. Bools are bytes in memory.
  DType element = DType::Bool;
  int lanes = 1;
  /// The address of an `element`, in each lane.
  bool pointer = false;

  Type with(DType other) const { return {other, lanes}; }
  Type with_lanes(int count) const { return {element, count, pointer}; }
  bool operator==(const Type&) const = default;
};

constexpr DType memory_type(DType type) { return type == DType::Bool ? DType::UInt8 : type; }

/// An instruction's result, by its index in the function.
struct Value {
  int id = -1;

  explicit operator bool() const { return id >= 0; }
  auto operator<=>(const Value&) const = default;
};
using Values = llvm::SmallVector<Value, 3>;

/// Instructions that run in order: the body of a function or of a loop, or one side of a branch.
/// A "block" is always a block of threads.
using Region = std::vector<Value>;

/// The epoch of a load that is never merged with another.
inline constexpr int kNoEpoch = -1;

struct Instruction {
  Opcode opcode = Opcode::Constant;
  Type type;
  Values operands;
  int64_t imm = 0;
  /// For a load. Equal loads of one epoch in one region give the same value, since no write to
  /// their memory comes between them. Memory that the kernel never writes is always in epoch 0.
  int epoch = 0;
  std::string name;
  std::vector<int> picks;
  Region body;
  Region otherwise;

  Motion motion() const { return info_of(opcode).motion; }
  /// Whether it does nothing but compute a value from its operands.
  bool is_arithmetic() const {
    return (motion() == Motion::Pure && opcode != Opcode::Argument) || opcode == Opcode::Copy;
  }
  /// For an operand that may be left out, such as a mask. It is null then.
  Value optional_operand(size_t index) const {
    return index < operands.size() ? operands[index] : Value();
  }
  bool operator==(const Instruction&) const = default;
};

/// What the host passes to a kernel.
struct Parameter {
  enum class Kind : uint8_t {
    Address,  ///< Of `tensor`; for an InputList, of its table.
    Scalar,   ///< The uniform `value`.
    /// With which a kernel divides by `value`: see `magic_for`.
    Multiplier,
    Shift,
    /// CUDA: where each Store to `tensor` is also posted for the host, unless this is null; and the
    /// tag that goes with it. See runtime/cuda/mailbox.h.
    Mailbox,
    Tag,
    /// CUDA: the scheduler::LaunchRange of a chain's launch, and the level at which that starts.
    FirstBlock,
    Awaited,
    Level,
  };
  Kind kind = Kind::Scalar;
  const ir::Tensor* tensor = nullptr;
  ir::Expr value;
  Type type;
  bool written = false;

  bool operator==(const Parameter&) const = default;
  /// The words in each row of the table, if this is the address of one; else 0.
  int64_t table_columns() const {
    return tensor && tensor->is_list() ? ir::ItemColumn::count(tensor->rank() - 1) : 0;
  }
};

/// One kernel.
struct Function {
  /// An identifier.
  std::string name;
  int threads = 1;
  std::vector<Parameter> parameters;
  /// CUDA: the table of a list of up to this many items may come by value, with a null address.
  /// One last parameter has room for that many rows of each table, in the order of `parameters`.
  int64_t short_list_items = 0;
  /// In the order in which they were made. A For or an If is made after all that is inside it.
  /// Those that nothing reaches from `body` are dead, and mean nothing.
  std::vector<Instruction> instructions;
  Region body;

  const Instruction& operator[](Value value) const { return instructions[value.id]; }
  Type type_of(Value value) const { return (*this)[value].type; }
  /// The number in each lane of `value`, if that is a Constant.
  std::optional<ir::Number> constant_of(Value value) const;
  /// The Local or the Argument that `pointer` comes from, if it is plain to see.
  const Instruction& origin_of(Value pointer) const;
  bool has_any(OpcodeSet opcodes) const;

  /// Makes an instruction that is in no region yet.
  Value add(Instruction instruction) {
    instructions.push_back(std::move(instruction));
    return {static_cast<int>(instructions.size()) - 1};
  }
};

}  // namespace detfuse::codegen
