#pragma once

#include <cstdint>

namespace detfuse::ir {

/// The kinds of scalar expression. Every kind is total: none traps and none is undefined, and each
/// gives the same bits on every back end (but for the Math that `ir/core/math.h` does not expand).
/// Operands of one node share a type unless stated. Half types occur only in Const, Load, Read,
/// Select, Cast, Bitcast and a Fold.
enum class Op : uint8_t {
  Const,   ///< imm: a Number's bits.
  Symbol,  ///< A value that the host knows at each call. imm: a packed SymbolRef.
  Var,     ///< (lo, hi): an int64 loop index or axis in [lo, hi). imm tells Vars apart.
  Carry,   ///< (var): an accumulator of the Fold over var. imm tells Carries apart.

  Add,  ///< Integers wrap, here and in Sub, Mul and Neg.
  Sub,
  Mul,
  Div,  ///< Floats: the true quotient. Integers: rounds down, and x / 0 is 0.
  Mod,  ///< Integers only: x - x / y * y. So it has the sign of y, and x % 0 is x.
  Min,  ///< (a < b || a is NaN) ? a : b. NaN propagates; of two zeros, b wins.
  Max,  ///< (a > b || a is NaN) ? a : b.
  And,  ///< Bitwise on integers, logical on bools, as are Or, Xor and Not.
  Or,
  Xor,
  Shl,  ///< The count is taken modulo the width.
  Shr,  ///< Arithmetic for signed types. The count is taken modulo the width.
  Not,
  Neg,
  Abs,
  Floor,  ///< Floats only, as are the kinds down to Math.
  Ceil,
  Round,  ///< Halves go to even.
  Trunc,
  Sqrt,
  Fma,   ///< (a, b, c): a * b + c, rounded once. Nothing else is ever contracted.
  Math,  ///< (x) or (x, y). imm: a MathFn.

  Eq,
  Ne,  ///< True if either side is NaN; the other comparisons are false then.
  Lt,
  Le,
  Select,   ///< (bool, a, b). Both sides are evaluated: it guards nothing.
  Cast,     ///< Float to integer truncates, saturates and maps NaN to 0. Integers wrap. float64
            ///< and integers reach the half types through float32. To bool is x != 0.
  Bitcast,  ///< Between int32 and float32, int64 and float64, or a half type and int32's low bits.

  Load,  ///< (indices..., mask, fill): tensor[indices] where mask holds, else fill.
  Read,  ///< A Load after scheduling: ([item,] offset in elements, mask, fill).
  Item,  ///< (item, least, most): a field of an InputList's item. imm: an ItemColumn.

  Reduce,  ///< (var, values...), with no type. imm: the combiners. See `terms_of`.
  Fold,    ///< (var, carries..., inits..., nexts...), with no type. Runs in rising order.
  Result,  ///< (loop): result number imm of a Reduce or a Fold.
};

/// `ir/core/math.h` expands some of these in float32. All else is evaluated in float64 by the
/// platform's library.
enum class MathFn : uint8_t { Exp, Log, Sin, Cos, Tanh, Tan, Erf, Log1p, Expm1, Atan2, Pow, Fmod };

/// An empty range gives 0, the type's highest value (Min), its lowest (Max), or lo (ArgMin and
/// ArgMax). The Arg kinds give the int64 index of the first best value, and NaN is best.
enum class Combiner : uint8_t { Sum, Min, Max, ArgMin, ArgMax };

constexpr bool is_arg(Combiner c) { return c == Combiner::ArgMin || c == Combiner::ArgMax; }

}  // namespace detfuse::ir
