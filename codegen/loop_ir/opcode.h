#pragma once

#include <bitset>
#include <cstdint>
#include <initializer_list>

namespace detfuse::codegen {

/// Operands have the lanes of the result unless stated. `imm`, `name` and the rest are the fields
/// of an Instruction.
enum class Opcode : uint8_t {
  Constant,    ///< imm: its bits in memory, in every lane. It is in no region.
  Iota,        ///< 0, 1, 2... It is in no region either.
  Argument,    ///< The value of parameter number imm.
  Local,       ///< The address of imm elements that the block has to itself, aligned to 16 bytes.
  FirstBlock,  ///< CUDA: the block's index. CPU: the first of the blocks to run.
  EndBlock,    ///< CPU: one past the last of them.
  Thread,      ///< CUDA: the thread's index in its block.
  LoopIndex,   ///< The index of the For that names it. Only that For's body may use it.
  Copy,        ///< Its operand. What uses the copy cannot be hoisted out of the copy's region.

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
  NativeMax,  ///< Floats: a if a > b, else b, which is not NaN. A zero may have either sign.
              ///< CUDA takes int32 and int64 too.
  NativeMin,
  Neg,   ///< Floats only.
  Call,  ///< `name`, a function of the C library on floats. Scalar, unless imm is kExactCall: then
         ///< it is an instruction on most machines. CUDA takes its own on int32 too.

  Eq,
  Ne,
  Lt,
  Le,
  ULt,      ///< Unsigned less-than.
  Select,   ///< (condition, a, b). The condition may be a scalar.
  Convert,  ///< A float must be within the range of the integer type, but on CUDA
            ///< float32 to int32 is as ir::Op::Cast.
  Bitcast,  ///< As ir::Op::Bitcast, or from an int64 to a pointer.
  Shuffle,  ///< Lanes `picks` of its operands laid end to end. They share a type.
  Permute,  ///< CPU: (a, b, picks): a Shuffle of two full registers of 32-bit lanes, at run time.
  Any,      ///< Whether any lane is true.
  Offset,   ///< (pointer, elements). Either may be a scalar.

  /// (pointer[, mask]). A scalar pointer is that of the first of consecutive lanes. The mask may be
  /// a scalar, and lanes that it leaves out are 0. imm: an alignment in bytes that is known.
  Load,
  Store,  ///< (pointer, value[, mask]), in the same way.
  /// CPU: (pointer, value, condition). A Store that goes past the cache if the condition holds and
  /// the pointer is aligned to imm bytes. A Fence must follow before other threads read it.
  NontemporalStore,
  Prefetch,  ///< CPU: (pointer). It may point anywhere.
  Fence,     ///< Orders the thread's accesses to device memory, for all other threads.

  Variable,  ///< (initial value): a cell for Get and Set.
  Get,
  Set,  ///< (variable, value).
  /// (begin, end, step, index): runs `body` with the LoopIndex at begin, begin + step... below end.
  /// imm: kTailLoop if it has few steps, as the ragged end of another loop does.
  For,
  If,     ///< (condition): runs `body` or `otherwise`.
  Break,  ///< CUDA: (condition). Leaves the For that it is directly in, if that holds.

  Barrier,   ///< CUDA: waits for the other threads of the block.
  Atomic,    ///< CUDA: (pointer, value): gives the old value. imm: an ir::Combiner.
  Claim,     ///< CUDA: (pointer, bin): see scheduler::Claim. imm: its bits.
  Await,     ///< CUDA: (pointer, least): loads until the value is at least that.
  Exchange,  ///< CUDA: (value, distance): the value of the warp's thread at index ^ distance.
  Vote,  ///< CUDA: (condition): an int32 with the bit of each of the warp's threads where it holds.

