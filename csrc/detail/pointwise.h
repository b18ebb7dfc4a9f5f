#pragma once

#include "csrc/core/builder.h"

/// Makes an elementwise op from a formula for one element. It takes care of broadcasting, type
/// promotion and scalar operands, so that addition needs only `x[0] + x[1]`.
namespace detfuse::detail {

using Formula = llvm::function_ref<Expr(llvm::ArrayRef<Expr>)>;

/// Broadcasts `operands` and gives `formula` their elements, each in its own type. The result is a
/// tensor if an operand is one, unless another depends on a loop index. A scalar result is `weak`.
Value pointwise(Builder& b, llvm::ArrayRef<Value> operands, bool weak, Formula formula);

/// The types that an op takes.
enum class OperandTypes : uint8_t {
  Any,      ///< Bools compute as 0 and 1, and any result but 0 is true.
  Numbers,  ///< All but bool.
  Reals,    ///< Integers and bools become the default float type.
  Floats,   ///< The first operand must be floating point, unless it is weak.
  Bits,     ///< Integers and bools.
  Integers,
};

/// `pointwise` under PyTorch's promotion: `formula` gets operands of one type that is not a half
/// type. A result of that type is rounded to the promoted type.
Value arithmetic(std::string_view op, llvm::ArrayRef<Value> operands, OperandTypes types,
                 Formula formula);

/// ir::math, which also folds the float32 functions that the host does not evaluate.
Expr math(ir::MathFn fn, llvm::ArrayRef<Expr> operands);

Expr is_finite(Expr real);

}  // namespace detfuse::detail
