#include "ir/passes/division.h"

#include <array>
#include <vector>

#include "ir/core/builder.h"

namespace detfuse::ir {
namespace {

constexpr size_t kMaxValues = 4096;
constexpr int kMaxSteps = 24;

using Numbers = std::vector<Number>;

/// Every value that `e` can take, and maybe more; none if there may be too many.
Numbers values_of(Expr e, int& steps) {
  if (e.is(Op::Const)) return {{e->imm}};
  Numbers values;
  if (is_integer(e->type) && size_of(e->type) == 1) {
    const Interval range = Interval::of(e->type);
    for (int64_t byte = range.min; byte <= range.max; ++byte) values.push_back({byte});
    return values;
  }
  const bool binary = e->op >= Op::Add && e->op <= Op::Div;
  if (steps-- <= 0 || !is_float(e->type) || !(binary || e.is(Op::Cast) || e.is(Op::Select)))
    return {};
  const Numbers last = values_of(e->operands.back(), steps);
  const Numbers first = e.is(Op::Cast) ? Numbers(1) : values_of(e[binary ? 0 : 1], steps);
  if (first.empty() || last.empty() || first.size() * last.size() > kMaxValues) return {};
  if (e.is(Op::Select)) {
    llvm::append_range(values, llvm::concat<const Number>(first, last));
    return values;
  }
  for (const Number a : first) {
    for (const Number b : last) {
      values.push_back(binary ? apply(e->op, e->type, e->type, 0, std::array{a, b})
                              : convert(b, e[0]->type, e->type));
    }
  }
  return values;
}

/// 1 / e, if that takes no division at run time.
Expr reciprocal(Expr e) {
  if (e.is(Op::Const)) return 1 / e;
  const Expr a = e.is(Op::Select) ? reciprocal(e[1]) : Expr();
  const Expr b = a ? reciprocal(e[2]) : Expr();
  return b ? select(e[0], a, b) : Expr();
}

}  // namespace

Expr divide_by_multiplying(Expr quotient) {
  const DType type = quotient->type;
  int steps = kMaxSteps;
  const Numbers divisors = values_of(quotient[1], steps);
  const Expr inverse = divisors.empty() ? Expr() : reciprocal(quotient[1]);
  const Numbers dividends = inverse ? values_of(quotient[0], steps) : Numbers();
  if (dividends.empty() || dividends.size() * divisors.size() > kMaxValues) return {};

  const auto of = [type](Op op, Number a, Number b = {}, Number c = {}) {
    return apply(op, type, type, 0, std::array{a, b, c});
  };
  for (const Number y : divisors) {
    const Number r = of(Op::Div, Number::of(1), y);
    for (const Number x : dividends) {
      const Number guess = of(Op::Mul, x, r);
      const Number rest = of(Op::Fma, of(Op::Neg, guess), y, x);
      if (of(Op::Fma, rest, r, guess) != of(Op::Div, x, y)) return {};
    }
  }
  const Expr guess = quotient[0] * inverse;
  return fma(fma(-guess, quotient[1], quotient[0]), inverse, guess);
}

}  // namespace detfuse::ir
