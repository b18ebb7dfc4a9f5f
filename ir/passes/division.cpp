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
  if (is_integer(e->type) && (e->range.within({0, 255}) || e->range.within({-128, 127}))) {
    for (int64_t byte = e->range.min; byte <= e->range.max; ++byte) values.push_back({byte});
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

/// `function` of `e`, if that only picks among constants, so that it takes nothing at run time.
Expr of_constants(Expr e, Expr (*function)(Expr)) {
  if (e.is(Op::Const)) return function(e);
  const Expr a = e.is(Op::Select) ? of_constants(e[1], function) : Expr();
  const Expr b = a ? of_constants(e[2], function) : Expr();
  return b ? select(e[0], a, b) : Expr();
}

}  // namespace

Expr divide_by_multiplying(Expr quotient) {
  const DType type = quotient->type;
  int steps = kMaxSteps;
  const Numbers divisors = values_of(quotient[1], steps);
  const Expr inverse =
      divisors.empty() ? Expr() : of_constants(quotient[1], [](Expr c) { return 1 / c; });
  const Numbers dividends = inverse ? values_of(quotient[0], steps) : Numbers();
  if (dividends.empty() || dividends.size() * divisors.size() > kMaxValues) return {};

  const auto of = [type](Op op, Number a, Number b = {}, Number c = {}) {
    return apply(op, type, type, 0, std::array{a, b, c});
  };
  // Whether each of the two ways gives every quotient.
  bool in_parts = true;
  bool corrected = true;
  for (const Number y : divisors) {
    const Number r = of(Op::Div, Number::of(1), y);
    const Number low = of(Op::Mul, of(Op::Fma, of(Op::Neg, r), y, Number::of(1)), r);
    for (const Number x : dividends) {
      const Number exact = of(Op::Div, x, y);
      const Number guess = of(Op::Mul, x, r);
      in_parts &= of(Op::Fma, x, r, of(Op::Mul, x, low)) == exact;
      corrected &= of(Op::Fma, of(Op::Fma, of(Op::Neg, guess), y, x), r, guess) == exact;
    }
  }
  const Expr x = quotient[0];
  const Expr y = quotient[1];
  if (in_parts) {
    const auto low_part = [](Expr c) { return fma(-(1 / c), c, literal(c, 1)) * (1 / c); };
    return fma(x, inverse, x * of_constants(y, low_part));
  }
  return corrected ? fma(fma(-(x * inverse), y, x), inverse, x * inverse) : Expr();
}

}  // namespace detfuse::ir
