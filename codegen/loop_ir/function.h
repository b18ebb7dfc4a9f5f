#pragma once

#include <string>
#include <vector>

#include "ir/core/tensor.h"

/// The form that both printers take: structured loops over values with explicit lanes. Every
/// instruction maps to a few machine operations, and all special cases are already spelt out.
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

/// Operands have the lanes of the result unless stated.
enum class Opcode : uint8_t {
  Constant,    ///< imm: its bits in memory, in every lane. Constants are in no block.
  Iota,        ///< 0, 1, 2... It is in no block either.
  Argument,    ///< The value of parameter number imm.
  Local,       ///< The address of imm elements that the block has to itself, aligned to 16 bytes.
  FirstBlock,  ///< CUDA: the block's index. CPU: the first of the blocks to run.
  EndBlock,    ///< CPU: one past the last of them.
  Thread,      ///< CUDA: the thread's index in its block.
  Copy,        ///< Gives a value a place in the current block.

  Add,  ///< Integers wrap, here and in Sub and Mul.
  Sub,
  Mul,
  Div,      ///< Floats; or signed integers, rounded toward zero, with a divisor that cannot trap.
  UDiv,     ///< Integers, as unsigned. The divisor is not 0.
  MulHigh,  ///< The high half of the product of two unsigned 32-bit integers.
  And,
  Or,
  Xor,
  Shl,  ///< The count is below the width, here and in Shr and UShr.
  Shr,
  UShr,
  AtLeast,  ///< Floats: a if a > b, else b, which is not NaN. A zero may have either sign.
            ///< CUDA takes int32 and int64 too.
  AtMost,
  Neg,   ///< Floats only.
  Call,  ///< `name`, a function of the C library on floats. Scalar, unless `imm` is 1: then it is
         ///< exact, and an instruction on most machines. CUDA takes its own on int32 too.

  Eq,
  Ne,
  Lt,
  Le,
  Below,    ///< Unsigned less-than.
  Select,   ///< (condition, a, b). The condition may be a scalar.
  Convert,  ///< A float must be within the range of the integer type, but on CUDA
            ///< float32 to int32 is as ir::Op::Cast.
  Bitcast,  ///< As ir::Op::Bitcast, or from an int64 to a pointer.
  Shuffle,  ///< Lanes `picks` of its operands laid end to end. They share a type.
  Permute,  ///< (a, b, picks): a Shuffle of two full registers of 32-bit lanes, at run time.
  Any,      ///< Whether any lane is true.

  Offset,  ///< (pointer, elements). Either may be a scalar.
  /// (pointer[, mask]). A scalar pointer is that of the first of consecutive lanes. The mask may be
  /// a scalar, and lanes that it leaves out are 0. imm: an alignment in bytes that is known.
  Load,
  Store,  ///< (pointer, value[, mask]), in the same way.
  /// CPU: (pointer, value, condition). A Store that goes past the cache if the condition holds and
  /// the pointer is aligned to `imm` bytes. A Fence must follow before other threads read it.
  StreamingStore,
  Prefetch,  ///< CPU: (pointer). It may point anywhere.

  Variable,  ///< (initial value): a cell for Get and Set.
  Get,
  Set,  ///< (variable, value).
  /// (begin, end, step): runs `body` with this value at begin, begin + step... below end. imm: 1
  /// for the ragged end of another loop.
  For,
  If,  ///< (condition): runs `body` or `otherwise`.
  Barrier,
  Break,     ///< CUDA: (condition). Leaves the For that it is directly in, if that holds.
  Atomic,    ///< (pointer, value): gives the old value. imm: an ir::Combiner.
  Claim,     ///< (pointer, bin): see scheduler::Claim. imm: its bits.
  Await,     ///< (pointer, least): loads until the value is at least that.
  Fence,     ///< Orders the thread's accesses to device memory, for all other threads.
  Exchange,  ///< (value, distance): the value of the warp's thread whose index differs by that bit.
  Vote,      ///< (condition): an int32 with the bit of each of the warp's threads where it holds.
};

struct Instruction {
  Opcode opcode = Opcode::Constant;
  Type type;
  Values operands;
  int64_t imm = 0;
  std::string name;
  std::vector<int> picks;
  std::vector<Value> body;
  std::vector<Value> otherwise;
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

struct Function {
  /// An identifier.
  std::string name;
  int threads = 1;
  std::vector<Parameter> parameters;
  /// CUDA: the table of a list of up to this many items may come by value, with a null address.
  /// One last parameter has room for that many rows of each table, in the order of `parameters`.
  int64_t short_list_items = 0;
  std::vector<Instruction> instructions;
  std::vector<Value> body;

  const Instruction& operator[](Value value) const { return instructions[value.id]; }
  Type type_of(Value value) const { return (*this)[value].type; }
  /// The Local or the Argument that `pointer` comes from, if it is plain to see.
  const Instruction& origin_of(Value pointer) const;
};

/// Drops the instructions and parameters that nothing needs.
void remove_dead_code(Function& function);

}  // namespace detfuse::codegen
