#include "csrc/ops/network/activations.h"

#include <numbers>

#include "csrc/detail/gradient_rules.h"
#include "csrc/detail/logistic.h"
#include "csrc/ops/tensor/composition.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using ir::MathFn;
using Operands = llvm::ArrayRef<Expr>;

/// The first of `operands` is the input, and the others are settings.
Value activation(std::string_view op, llvm::ArrayRef<Value> operands, detail::Formula formula) {
  for (const Value& number : operands.drop_front()) {
    setting(Builder(op, operands), number, "each setting");
  }
  return arithmetic(op, operands, detail::OperandTypes::Floats, formula);
}

Expr held_between(Expr x, Expr lo, Expr hi) { return detail::at_most(detail::at_least(x, lo), hi); }

/// x + 3, held between 0 and 6.
Expr hard_gate(Expr x) { return held_between(x + 3, literal(x, 0), literal(x, 6)); }

/// In float32, formula 7.1.26 of Abramowitz and Stegun, which runs in lanes. Its error of 1.5e-7 is
/// absolute, and so it serves only where 1 is added.
Expr error_function(Expr x) {
  const Expr exact = detail::math(MathFn::Erf, x);
  if (x->type != DType::Float32) return exact;
  const Expr t = 1 / (1 + 0.3275911 * abs(x));
  Expr series = literal(x, 1.061405429);
  for (const double term : {-1.453152027, 1.421413741, -0.284496736, 0.254829592}) {
    series = fma(series, t, literal(x, term));
  }
  const Expr positive = 1 - series * t * detail::math(MathFn::Exp, -(x * x));
  return with_surrogate(select(lt(x, 0), -positive, positive), exact);
}

Expr soft_positive_part(Expr x) { return -detail::log_logistic(-x); }

}  // namespace

Value silu(const Value& x) {
  return activation("silu", x, [](Operands e) { return e[0] * detail::logistic(e[0]); });
}

Value gelu(const Value& x, std::string_view approximate) {
  const bool exact = Builder("gelu", x).option("approximate", approximate, {"none", "tanh"}) == 0;
  return activation("gelu", x, [exact](Operands e) {
    constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const Expr cubic = e[0] + 0.044715 * (e[0] * e[0] * e[0]);
    const Expr step = exact ? error_function(e[0] * (std::numbers::sqrt2 / 2))
                            : detail::math(MathFn::Tanh, kRootOfTwoOverPi * cubic);
    return 0.5 * e[0] * (1 + step);
  });
}

Value softplus(const Value& x, const Value& beta, const Value& threshold) {
  return activation("softplus", {x, beta, threshold}, [](Operands e) {
    return select(gt(e[0] * e[1], e[2]), e[0], soft_positive_part(e[0] * e[1]) / e[1]);
  });
}

Value leaky_relu(const Value& x, const Value& negative_slope) {
  return activation("leaky_relu", {x, negative_slope},
                    [](Operands e) { return select(gt(e[0], 0), e[0], e[0] * e[1]); });
}

Value elu(const Value& x, const Value& alpha) {
  return activation("elu", {x, alpha}, [](Operands e) {
    const Expr below =
        with_surrogate(detail::math(MathFn::Expm1, e[0]), detail::math(MathFn::Exp, e[0]));
    return select(gt(e[0], 0), e[0], below * e[1]);
  });
}

Value hardtanh(const Value& x, const Value& min_val, const Value& max_val) {
  Builder b("hardtanh", {x, min_val, max_val});
  b.require(b.uniform(min_val <= max_val, "each bound"), "min_val must not be above max_val");
  return activation(b.op(), {x, min_val, max_val},
                    [](Operands e) { return held_between(e[0], e[1], e[2]); });
}

Value relu6(const Value& x) {
  return activation("relu6", {x, 0, 6}, [](Operands e) { return held_between(e[0], e[1], e[2]); });
}

Value hardsigmoid(const Value& x) {
  return activation("hardsigmoid", x, [](Operands e) { return hard_gate(e[0]) / 6; });
}

Value hardswish(const Value& x) {
  return activation("hardswish", x, [](Operands e) { return e[0] * hard_gate(e[0]) / 6; });
}

Value mish(const Value& x) {
  return activation("mish", x, [](Operands e) {
    return e[0] * detail::math(MathFn::Tanh, soft_positive_part(e[0]));
  });
}

Value logsigmoid(const Value& x) {
  return activation("logsigmoid", x, [](Operands e) { return detail::log_logistic(e[0]); });
}

}  // namespace detfuse
