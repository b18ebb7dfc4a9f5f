#include "codegen/translate/arithmetic.h"

#include <bit>

#include "codegen/loop_ir/min_max.h"
#include "ir/core/builder.h"
#include "ir/core/math.h"
#include "ir/core/printer.h"
#include "ir/passes/division.h"
#include "ir/support/error.h"

namespace detfuse::codegen {

using namespace ir;
using enum Opcode;

namespace {

/// Every integer up to this is a float32.
constexpr int64_t kExactInFloat32 = 1 << 24;

bool may_be_negative_zero(Expr e, int effort = 6) {
  const auto may = [&](Expr operand) { return may_be_negative_zero(operand, effort - 1); };
  if (e.is(Op::Const)) return e->imm == Number::of(-0.0).bits;
  if (effort == 0) return true;
  if (e.is(Op::Cast)) return is_float(e[0]->type);
  if (e.is(Op::Add)) return may(e[0]) && may(e[1]);
  if (e.is(Op::Sub)) return may(e[0]) && (!e[1].is(Op::Const) || e[1]->imm == 0);
  if (e.is(Op::Min) || e.is(Op::Max) || e.is(Op::Select))
    return llvm::any_of(e->operands.take_back(2), may);
  return !e.is(Op::Abs);
}

/// Whether a Min or a Max of floats gives the same if -0 counts as less than 0.
bool zero_signs_agree(Expr e) {
  const auto is_nonzero = [](Expr x) { return x.is(Op::Const) && Number{x->imm}.real() != 0; };
  return llvm::any_of(e->operands, is_nonzero) || !may_be_negative_zero(e[e.is(Op::Min) ? 0 : 1]);
}

Value translate_cast(Translation& t, Expr e) {
  const DType from = e[0]->type;
  const DType to = is_float(from) ? e->type : t.types.storage_type(e);
  const Value x = t.value(e[0]);
  const bool has_special_cases = (is_float(from) && !is_float(to)) || is_half(from) || is_half(to);
  return has_special_cases ? t.b.pseudo(Cast, to, {x}) : t.b.convert(x, to);
}

/// A Div of floats in a way that is cheaper given FMA; null if there is none.
Value divide_with_fma(Translation& t, Expr e) {
  if (const Expr cheaper = divide_by_multiplying(e)) return t.value(cheaper);
  if (e->type != DType::Float32 || t.b.lanes_of(t.value(e[1])) > 1 ||
      t.b.lanes_of(t.value(e[0])) < t.target.vector_bytes) {
    return {};
  }
  return t.b.pseudo(DivByScalar, e->type, {t.value(e[0]), t.value(e[1])});
}

/// The quotient of the operands of an integer Div or Mod.
Value floor_quotient(Translation& t, Expr e, DType type) {
  Builder& b = t.b;
  const Value x = t.value(e[0], type);
  const int64_t signs =
      (e[0]->range.min < 0 ? kSignedDividend : 0) | (e[1]->range.min < 0 ? kSignedDivisor : 0);
  const bool by_size = e[1]->uniform && !e[1].is(Op::Const) && e[1]->range.min >= 0;
  if (type != DType::Int32 || !by_size)
    return b.pseudo(FloorDiv, type, {x, t.value(e[1], type)}, signs);
  const auto magic = [&](Parameter::Kind kind) {
    return b.argument({.kind = kind, .value = e[1], .type = {DType::Int32}});
  };
  const Value result =
      b.pseudo(MagicDiv, type,
               {x, magic(Parameter::Kind::Multiplier), magic(Parameter::Kind::Shift)}, signs);
  // The magic for 0 gives -1 where the dividend is negative.
  if (e[1]->range.min > 0 || e[0]->range.min >= 0) return result;
  return b.select(t.value(eq(e[1], 0)), b.constant_like(result, 0), result);
}

Value floor_remainder(Translation& t, Expr e, Value x, Value y) {
  if (e[1].is(Op::Const) && e[1]->imm > 0 && std::has_single_bit(static_cast<uint64_t>(e[1]->imm)))
    return t.b.op(And, x, e[1]->imm - 1);
  return t.b.op(Sub, {x, t.b.op(Mul, {floor_quotient(t, e, t.b.type_of(x).element), y})});
}

/// The type that `e` is computed in. `operands` leave out a Select's condition.
DType operand_type(const IndexTypes& types, Expr e, llvm::ArrayRef<Expr> operands) {
  const bool counts_past_31 = (e.is(Op::Shl) || e.is(Op::Shr)) && !e[1]->range.within({0, 31});
  const bool narrow = llvm::all_of(operands, [&](Expr x) { return types.is_narrow(x); }) &&
                      (e->type == DType::Bool || types.is_narrow(e)) && !counts_past_31;
  return narrow ? DType::Int32 : operands[0]->type;
}

}  // namespace

Value translate_arithmetic(Translation& t, Expr e) {
  Builder& b = t.b;
  if (e.is(Op::Math) && e->type == DType::Float32) return t.value(expand_math(e));
  if (e.is(Op::Bitcast)) return b.bitcast(t.value(e[0], e[0]->type), {e->type});
  if (e.is(Op::Cast)) return translate_cast(t, e);

  const auto operands = e->operands.drop_front(e.is(Op::Select) ? 1 : 0);
  const DType type = operand_type(t.types, e, operands);
  const bool real = is_float(type);
  if (e.is(Op::Div) && !real) return floor_quotient(t, e, type);
  if (e.is(Op::Div) && t.target.has_fma()) {
    if (const Value quotient = divide_with_fma(t, e)) return quotient;
  }

  Values v;
  for (const Expr operand : operands) v.push_back(t.value(operand, type));
  const auto count = [&] {
    const int most = 8 * size_of(type) - 1;
    return e[1].is(Op::Const) ? b.integer(e[1]->imm & most, type) : b.op(And, v[1], most);
  };
  const auto negated = [&] {
    return real ? b.op(Neg, v) : b.op(Sub, {b.constant_like(v[0], 0), v[0]});
  };
  const auto compare = [&](Opcode opcode) {
    if (type != DType::Bool) return b.op(opcode, v);
    return b.op(opcode, {b.convert(v[0], DType::Int32), b.convert(v[1], DType::Int32)});
  };
  switch (e->op) {
    case Op::Add: return b.op(Add, v);
    case Op::Sub: return b.op(Sub, v);
    case Op::Mul: return b.op(Mul, v);
    case Op::Div: return b.op(Div, v);
    case Op::Mod: return floor_remainder(t, e, v[0], v[1]);
    case Op::Min:
    case Op::Max:
      return b.pseudo(e.is(Op::Min) ? Min : Max, type, v,
                      real && zero_signs_agree(e) ? kZeroSignsAgree : 0);
    case Op::And: return b.op(And, v);
    case Op::Or: return b.op(Or, v);
    case Op::Xor: return b.op(Xor, v);
    case Op::Shl: return b.op(Shl, {v[0], count()});
    case Op::Shr: return b.op(Shr, {v[0], count()});
    case Op::Not: return b.op(Xor, v[0], type == DType::Bool ? 1 : -1);
    case Op::Neg: return negated();
    case Op::Abs:
      return real ? b.exact_call("fabs", v) : b.select(b.op(Lt, v[0], 0), negated(), v[0]);
    case Op::Round: return b.exact_call("rint", v);
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::Sqrt:
    case Op::Fma: return b.exact_call(std::string(name_of(e->op)), v);
    case Op::Math: return b.library_call(std::string(name_of(static_cast<MathFn>(e->imm))), v);
    case Op::Eq: return compare(Eq);
    case Op::Ne: return compare(Ne);
    case Op::Lt: return compare(Lt);
    case Op::Le: return compare(Le);
    case Op::Select: return b.select(t.value(e[0]), v[0], v[1]);
    case Op::Const:
    case Op::Symbol:
    case Op::Var:
    case Op::Carry:
    case Op::Cast:
    case Op::Bitcast:
    case Op::Load:
    case Op::Read:
    case Op::Item:
    case Op::Reduce:
    case Op::Fold:
    case Op::Result: break;
  }
  internal_error("cannot lower " + to_string(e));
}

std::optional<ClampedCast> match_clamped_cast(const Translation& t, Expr e) {
  if (!e.is(Op::Min) || !t.types.is_narrow(e[0]) || !e[0]->bounded() || !e[1].is(Op::Max))
    return std::nullopt;
  const Expr lo = e[1][0];
  const Expr whole = e[1][1];
  if (!lo.is(Op::Const) || !lo->range.within({0, kExactInFloat32}) || !whole.is(Op::Cast) ||
      !whole[0].is(Op::Cast) || whole[0]->type != DType::Int32 || !is_float(whole[0][0]->type)) {
    return std::nullopt;
  }
  return ClampedCast{whole[0][0], lo, e[0]};
}

Value translate_clamped_cast(Translation& t, const ClampedCast& cast) {
  Builder& b = t.b;
  const bool exact =
      cast.hi.is(Op::Const) && cast.hi->range.within({cast.lo->imm, kExactInFloat32});
  const double most = exact ? static_cast<double>(cast.hi->imm) : peak_limit(IndexWidth::Narrow);
  const Value x = t.value(cast.x);
  // This takes NaN to `lo` too.
  const Value floored = b.op(NativeMax, {x, b.constant_like(x, static_cast<double>(cast.lo->imm))});
  const Value index = b.convert(b.op(NativeMin, {floored, b.constant_like(x, most)}), DType::Int32);
  return exact ? index : min_max_by_selects(b, Min, t.value(cast.hi, DType::Int32), index);
}

}  // namespace detfuse::codegen
