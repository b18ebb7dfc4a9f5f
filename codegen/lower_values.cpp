#include <bit>

#include "codegen/arithmetic.h"
#include "codegen/lowering.h"
#include "codegen/quotients.h"
#include "ir/core/builder.h"
#include "ir/core/math.h"
#include "ir/core/printer.h"
#include "ir/passes/division.h"
#include "ir/support/error.h"

namespace detfuse::codegen {

using namespace ir;

namespace {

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

/// A GPU's float32 minimum and maximum pass NaN on, but put -0 below 0. Whether that cannot show.
bool orders_zeros_alike(Expr e) {
  const auto is_nonzero = [](Expr x) { return x.is(Op::Const) && Number{x->imm}.real() != 0; };
  return llvm::any_of(e->operands, is_nonzero) || !may_be_negative_zero(e[e.is(Op::Min) ? 0 : 1]);
}

}  // namespace

bool Lowering::is_narrow(Expr e) const {
  if (e->type != DType::Int64) return false;
  return e->range.within({-(1 << 30), 1 << 30}) ||
         (width_ == IndexWidth::Narrow &&
          (e->bounded() || e->range.within(Interval::of(DType::Int32))));
}

void Lowering::watch(Expr e) {
  if (e->bounded() && !e->range.within({-(1 << 30), 1 << 30})) watched_.insert(e);
}

Lowering::Depth Lowering::depth_of(Expr e) const {
  Depth depth = pinned_.contains(e) ? statement_depth_ : 0;
  for (const Expr var : e->vars) {
    const auto found = bindings_.find(var);
    ensure(found != bindings_.end(), "an index is not bound");
    depth = std::max(depth, b_.depth_of(found->second.value));
  }
  return depth;
}

Value Lowering::valid_lanes(llvm::ArrayRef<Expr> exprs) {
  Values masks;
  for (const Expr e : exprs) {
    for (const Expr var : e->vars) {
      const Value valid = bindings_[var].valid;
      if (valid && !llvm::is_contained(masks, valid)) masks.push_back(valid);
    }
  }
  Value all;
  for (const Value mask : masks) all = b_.both(all, mask);
  return all;
}

const Values* Lowering::find_known(Expr e) const {
  const auto found = known_.find(e);
  if (found == known_.end() || b_.serial(found->second.depth) != found->second.serial ||
      (found->second.epoch != epoch_ && pinned_.contains(e)))
    return nullptr;
  return &found->second.values;
}

void Lowering::remember(Expr e, Values values) {
  Depth depth = depth_of(e);
  for (const Value value : values) depth = std::max(depth, b_.depth_of(value));
  known_[e] = {std::move(values), depth, b_.serial(depth), epoch_};
}

Value Lowering::parameter(Parameter parameter) {
  const void* subject =
      parameter.tensor ? static_cast<const void*>(parameter.tensor) : parameter.value.get();
  Value& value = parameters_[{parameter.kind, subject, parameter.type.element}];
  if (value) return value;
  std::vector<Parameter>& parameters = b_.function().parameters;
  parameters.push_back(parameter);
  return value = b_.pure({.opcode = Opcode::Argument,
                          .type = parameter.type,
                          .imm = std::ssize(parameters) - 1});
}

Value Lowering::value(Expr e, DType type) {
  if (e.is(Op::Const)) return b_.constant({e->imm}, type);
  if (!e->uniform) return b_.convert(value(e), type);
  if (type != e->type) watch(e);
  return parameter({.value = e, .type = {type}});
}

Value Lowering::value(Expr e) {
  if (e->uniform) return value(e, storage_type(e));
  if (e.is(Op::Var)) {
    ensure(bindings_.count(e) != 0, "an index is not bound");
    return bindings_[e].value;
  }
  if (const Values* known = find_known(e)) return known->front();
  const Value result = b_.convert(compute(e), storage_type(e));
  const bool grows = e.is(Op::Add) || e.is(Op::Sub) || e.is(Op::Mul);
  const bool narrows = e.is(Op::Item) || e.is(Op::Mod) || e.is(Op::Min) || e.is(Op::Max);
  if (grows || (narrows && is_narrow(e))) watch(e);
  remember(e, {result});
  return result;
}

Value Lowering::compute(Expr e) {
  if (e.is(Op::Read)) return read(e);
  if (e.is(Op::Item)) return table_entry(e->tensor, e[0], e->imm);
  if (e.is(Op::Result)) return results(e[0])[e->imm];
  if (e.is(Op::Math) && e->type == DType::Float32) return value(expand_math(e));
  if (e.is(Op::Bitcast)) return b_.bitcast(value(e[0], e[0]->type), {e->type});
  if (e.is(Op::Cast)) {
    if (target_.is_cuda() && e[0]->type == DType::Float32 && e->type == DType::Int32)
      return b_.convert(value(e[0]), e->type);
    return convert(b_, value(e[0]), is_float(e[0]->type) ? e->type : storage_type(e),
                   target_.converts_half);
  }
  if (e.is(Op::Div) && is_float(e->type) && target_.has_fma()) {
    if (const Expr cheaper = divide_by_multiplying(e)) return value(cheaper);
    if (e->type == DType::Float32 && b_.lanes_of(value(e[1])) == 1 &&
        b_.lanes_of(value(e[0])) >= target_.vector_bytes) {
      const Value x = value(e[0]);
      const Value y = value(e[1]);
      Value quotient;
      b_.at(std::max(b_.depth_of(x), b_.depth_of(y)),
            [&] { quotient = divide_by_shared(b_, x, y); });
      return quotient;
    }
  }
  if (const Value index = clamped_coordinate(e)) return index;
  if (const Value passes = threshold_test(e)) return passes;
  return compute_arithmetic(e);
}

/// A comparison of a uniform value with a float32 quotient that nothing else needs. Null for any
/// other expression.
Value Lowering::threshold_test(Expr e) {
  if ((!e.is(Op::Lt) && !e.is(Op::Le)) || e[0]->type != DType::Float32) return {};
  const bool above = e[0]->uniform;
  const Expr quotient = e[above ? 1 : 0];
  const Expr threshold = e[above ? 0 : 1];
  if (!threshold->uniform || quotient_uses_.lookup(quotient) != 1 ||
      divide_by_multiplying(quotient)) {
    return {};
  }
  const Values operands{value(quotient[0]), value(quotient[1]), value(threshold)};
  Value passes;
  b_.at(std::max(b_.depth_of(operands[0]), b_.depth_of(operands[1])), [&] {
    passes = compare_quotient(b_, operands[0], operands[1], operands[2], above,
                              e.is(Op::Lt) ? Opcode::Lt : Opcode::Le);
  });
  return passes;
}

/// min(hi, max(lo, int32(x))), the way a coordinate becomes an index, clamped before it is
/// converted. That leaves no special case for the conversion. Null for any other expression.
Value Lowering::clamped_coordinate(Expr e) {
  constexpr int64_t kExact = 1 << 24;
  if (!e.is(Op::Min) || !is_narrow(e[0]) || !e[0]->bounded() || !e[1].is(Op::Max)) return {};
  const Expr lo = e[1][0];
  const Expr whole = e[1][1];
  if (!lo.is(Op::Const) || !lo->range.within({0, kExact}) || !whole.is(Op::Cast) ||
      !whole[0].is(Op::Cast) || whole[0]->type != DType::Int32 || !is_float(whole[0][0]->type)) {
    return {};
  }
  if (target_.is_cuda() && whole[0][0]->type == DType::Float32) return {};
  const bool constant = e[0].is(Op::Const) && e[0]->range.within({lo->imm, kExact});
  const double most = constant ? static_cast<double>(e[0]->imm) : peak_limit(IndexWidth::Narrow);
  const Value index = convert_clamped(b_, value(whole[0][0]), static_cast<double>(lo->imm), most);
  return constant ? index : extreme(b_, true, value(e[0], DType::Int32), index);
}

Value Lowering::quotient(Expr e, DType type) {
  const Value x = value(e[0], type);
  const Interval divisor = e[1]->range;
  if (type != DType::Int32 || !e[1]->uniform || e[1].is(Op::Const) || divisor.min < 0) {
    return floor_divide(b_, x, value(e[1], type), e[0]->range, divisor);
  }
  const auto part = [&](Parameter::Kind kind) {
    return parameter({.kind = kind, .value = e[1], .type = {DType::Int32}});
  };
  const Value multiplier = part(Parameter::Kind::Multiplier);
  const Value result =
      divide_by_magic(b_, x, e[0]->range, multiplier, part(Parameter::Kind::Shift));
  // The magic for 0 gives -1 where the dividend is negative.
  if (divisor.min > 0 || e[0]->range.min >= 0) return result;
  return b_.select(value(eq(e[1], 0)), b_.like(result, 0), result);
}

Value Lowering::remainder(Expr e, Value x, Value y) {
  const int64_t period = e[1].is(Op::Const) ? e[1]->imm : 0;
  if (period > 0 && std::has_single_bit(static_cast<uint64_t>(period)))
    return b_.op(Opcode::And, x, period - 1);
  const Value rest =
      b_.op(Opcode::Sub, {x, b_.op(Opcode::Mul, {quotient(e, b_.type_of(x).element), y})});
  // Lanes that count up repeat their remainders, and on a GPU each distinct lane costs.
  const Binding binding = bindings_.lookup(e[0]);
  if (period <= 0 || !target_.is_cuda() || !binding.head || binding.spacing != 0) return rest;
  return b_.shuffle({rest}, b_.lanes_of(rest), [&](int i) { return static_cast<int>(i % period); });
}

Value Lowering::compute_arithmetic(Expr e) {
  using enum Opcode;
  const auto operands = e->operands.drop_front(e.is(Op::Select) ? 1 : 0);
  DType type = operands[0]->type;
  const bool counts_past_31 = (e.is(Op::Shl) || e.is(Op::Shr)) && !e[1]->range.within({0, 31});
  if (llvm::all_of(operands, [&](Expr operand) { return is_narrow(operand); }) &&
      (e->type == DType::Bool || is_narrow(e)) && !counts_past_31) {
    type = DType::Int32;
  }
  const bool real = is_float(type);
  if (e.is(Op::Div) && !real) return quotient(e, type);

  Values v;
  for (const Expr operand : operands) v.push_back(value(operand, type));
  const auto count = [&] {
    const int most = 8 * size_of(type) - 1;
    return e[1].is(Op::Const) ? b_.integer(e[1]->imm & most, type) : b_.op(And, v[1], most);
  };
  const auto negated = [&] { return real ? b_.op(Neg, v) : b_.op(Sub, {b_.like(v[0], 0), v[0]}); };
  const auto compare = [&](Opcode opcode) {
    if (type != DType::Bool) return b_.op(opcode, v);
    return b_.op(opcode, {b_.convert(v[0], DType::Int32), b_.convert(v[1], DType::Int32)});
  };
  switch (e->op) {
    case Op::Add: return b_.op(Add, v);
    case Op::Sub: return b_.op(Sub, v);
    case Op::Mul: return b_.op(Mul, v);
    case Op::Div: return b_.op(Div, v);
    case Op::Mod: return remainder(e, v[0], v[1]);
    case Op::Min:
    case Op::Max:
      if (target_.is_cuda() && (type == DType::Int32 || type == DType::Int64))
        return b_.op(e.is(Op::Min) ? AtMost : AtLeast, v);
      if (target_.is_cuda() && type == DType::Float32 && orders_zeros_alike(e))
        return b_.call(e.is(Op::Min) ? "minimum" : "maximum", v, true);
      return extreme(b_, e.is(Op::Min), v[0], v[1]);
    case Op::And: return b_.op(And, v);
    case Op::Or: return b_.op(Or, v);
    case Op::Xor: return b_.op(Xor, v);
    case Op::Shl: return b_.op(Shl, {v[0], count()});
    case Op::Shr: return b_.op(Shr, {v[0], count()});
    case Op::Not: return b_.op(Xor, v[0], type == DType::Bool ? 1 : -1);
    case Op::Neg: return negated();
    case Op::Abs:
      return real ? b_.call("fabs", v, true) : b_.select(b_.op(Lt, v[0], 0), negated(), v[0]);
    case Op::Round: return b_.call("rint", v, true);
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::Sqrt:
    case Op::Fma: return b_.call(std::string(name_of(e->op)), v, true);
    case Op::Math: return b_.call(std::string(name_of(static_cast<MathFn>(e->imm))), v, false);
    case Op::Eq: return compare(Eq);
    case Op::Ne: return compare(Ne);
    case Op::Lt: return compare(Lt);
    case Op::Le: return compare(Le);
    case Op::Select: return b_.select(value(e[0]), v[0], v[1]);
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

}  // namespace detfuse::codegen
