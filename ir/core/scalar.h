#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "ir/support/dtype.h"
#include "ir/support/op.h"

/// The host's evaluation of single operations. Constant folding and the arithmetic on sizes use it,
/// and it gives the bits that a kernel would.
namespace detfuse::ir {

/// A scalar on the host. Bools and integers are held as int64, and all float types as a double
/// that the type can represent.
struct Number {
  int64_t bits = 0;

  static Number of(double value) { return {std::bit_cast<int64_t>(value)}; }
  double real() const { return std::bit_cast<double>(bits); }
  bool operator==(const Number&) const = default;
};

/// Applies one of the kinds from Add to Bitcast. `from` is the type of the first operand.
Number apply(Op op, DType type, DType from, int64_t imm, std::span<const Number> operands);

/// Op::Cast.
Number convert(Number value, DType from, DType to);

/// The bytes that stand for `value` in memory, in the low end of the result; and the way back.
uint64_t to_storage(Number value, DType type);
Number from_storage(uint64_t storage, DType type);

/// The least and greatest values of a type: infinities for floats.
Number lowest(DType type);
Number highest(DType type);

/// The value that a reduction starts from. For the Arg kinds, that of the value being compared.
Number identity(Combiner combiner, DType type);

}  // namespace detfuse::ir