  // Pseudo-instructions. Translation makes them, passes expand them, and no printer takes them.
  // Any operand of the arithmetic ones may be a scalar.
  Cast,  ///< As ir::Op::Cast, from a float to an integer, or from or to a half type.
  Min,   ///< As ir::Op::Min. imm: kZeroSignsAgree, if that is known.
  Max,
  FloorDiv,  ///< As ir::Op::Div on integers. imm: any of kSignedDividend and kSignedDivisor.
  MagicDiv,  ///< (x, multiplier, shift): the same on int32, by `magic_for` a size. imm: as above.
  DivByScalar,  ///< (x, y): Div of many float32 lanes by one.
  /// CUDA: (x, y, threshold): the float32 x / y < threshold. imm: any of kAbove and kOrEqual.
  CompareQuotient,
  VectorCall,  ///< A Call of `name` in each lane.

  StridedLoad,  ///< (pointer, stride[, mask]): a Load whose lanes are `stride` elements apart.
  /// CUDA: (pointer, spacing[, mask]): a Load whose groups of scheduler::kGroupLanes consecutive
  /// lanes start a constant `spacing` apart.
  SpacedLoad,
  /// CPU: Loads (pointers[, mask]) of 32-bit lanes, where `pointers` is the Offset of a scalar and
  /// the mask is a scalar. This one gives element imm of the four that start at each pointer.
  RecordGather,
  WindowGather,  ///< The lanes are likely to lie within one register's length of each other.
  /// They are likely to lie within four registers from lane imm on, in a Local. It has no mask.
  NearbyGather,
  /// (pointer, stride, rows...[, mask]): lane i of each row goes to consecutive elements from
  /// pointer + i * stride. There are as many rows as lanes.
  TransposedStore,
  PrefetchRange,  ///< CPU: (pointer): a Prefetch of imm elements.
};
inline constexpr size_t kOpcodeCount = static_cast<size_t>(Opcode::PrefetchRange) + 1;

// What `imm` may hold, for the opcodes that say so.
inline constexpr int64_t kExactCall = 1;
inline constexpr int64_t kTailLoop = 1;
/// The result is the same if -0 counts as less than 0.
inline constexpr int64_t kZeroSignsAgree = 1;
/// That operand may be negative.
inline constexpr int64_t kSignedDividend = 1;
inline constexpr int64_t kSignedDivisor = 2;
/// The test is > in place of <; it holds for equal values too.
inline constexpr int64_t kAbove = 1;
inline constexpr int64_t kOrEqual = 2;

/// How freely an instruction can be moved, merged with an equal one, or removed.
enum class Motion : uint8_t {
  Literal,  ///< It is in no region, and printers write it where it is used.
  Pure,     ///< It depends on its operands alone, so it can go wherever they are known.
  Load,     ///< It stays within its region, and merges only with a load of the same epoch.
  Fixed,    ///< It stays where it is, but can be removed if nothing uses it.
  Effect,   ///< It stays where it is, and is never removed.
};

/// Which printers take an instruction. None takes a pseudo-instruction.
enum class Printers : uint8_t { None, Llvm, Cuda, Both };

struct OpcodeInfo {
  const char* name;
  Motion motion;
  Printers printers;
  size_t least_operands;
  size_t most_operands;
  bool gives_value = true;
};
const OpcodeInfo& info_of(Opcode opcode);

class OpcodeSet {
 public:
  OpcodeSet() = default;
  OpcodeSet(std::initializer_list<Opcode> opcodes) {
    for (const Opcode opcode : opcodes) insert(opcode);
  }
  /// All that one printer takes.
  static OpcodeSet printed_by(Printers printer);

  bool contains(Opcode opcode) const { return bits_[static_cast<size_t>(opcode)]; }
  void insert(Opcode opcode) { bits_.set(static_cast<size_t>(opcode)); }
  void insert(OpcodeSet others) { bits_ |= others.bits_; }

 private:
  std::bitset<kOpcodeCount> bits_;
};

}  // namespace detfuse::codegen
