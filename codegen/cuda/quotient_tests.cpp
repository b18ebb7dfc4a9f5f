#include "codegen/cuda/quotient_tests.h"

#include <cmath>

#include "codegen/passes/rewrite.h"

namespace detfuse::codegen {

using enum Opcode;

namespace {

// For a positive y, x - threshold * y has the sign of x / y - threshold. Rounding the quotient can
// close that gap only if it is within 2^-24 of the quotient, or among the subnormals, or if the
// threshold is infinite. Only near those cases does this divide.
Value expand_quotient_test(Builder& b, const Instruction& test) {
  const Value x = test.operands[0];
  const Value y = test.operands[1];
  const Value threshold = test.operands[2];
  const auto size = [&](Value v) { return b.exact_call("fabs", {v}); };
  const auto number = [&](double value) { return b.constant_like(x, value); };
  const auto compare = [&](Value left, Value right) {
    if ((test.imm & kAbove) != 0) std::swap(left, right);
    return b.op((test.imm & kOrEqual) != 0 ? Le : Lt, {left, right});
  };
  const Value gap = b.exact_call("fma", {b.op(Neg, {threshold}), y, x});
  const Value margin =
      b.exact_call("fma", {size(x), number(0x1p-20), b.op(Mul, {y, number(0x1p-100)})});
  const Value clear =
      b.and_masks(b.and_masks(b.op(Lt, {number(0), y}), b.op(Lt, {margin, size(gap)})),
                  b.op(Lt, {size(threshold), number(INFINITY)}));
  const Value result = b.variable(compare(gap, number(0)));
  b.branch(b.any(b.logical_not(clear)), [&] {
    b.set(result, compare(b.op(Div, {x, y}), threshold));
  });
  return b.get(result);
}

}  // namespace

Function expand_quotient_tests(Function function) {
  return rewrite(std::move(function), {CompareQuotient}, expand_quotient_test);
}

}  // namespace detfuse::codegen
