#include "ir/core/interval.h"

#include <algorithm>

#include "ir/core/tensor.h"

namespace detfuse::ir {
namespace {

__extension__ using Wide = __int128;

Interval hull(Interval a, Interval b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }

int64_t floor_quotient(int64_t a, int64_t positive) {
  return a / positive - (a % positive < 0 ? 1 : 0);
}

Interval quotient_range(Interval a, Interval b, Interval any) {
  if (b.min < 0) return any;
  const int64_t least = std::max<int64_t>(b.min, 1);
  const int64_t most = std::max<int64_t>(b.max, 1);
  const Interval range{std::min(floor_quotient(a.min, least), floor_quotient(a.min, most)),
                       std::max(floor_quotient(a.max, least), floor_quotient(a.max, most))};
  return b.min == 0 ? hull(range, {0, 0}) : range;
}

Interval remainder_range(Interval a, Interval b, Interval any) {
  if (b.min > 0) return {0, a.min >= 0 ? std::min(a.max, b.max - 1) : b.max - 1};
  return a.min >= 0 && b.min == 0 ? Interval{0, a.max} : any;
}

Interval symbol_range(SymbolRef::Field field) {
  switch (field) {
    case SymbolRef::Field::Named:
    case SymbolRef::Field::Scalar:
    case SymbolRef::Field::Stride: return {};
    case SymbolRef::Field::Length: return {1, kMaxSize};
    case SymbolRef::Field::Size:
    case SymbolRef::Field::Count:
    case SymbolRef::Field::Rows:
    case SymbolRef::Field::Least:
    case SymbolRef::Field::Most: return {0, kMaxSize};
  }
  return {};
}

Interval result_range(const Node& node, Interval any) {
  const Expr loop = node.operands[0];
  if (!is_arg_result(node)) return any;
  return hull(loop[0]->range, loop[0][0]->range);
}

}  // namespace

Interval Interval::of(DType type) {
  if (type == DType::Bool) return {0, 1};
  if (is_float(type) || type == DType::Int64) return {};
  const int64_t values = int64_t{1} << (8 * size_of(type));
  return is_unsigned(type) ? Interval{0, values - 1} : Interval{-values / 2, values / 2 - 1};
}

std::optional<Interval> arithmetic_range(const Node& node) {
  const Interval a = node.op == Op::Neg ? Interval{0, 0} : node.operands[0]->range;
  const Interval b = node.operands.back()->range;
  Wide least = Wide{a.min} - b.max;
  Wide most = Wide{a.max} - b.min;
  if (node.op == Op::Add) {
    least = Wide{a.min} + b.min;
    most = Wide{a.max} + b.max;
  } else if (node.op == Op::Mul) {
    std::tie(least, most) = std::minmax(
        {Wide{a.min} * b.min, Wide{a.min} * b.max, Wide{a.max} * b.min, Wide{a.max} * b.max});
  }
  const Interval any = Interval::of(node.type);
  if (least < any.min || most > any.max) return std::nullopt;
  return Interval{static_cast<int64_t>(least), static_cast<int64_t>(most)};
}

Interval infer_range(const Node& node) {
  const Interval any = Interval::of(node.type);
  if (is_float(node.type)) return any;
  const auto operand = [&](size_t i) {
    return i < node.operands.size() ? node.operands[i]->range : any;
  };
  const Interval a = operand(0);
  const Interval b = operand(1);
  switch (node.op) {
    case Op::Const: return {node.imm, node.imm};
    case Op::Symbol: return symbol_range(SymbolRef::unpack(node.imm).field);
    case Op::Var: return {a.min, b.max > a.min ? b.max - 1 : a.min};
    case Op::Add:
    case Op::Mul:
      // The runtime refuses a call in which arithmetic on sizes would wrap.
      if (node.bounded() && a.min >= 0 && b.min >= 0) {
        return arithmetic_range(node).value_or(Interval{0, any.max});
      }
      [[fallthrough]];
    case Op::Sub:
    case Op::Neg: return arithmetic_range(node).value_or(any);
    case Op::Div: return quotient_range(a, b, any);
    case Op::Mod: return remainder_range(a, b, any);
    case Op::Min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case Op::Max: return {std::max(a.min, b.min), std::max(a.max, b.max)};
    case Op::And:
      if (a.min < 0 && b.min < 0) return any;
      return {0, std::min(a.min >= 0 ? a.max : any.max, b.min >= 0 ? b.max : any.max)};
    case Op::Shr: return hull(a, {0, 0});
    case Op::Abs:
      if (a.min >= 0) return a;
      return a.min == any.min ? any : Interval{0, std::max(-a.min, a.max)};
    case Op::Select: return hull(b, operand(2));
    case Op::Cast: return !is_float(node.operands[0]->type) && a.within(any) ? a : any;
    case Op::Item: return {b.min, operand(2).max};
    case Op::Result: return result_range(node, any);
    case Op::Carry:
    case Op::Or:
    case Op::Xor:
    case Op::Shl:
    case Op::Not:
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
    case Op::Trunc:
    case Op::Sqrt:
    case Op::Fma:
    case Op::Math:
    case Op::Eq:
    case Op::Ne:
    case Op::Lt:
    case Op::Le:
    case Op::Bitcast:
    case Op::Load:
    case Op::Read:
    case Op::Reduce:
    case Op::Fold: break;
  }
  return any;
}

}  // namespace detfuse::ir
