#include "ir/core/simplify.h"

#include <cmath>

#include "ir/core/surrogate.h"

namespace detfuse::ir {
namespace {

bool is_const(Expr e) { return e.is(Op::Const); }
bool is_real(Expr e, double value) { return is_const(e) && e->imm == Number::of(value).bits; }
bool adds_const(Expr e) { return e.is(Op::Add) && is_const(e[1]); }

/// Whether 0 <= a < b is plain to see.
bool below(Expr a, Expr b) {
  return a->range.min >= 0 && (a->range.max < b->range.min || (a.is(Op::Var) && a[1] == b));
}

Expr fold_constants(const Node& node) {
  llvm::SmallVector<Number, 3> values;
  for (const Expr operand : node.operands) values.push_back({operand->imm});
  return node.context->constant(
      apply(node.op, node.type, node.operands[0]->type, node.imm, {values.data(), values.size()}),
      node.type);
}

/// Constants move outward and to the right, where they merge.
Expr integer_add(Expr a, Expr b) {
  if (is_const(a)) return b + a;
  if (b.equals(0)) return a;
  if (adds_const(a)) return is_const(b) ? a[0] + (a[1] + b) : (a[0] + b) + a[1];
  if (adds_const(b)) return (a + b[0]) + b[1];
  if (a.is(Op::Sub) && a[1] == b) return a[0];
  if (b.is(Op::Sub) && b[1] == a) return b[0];
  if (b.is(Op::Neg)) return a - b[0];
  if (a.is(Op::Neg) && !is_const(b)) return b - a[0];
  if (a.is(Op::Mul) && a[0].is(Op::Div) && b.is(Op::Mod) && a[0][0] == b[0] && a[0][1] == b[1] &&
      a[1] == b[1]) {
    return b[0];
  }
  return {};
}

Expr integer_sub(Expr a, Expr b) {
  if (a == b) return literal(a, 0);
  if (is_const(b)) return a + -b;
  if (is_const(a)) return -b + a;
  if (adds_const(a)) return (a[0] - b) + a[1];
  if (adds_const(b)) return (a - b[0]) - b[1];
  if (a.is(Op::Add) && a[1] == b) return a[0];
  if (a.is(Op::Add) && a[0] == b) return a[1];
  if (b.is(Op::Sub) && b[0] == a) return b[1];
  if (b.is(Op::Neg)) return a + b[0];
  return {};
}

Expr integer_mul(Expr a, Expr b) {
  if (is_const(a)) return b * a;
  if (b.equals(0)) return b;
  if (b.equals(1)) return a;
  if (b.equals(-1)) return -a;
  if (is_const(b) && a.is(Op::Mul) && is_const(a[1])) return a[0] * (a[1] * b);
  return {};
}

Expr integer_division(Op op, Expr a, Expr b) {
  const auto answer = [op](Expr quotient, Expr rest) { return op == Op::Div ? quotient : rest; };
  if (b.equals(1)) return answer(a, literal(a, 0));
  if (b.equals(0) || below(a, b)) return answer(literal(a, 0), a);
  if (a.is(Op::Add) && a->bounded() && a[0].is(Op::Mul) && a[0][1] == b && below(a[1], b)) {
    return answer(a[0][0], a[1]);
  }
  return {};
}

Expr integer_extreme(Op op, Expr a, Expr b) {
  if (a == b) return a;
  if (a->range.max <= b->range.min) return op == Op::Min ? a : b;
  if (b->range.max <= a->range.min) return op == Op::Min ? b : a;
  if (a.is(op) && (a[0] == b || a[1] == b)) return a;
  if (b.is(op) && (b[0] == a || b[1] == a)) return b;
  // These two keep the size of a slice of a slice from nesting ever deeper.
  if (is_const(a) && b.is(op) && is_const(b[0])) return binary(op, binary(op, a, b[0]), b[1]);
  if (op == Op::Max && a.equals(0) && b->uniform && adds_const(b) && b[1]->imm < 0 &&
      b[0].is(Op::Max) && b[0][0].equals(0) &&
      b[0][1]->range.min > Interval::of(a->type).min - b[1]->imm) {
    return max(a, b[0][1] + b[1]);
  }
  return is_const(b) ? binary(op, b, a) : Expr();
}

Expr integer_comparison(Op op, Expr a, Expr b) {
  Context& context = *a->context;
  const Interval x = a->range;
  const Interval y = b->range;
  if (a == b) return context.boolean(op == Op::Eq || op == Op::Le);
  if (x.max < y.min || below(a, b)) return context.boolean(op != Op::Eq);
  if (x.min > y.max || below(b, a)) return context.boolean(op == Op::Ne);
  if (op == Op::Le && x.max <= y.min) return context.boolean(true);
  if (op == Op::Lt && x.min >= y.max) return context.boolean(false);
  return {};
}

Expr bitwise(Op op, Expr a, Expr b) {
  if (is_const(a)) return binary(op, b, a);
  if (a == b) return op == Op::Xor ? literal(a, 0) : a;
  if (b.equals(0)) return op == Op::And ? b : a;
  if (a->type == DType::Bool && is_const(b)) {
    if (op == Op::Xor) return ~a;
    return op == Op::And ? a : b;
  }
  if (op != Op::Xor && a.is(op) && (a[0] == b || a[1] == b)) return a;
  return {};
}

Expr negation(Expr a) {
  if (a.is(Op::Not)) return a[0];
  if (a.is(Op::Eq)) return ne(a[0], a[1]);
  if (a.is(Op::Ne)) return eq(a[0], a[1]);
  if ((a.is(Op::Lt) || a.is(Op::Le)) && !is_float(a[0]->type)) {
    return a.is(Op::Lt) ? le(a[1], a[0]) : lt(a[1], a[0]);
  }
  return {};
}

Expr float_arithmetic(Op op, Expr a, Expr b) {
  if (op == Op::Sub && is_real(b, 0.0)) return a;
  if (op == Op::Mul && is_real(a, 1.0)) return b;
  if (op == Op::Mul && is_real(b, 1.0)) return a;
  if ((op == Op::Min || op == Op::Max) && a == b) return a;
  if (op == Op::Div && is_const(b)) {
    // The reciprocal of a power of two is exact.
    const double divisor = Number{b->imm}.real();
    int exponent = 0;
    if (std::abs(std::frexp(divisor, &exponent)) == 0.5 && std::abs(exponent) < 100) {
      return a * (1 / divisor);
    }
  }
  return {};
}

Expr selection(Expr condition, Expr a, Expr b) {
  if (is_const(condition)) return condition.equals(1) ? a : b;
  if (a == b) return a;
  if (condition.is(Op::Not)) return select(condition[0], b, a);
  if (a.is(Op::Select) && a[0] == condition) return select(condition, a[1], b);
  if (b.is(Op::Select) && b[0] == condition) return select(condition, a, b[2]);
  if (a->type == DType::Bool && (is_const(a) || is_const(b)))
    return (condition & a) | (~condition & b);
  return {};
}

/// Whether every value of `from` is one of `to`.
bool widens(DType from, DType to) {
  if (is_float(from) != is_float(to)) return false;
  return is_float(from) ? size_of(to) > size_of(from) : holds_all_of(to, from);
}

Expr conversion(Expr a, DType type) {
  if (a->type == type) return a;
  if (type == DType::Bool) return ne(is_half(a->type) ? cast(a, DType::Float32) : a, 0);
  // Back ends convert the half types to and from float32 only.
  if ((is_half(type) || is_half(a->type)) && type != DType::Float32 && a->type != DType::Float32) {
    return cast(cast(a, DType::Float32), type);
  }
  if (a.is(Op::Cast) && widens(a[0]->type, a->type) &&
      (a[0]->type == type || !is_half(a[0]->type))) {
    return cast(a[0], type);
  }
  if (a.is(Op::Cast) && is_small_integer(a->type) && a[0]->type == DType::Int32 &&
      a[0]->range.within(Interval::of(a->type))) {
    return cast(a[0], type);
  }
  return {};
}

Expr access(const Node& node) {
  const size_t count = node.operands.size();
  const Expr mask = node.operands[count - 2];
  const Expr fill = node.operands[count - 1];
  if (mask.equals(0)) return fill;
  if (!mask.equals(1) || (is_const(fill) && fill->imm == 0)) return {};
  Exprs operands(node.operands.begin(), node.operands.end());
  operands.back() = literal(fill, 0);
  return node.context->make(node.op, node.type, operands, node.imm, node.tensor);
}

/// A Reduce whose range is plainly empty, as many are once a mask on an unrolled axis bounds them.
Expr loop_result(const Node& node) {
  const Expr loop = node.operands[0];
  const Expr var = loop[0];
  if (!loop.is(Op::Reduce) || var[1]->range.max > var[0]->range.min) return {};
  const Combiner combiner = terms_of(loop)[node.imm].combiner;
  return is_arg(combiner) ? var[0]
                          : node.context->constant(identity(combiner, node.type), node.type);
}

}  // namespace

Expr simplify(const Node& node) {
  const auto operands = node.operands;
  if (operands.empty() || node.op == Op::Var) return {};
  if (node.uniform && llvm::all_of(operands, is_const)) return fold_constants(node);
  if (!is_float(node.type) && node.range.min == node.range.max) {
    return node.context->integer(node.range.min, node.type);
  }
  const Expr a = operands[0];
  const Expr b = operands.size() > 1 ? operands[1] : Expr();
  const bool real = is_float(a->type);
  switch (node.op) {
    case Op::Add: return real ? Expr() : integer_add(a, b);
    case Op::Sub: return real ? float_arithmetic(node.op, a, b) : integer_sub(a, b);
    case Op::Mul: return real ? float_arithmetic(node.op, a, b) : integer_mul(a, b);
    case Op::Div:
    case Op::Mod: return real ? float_arithmetic(node.op, a, b) : integer_division(node.op, a, b);
    case Op::Min:
    case Op::Max:
      if (node.type == DType::Bool) return node.op == Op::Min ? a & b : a | b;
      return real ? float_arithmetic(node.op, a, b) : integer_extreme(node.op, a, b);
    case Op::And:
    case Op::Or:
    case Op::Xor: return bitwise(node.op, a, b);
    case Op::Shl:
    case Op::Shr: return b.equals(0) ? a : Expr();
    case Op::Not: return negation(a);
    case Op::Neg:
      if (!real && adds_const(a)) return -a[0] - a[1];
      return a.is(Op::Neg) ? a[0] : Expr();
    case Op::Abs: return !real && a->range.min >= 0 ? a : Expr();
    case Op::Eq:
    case Op::Ne:
    case Op::Lt:
    case Op::Le: return real ? Expr() : integer_comparison(node.op, a, b);
    case Op::Select: return has_surrogate(node) ? Expr() : selection(a, b, operands[2]);
    case Op::Cast: return conversion(a, node.type);
    case Op::Load:
    case Op::Read: return access(node);
    case Op::Item: return b == operands[2] ? b : Expr();
    case Op::Result: return loop_result(node);
    case Op::Const:
    case Op::Symbol:
    case Op::Var:
    case Op::Carry:
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
    case Op::Trunc:
    case Op::Sqrt:
    case Op::Fma:
    case Op::Math:
    case Op::Bitcast:
    case Op::Reduce:
    case Op::Fold: break;
  }
  return {};
}

}  // namespace detfuse::ir
