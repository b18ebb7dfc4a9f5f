#pragma once

#include <concepts>
#include <vector>

#include "ir/core/context.h"

/// Functions that build simplified expressions. Nothing is promoted: operands must share a type.
namespace detfuse::ir {

/// A constant in the type and the context of `like`.
template <class T>
Expr literal(Expr like, T value) {
  if constexpr (std::floating_point<T>) {
    return like->context->real(value, like->type);
  } else {
    return like->context->integer(static_cast<int64_t>(value), like->type);
  }
}

Expr unary(Op op, Expr a);
Expr binary(Op op, Expr a, Expr b);

template <class T>
concept Literal = std::is_arithmetic_v<T>;

// Each takes two expressions, or one and a C++ number.
#define DETFUSE_BINARY(name, result)                  \
  inline Expr name(Expr a, Expr b) { return result; } \
  template <Literal T>                                \
  Expr name(Expr a, T b) {                            \
    return name(a, literal(a, b));                    \
  }                                                   \
  template <Literal T>                                \
  Expr name(T a, Expr b) {                            \
    return name(literal(b, a), b);                    \
  }
DETFUSE_BINARY(operator+, binary(Op::Add, a, b))
DETFUSE_BINARY(operator-, binary(Op::Sub, a, b))
DETFUSE_BINARY(operator*, binary(Op::Mul, a, b))
DETFUSE_BINARY(operator/, binary(Op::Div, a, b))
DETFUSE_BINARY(operator%, binary(Op::Mod, a, b))
DETFUSE_BINARY(operator&, binary(Op::And, a, b))
DETFUSE_BINARY(operator|, binary(Op::Or, a, b))
DETFUSE_BINARY(operator^, binary(Op::Xor, a, b))
DETFUSE_BINARY(operator<<, binary(Op::Shl, a, b))
DETFUSE_BINARY(operator>>, binary(Op::Shr, a, b))
DETFUSE_BINARY(min, binary(Op::Min, a, b))
DETFUSE_BINARY(max, binary(Op::Max, a, b))
DETFUSE_BINARY(eq, binary(Op::Eq, a, b))
DETFUSE_BINARY(ne, binary(Op::Ne, a, b))
DETFUSE_BINARY(lt, binary(Op::Lt, a, b))
DETFUSE_BINARY(le, binary(Op::Le, a, b))
DETFUSE_BINARY(gt, binary(Op::Lt, b, a))
DETFUSE_BINARY(ge, binary(Op::Le, b, a))
#undef DETFUSE_BINARY

inline Expr operator-(Expr a) { return unary(Op::Neg, a); }
inline Expr operator~(Expr a) { return unary(Op::Not, a); }
inline Expr abs(Expr a) { return unary(Op::Abs, a); }
inline Expr floor(Expr a) { return unary(Op::Floor, a); }
inline Expr ceil(Expr a) { return unary(Op::Ceil, a); }
inline Expr round(Expr a) { return unary(Op::Round, a); }
inline Expr trunc(Expr a) { return unary(Op::Trunc, a); }
inline Expr sqrt(Expr a) { return unary(Op::Sqrt, a); }
Expr fma(Expr a, Expr b, Expr c);
/// For float32 or float64 operands.
Expr math(MathFn fn, llvm::ArrayRef<Expr> operands);
Expr select(Expr condition, Expr a, Expr b);
Expr cast(Expr a, DType type);
Expr bitcast(Expr a, DType type);

/// min(hi, max(lo, a)). A constant bound costs least in this order.
inline Expr clamp(Expr a, Expr lo, Expr hi) { return min(hi, max(lo, a)); }
/// 0 <= index < size.
inline Expr in_range(Expr index, Expr size) { return ge(index, 0) & lt(index, size); }
template <class T>
Expr ceil_div(Expr a, T b) {
  return (a + (b - 1)) / b;
}
/// The int64 product; 1 for none.
Expr product(Context& context, llvm::ArrayRef<Expr> factors);
/// One or more `terms` combined by an associative `op`, so that any number of them is shallow.
Expr as_tree(Op op, std::vector<Expr> terms);
/// The greatest of 0 and the float64 `values`.
Expr largest(Context& context, std::vector<Expr> values);
/// The sizes of `axes`; and new axes for sizes.
Exprs shape_of(llvm::ArrayRef<Expr> axes);
Exprs new_axes(llvm::ArrayRef<Expr> shape);
/// Those of `vars` that are free in `e`, in their order; and whether there are any.
Exprs used_by(Expr e, llvm::ArrayRef<Expr> vars);
bool uses_any(Expr e, llvm::ArrayRef<Expr> vars);
/// The row-major position of `indices` in `shape`, and the way back.
Expr ravel(Context& context, llvm::ArrayRef<Expr> indices, llvm::ArrayRef<Expr> shape);
Exprs unravel(Expr position, llvm::ArrayRef<Expr> shape);
/// options[index], as a chain of selects. An index out of range gives the last option.
Expr pick(Expr index, llvm::ArrayRef<Expr> options);
/// The operands of a tree of logical Ands; none for `true`.
Exprs conjuncts(Expr condition);

/// tensor[indices] where `mask` holds (by default always), else `fill` (by default 0). Indices are
/// int64 and do not wrap. One that is out of range under the mask gives `fill` and fails the call.
Expr load(Context& context, const Tensor* tensor, llvm::ArrayRef<Expr> indices, Expr mask = {},
          Expr fill = {});
/// The size of an axis. For a list, axis 0 is its length and the others are those of item `item`.
Expr extent(const Tensor* tensor, size_t axis, Expr item = {});
/// A column of an InputList's table (see ItemColumn). `item` is clamped to the list.
Expr item_field(const Tensor* list, Expr item, int64_t column);

/// One step of a Sum, a Min or a Max.
Expr combine(Combiner combiner, Expr a, Expr b);
/// `value` combined over the range of `var`. Bools take Min and Max only.
Expr reduce(Combiner combiner, Expr var, Expr value);
/// Several values combined in one loop.
Exprs reduce(Expr var, llvm::ArrayRef<Term> terms);
/// The carries' final values. They start as `inits`, and become `nexts` at each step of `var`.
Exprs fold(Expr var, llvm::ArrayRef<Expr> carries, llvm::ArrayRef<Expr> inits,
           llvm::ArrayRef<Expr> nexts);

}  // namespace detfuse::ir
