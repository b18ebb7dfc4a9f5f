#include "csrc/ops/tensor/elementwise.h"

#include <array>

#include "csrc/core/promotion.h"
#include "csrc/detail/gradient_rules.h"
#include "csrc/detail/pointwise.h"

namespace detfuse {
namespace {

using detail::arithmetic;
using detail::Builder;
using detail::Expr;
using detail::OperandTypes;
using ir::Op;
using Operands = llvm::ArrayRef<Expr>;

Value convert(const Value& x, DType dtype, bool weak) {
  if (x.is_tensor() && x.dtype() == dtype) return x;
  Builder b("to", x);
  return pointwise(b, x, weak, [&](Operands e) { return cast(e[0], dtype); });
}

Value binary(std::string_view name, Op op, OperandTypes domain, const Value& a, const Value& b) {
  return arithmetic(name, {a, b}, domain, [op](Operands e) { return ir::binary(op, e[0], e[1]); });
}

/// Unlike arithmetic, a comparison rounds a weak number to the other side's half type first.
Value compare(std::string_view name, Expr (*test)(Expr, Expr), const Value& a, const Value& b) {
  const std::array operands{a, b};
  const DType type = detail::result_type(operands);
  return arithmetic(name, operands, OperandTypes::Any, [&](Operands e) {
    const auto rounded = [&](Expr x) { return is_half(type) ? cast(cast(x, type), x->type) : x; };
    return test(rounded(e[0]), rounded(e[1]));
  });
}

Value logical(std::string_view name, Op op, const Value& a, const Value& b) {
  const std::array operands{a, b};
  Builder builder(name, operands);
  return pointwise(builder, operands, detail::all_weak(operands), [op](Operands e) {
    return ir::binary(op, cast(e[0], DType::Bool), cast(e[1], DType::Bool));
  });
}

Value choose(std::string_view name, const Value& condition, const Value& a, const Value& b,
             DType type) {
  const std::array operands{condition, a, b};
  Builder builder(name, operands);
  if (condition.dtype() != DType::Bool) {
    builder.fail<DTypeError>("the condition must be bool, got ", condition.dtype());
  }
  return pointwise(builder, operands, detail::all_weak(operands), [&](Operands e) {
    const auto side = [&](size_t i) {
      return operands[i].is_weak() ? builder.element(operands[i], type, "the value")
                                   : cast(e[i], type);
    };
    return select(e[0], side(1), side(2));
  });
}

/// Whether the remainder `rest` is not zero, and differs in sign from `divisor`.
Expr opposes(Expr rest, Expr divisor) { return ne(rest, 0) & (lt(rest, 0) ^ lt(divisor, 0)); }

Expr truncated_quotient(Expr a, Expr b) {
  if (is_float(a->type)) return trunc(a / b);
  return a / b + cast(ne(b, 0) & opposes(a % b, a), a->type);
}

Expr truncated_remainder(Expr a, Expr b) {
  return is_float(a->type) ? ir::math(ir::MathFn::Fmod, {a, b}) : a - truncated_quotient(a, b) * b;
}

/// For floats this goes through the exact remainder, as Python does: 1 // 0.1 is 9.
Expr floored_quotient(Expr a, Expr b) {
  if (!is_float(a->type)) return a / b;
  const Expr rest = truncated_remainder(a, b);
  const Expr whole = round((a - rest) / b - cast(opposes(rest, b), a->type));
  return with_surrogate(select(eq(b, 0), a / b, select(eq(whole, 0), a / b * 0, whole)),
                        floor(a / b));
}

/// A weak integer bound, moved into the range of `type` so that it does not wrap.
Value saturated(const Value& bound, DType type) {
  if (!bound.is_weak() || bound.dtype() != DType::Int64 || !is_integer(type)) return bound;
  const ir::Interval range = ir::Interval::of(type);
  return minimum(maximum(bound, range.min), range.max);
}

/// `x` between bounds that have gradients of their own. If they are equal, nothing is shared.
Expr between(Expr x, Expr lo, Expr hi) {
  const Expr shared = detail::even_min(hi, detail::even_max(lo, x));
  if (!is_float(x->type)) return shared;
  const Expr whole = select(lt(x, lo), lo, select(gt(x, hi), hi, x));
  return with_surrogate(shared, select(eq(lo, hi) | ne(x, x), whole, shared));
}

/// `factor`, in a form that leaves the result with the type of `terms`.
Value factor_for(std::string_view name, llvm::ArrayRef<Value> terms, const Value& factor) {
  const DType type = detail::result_type(terms);
  if (detail::all_weak(terms) || is_float(type)) return factor;
  if (is_float(factor.dtype())) {
    Builder(name, terms).fail<DTypeError>("operands of type ", type, " need an integer factor");
  }
  return type == DType::Bool ? ne(factor, 0) : factor;
}

Expr shifts_within(Expr count) { return in_range(count, literal(count, 8 * size_of(count->type))); }

}  // namespace

Value to(const Value& x, DType dtype) { return convert(x, dtype, false); }
Value to_integer(const Value& x) { return convert(x, DType::Int64, x.is_weak()); }

Value add(const Value& a, const Value& b) {
  return binary("add", Op::Add, OperandTypes::Any, a, b);
}
Value sub(const Value& a, const Value& b) {
  return binary("sub", Op::Sub, OperandTypes::Numbers, a, b);
}
Value mul(const Value& a, const Value& b) {
  return binary("mul", Op::Mul, OperandTypes::Any, a, b);
}

Value div(const Value& a, const Value& b, std::string_view rounding_mode) {
  if (rounding_mode.empty()) return binary("div", Op::Div, OperandTypes::Reals, a, b);
  const bool floors =
      Builder("div", {a, b}).option("rounding_mode", rounding_mode, {"floor", "trunc"}) == 0;
  return arithmetic("div", {a, b}, OperandTypes::Numbers, [floors](Operands e) {
    return floors ? floored_quotient(e[0], e[1]) : truncated_quotient(e[0], e[1]);
  });
}

Value floor_divide(const Value& a, const Value& b) {
  return arithmetic("floor_divide", {a, b}, OperandTypes::Numbers,
                    [](Operands e) { return floored_quotient(e[0], e[1]); });
}

Value remainder(const Value& a, const Value& b) {
  return arithmetic("remainder", {a, b}, OperandTypes::Numbers, [](Operands e) {
    if (!is_float(e[0]->type)) return e[0] % e[1];
    const Expr rest = truncated_remainder(e[0], e[1]);
    return select(opposes(rest, e[1]), rest + e[1], rest);
  });
}

Value fmod(const Value& a, const Value& b) {
  return arithmetic("fmod", {a, b}, OperandTypes::Numbers,
                    [](Operands e) { return truncated_remainder(e[0], e[1]); });
}

Value fma(const Value& a, const Value& b, const Value& c) {
  return arithmetic("fma", {a, b, c}, OperandTypes::Numbers, [](Operands e) {
    return is_float(e[0]->type) ? fma(e[0], e[1], e[2]) : e[0] * e[1] + e[2];
  });
}

Value add_scaled(const Value& a, const Value& b, const Value& alpha) {
  return arithmetic("add", {a, b, factor_for("add", {a, b}, alpha)}, OperandTypes::Any,
                    [](Operands e) { return e[0] + e[1] * e[2]; });
}

Value sub_scaled(const Value& a, const Value& b, const Value& alpha) {
  return arithmetic("sub", {a, b, factor_for("sub", {a, b}, alpha)}, OperandTypes::Numbers,
                    [](Operands e) { return e[0] - e[1] * e[2]; });
}

Value addcmul(const Value& x, const Value& a, const Value& b, const Value& value) {
  return arithmetic("addcmul", {x, a, b, factor_for("addcmul", {x, a, b}, value)},
                    OperandTypes::Numbers, [](Operands e) { return e[0] + e[3] * e[1] * e[2]; });
}

Value addcdiv(const Value& x, const Value& a, const Value& b, const Value& value) {
  if (!is_float(a.dtype()) && !is_float(b.dtype())) {
    Builder("addcdiv", {a, b}).fail<DTypeError>("it divides only floats, got ", a.dtype());
  }
  return arithmetic("addcdiv", {x, a, b, value}, OperandTypes::Reals,
                    [](Operands e) { return e[0] + e[3] * e[1] / e[2]; });
}

Value lerp(const Value& start, const Value& end, const Value& weight) {
  return arithmetic("lerp", {start, end, weight}, OperandTypes::Floats, [](Operands e) {
    const Expr near_start = lt(abs(e[2]), 0.5);
    return with_surrogate(
        fma(select(near_start, e[2], e[2] - 1), e[1] - e[0], select(near_start, e[0], e[1])),
        (1 - e[2]) * e[0] + e[2] * e[1]);
  });
}

Value neg(const Value& x) {
  return arithmetic("neg", x, OperandTypes::Numbers, [](Operands e) { return -e[0]; });
}

Value abs(const Value& x) {
  return arithmetic("abs", x, OperandTypes::Numbers, [](Operands e) { return abs(e[0]); });
}

Value sign(const Value& x) {
  return arithmetic("sign", x, OperandTypes::Any, [](Operands e) {
    const Expr result = cast(gt(e[0], 0), e[0]->type) - cast(lt(e[0], 0), e[0]->type);
    // As for any other step, the gradient is zero rather than absent.
    return is_float(result->type) ? with_surrogate(result, floor(e[0])) : result;
  });
}

Value square(const Value& x) {
  // The weak 1 promotes bools to int64, as PyTorch's exponent does.
  return arithmetic("square", {x, 1}, OperandTypes::Numbers,
                    [](Operands e) { return e[0] * e[0]; });
}

Value minimum(const Value& a, const Value& b) {
  return arithmetic("minimum", {a, b}, OperandTypes::Any,
                    [](Operands e) { return detail::even_min(e[0], e[1]); });
}

Value maximum(const Value& a, const Value& b) {
  return arithmetic("maximum", {a, b}, OperandTypes::Any,
                    [](Operands e) { return detail::even_max(e[0], e[1]); });
}

Value clamp(const Value& x, const std::optional<Value>& min, const std::optional<Value>& max) {
  if (!min && !max) Builder("clamp", x).fail<ArgumentError>("give min, max or both");
  std::vector<Value> operands{x};
  if (min) operands.push_back(*min);
  if (max) operands.push_back(*max);
  const DType type = detail::result_type(operands);
  for (Value& operand : operands) operand = saturated(operand, type);
  return arithmetic("clamp", operands, OperandTypes::Any, [&](Operands e) {
    if (detail::all_weak(llvm::ArrayRef<Value>(operands).drop_front())) {
      const Expr raised = min ? detail::at_least(e[0], e[1]) : e[0];
      return max ? detail::at_most(raised, e.back()) : raised;
    }
    if (min && max) return between(e[0], e[1], e[2]);
    return min ? detail::even_max(e[1], e[0]) : detail::even_min(e[1], e[0]);
  });
}

Value relu(const Value& x) {
  return arithmetic("relu", x, OperandTypes::Numbers,
                    [](Operands e) { return detail::gated(max(0, e[0]), e[0], ~le(e[0], 0)); });
}

Value eq(const Value& a, const Value& b) { return compare("eq", ir::eq, a, b); }
Value ne(const Value& a, const Value& b) { return compare("ne", ir::ne, a, b); }
Value lt(const Value& a, const Value& b) { return compare("lt", ir::lt, a, b); }
Value le(const Value& a, const Value& b) { return compare("le", ir::le, a, b); }
Value gt(const Value& a, const Value& b) { return compare("gt", ir::gt, a, b); }
Value ge(const Value& a, const Value& b) { return compare("ge", ir::ge, a, b); }

Value where(const Value& condition, const Value& a, const Value& b) {
  const std::array sides{a, b};
  DType type = detail::result_type(sides);
  if (detail::all_weak(sides) && !condition.is_weak() && is_float(type)) type = DType::Float32;
  return choose("where", condition, a, b, type);
}

Value masked_fill(const Value& x, const Value& mask, const Value& value) {
  return choose("masked_fill", mask, value, x, x.dtype());
}

Value logical_and(const Value& a, const Value& b) { return logical("logical_and", Op::And, a, b); }
Value logical_or(const Value& a, const Value& b) { return logical("logical_or", Op::Or, a, b); }
Value logical_xor(const Value& a, const Value& b) { return logical("logical_xor", Op::Xor, a, b); }
Value logical_not(const Value& x) { return logical("logical_not", Op::Xor, x, true); }

Value bitwise_and(const Value& a, const Value& b) {
  return binary("bitwise_and", Op::And, OperandTypes::Bits, a, b);
}

Value bitwise_or(const Value& a, const Value& b) {
  return binary("bitwise_or", Op::Or, OperandTypes::Bits, a, b);
}

Value bitwise_xor(const Value& a, const Value& b) {
  return binary("bitwise_xor", Op::Xor, OperandTypes::Bits, a, b);
}

Value bitwise_not(const Value& x) {
  return arithmetic("bitwise_not", x, OperandTypes::Bits, [](Operands e) { return ~e[0]; });
}

Value bitwise_left_shift(const Value& a, const Value& b) {
  return arithmetic("bitwise_left_shift", {a, b}, OperandTypes::Integers, [](Operands e) {
    return select(shifts_within(e[1]), e[0] << e[1], literal(e[0], 0));
  });
}

Value bitwise_right_shift(const Value& a, const Value& b) {
  return arithmetic("bitwise_right_shift", {a, b}, OperandTypes::Integers, [](Operands e) {
    return select(shifts_within(e[1]), e[0] >> e[1], -cast(lt(e[0], 0), e[0]->type));
  });
}

}  // namespace detfuse
