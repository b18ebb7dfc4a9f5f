#include "csrc/ops/network/losses.h"

#include "csrc/core/promotion.h"
#include "csrc/detail/logistic.h"
#include "csrc/ops/network/reduced_loss.h"
#include "csrc/ops/tensor/composition.h"
#include "csrc/ops/tensor/views.h"

namespace detfuse {
namespace {

using detail::arithmetic;
using detail::Builder;
using detail::Expr;
using detail::OperandTypes;
using detail::Source;
using ir::MathFn;
using Operands = llvm::ArrayRef<Expr>;

/// A loss for each pair of elements, which is a formula of them and of one setting.
struct PairLosses {
  PairLosses(std::string_view op, const Value& x, const Value& target, const Value& number,
             detail::Formula formula)
      : b(op, {x, target}), input(x), type(detail::result_type(std::array{x, target})) {
    const std::array operands{widened(b, x, "input"), widened(b, target, "target"),
                              setting(b, number, "the threshold")};
    losses = arithmetic(op, operands, OperandTypes::Reals, formula);
  }

  /// Applies `weight`, and gives it as it was applied.
  std::optional<Value> weigh(const std::optional<Value>& weight) {
    if (!weight) return {};
    const Value wide = widened(b, *weight, "weight", type, b.tensor(input).shape);
    losses = losses * wide;
    return wide;
  }

  Value reduced(std::string_view reduction, const std::optional<Value>& weights = {}) const {
    return reduced_loss(b, losses, reduction, type, weights);
  }

  Builder b;
  Value input;
  DType type;
  Value losses;
};

/// A weight of a binary loss, in the shape and the compute type of `x`.
Value binary_weight(Builder& b, const std::optional<Value>& weight, const Value& x,
                    std::string_view what) {
  if (!weight) return 1;
  require_type(b, *weight, x.dtype(), what);
  return expand(widened(b, *weight, what), x.shape());
}

void check_probabilities(Builder& b, const Value& x, std::string_view what) {
  const Source elements = b.tensor(x);
  ir::Check check;
  check.axes = b.domain(elements.shape);
  check.value = elements(check.axes);
  check.size = b.integer(2);
  check.ok = ge(check.value, 0) & le(check.value, 1);
  check.subject = std::string(what) + "[";
  check.target = "a probability";
  check.unit = "limits";
  b.check(std::move(check));
}

/// As in PyTorch, logarithms stop at -100, and the slope at 10^12.
Expr binary_entropy(Expr x, Expr target) {
  constexpr double kLeastSpread = 1e-12;
  const Expr log_yes = detail::math(MathFn::Log, x);
  const Expr log_no = detail::math(MathFn::Log1p, -x);
  const Expr steep = (x - detached(target)) * (x - detached(target)) * (0.5 / kLeastSpread);
  return with_surrogate(
      (target - 1) * max(log_no, -100) - target * max(log_yes, -100),
      select(ge((1 - x) * x, kLeastSpread), (target - 1) * log_no - target * log_yes,
             steep + target * detached(log_no - log_yes)));
}

/// The gradient comes from a form that does not cancel for a confident negative.
Expr binary_entropy_of_logit(Expr x, Expr target, Expr positive_weight) {
  const Expr weight = positive_weight ? (positive_weight - 1) * target + 1 : literal(x, 1);
  const Expr yes = positive_weight ? positive_weight * target : target;
  return with_surrogate(
      (1 - target) * x - weight * detail::log_logistic(x),
      weight * detail::softplus_excess(x) + select(lt(x, 0), -yes, 1 - target) * x);
}

}  // namespace

Value binary_cross_entropy(const Value& x, const Value& target, const std::optional<Value>& weight,
                           std::string_view reduction) {
  Builder b("binary_cross_entropy", {x, target});
  const std::array operands{widened(b, x, "input"),
                            widened(b, target, "target", x.dtype(), b.tensor(x).shape),
                            binary_weight(b, weight, x, "weight")};
  check_probabilities(b, operands[0], "input");
  check_probabilities(b, operands[1], "target");
  const Value losses = arithmetic(b.op(), operands, OperandTypes::Reals,
                                  [](Operands e) { return binary_entropy(e[0], e[1]) * e[2]; });
  return reduced_loss(b, losses, reduction, x.dtype());
}

Value binary_cross_entropy_with_logits(const Value& logits, const Value& target,
                                       const std::optional<Value>& weight,
                                       std::string_view reduction,
                                       const std::optional<Value>& pos_weight) {
  Builder b("binary_cross_entropy_with_logits", {logits, target});
  const std::array operands{widened(b, logits, "input"),
                            widened(b, target, "target", logits.dtype(), b.tensor(logits).shape),
                            binary_weight(b, weight, logits, "weight"),
                            binary_weight(b, pos_weight, logits, "pos_weight")};
  const Value losses = arithmetic(b.op(), operands, OperandTypes::Reals, [&](Operands e) {
    return binary_entropy_of_logit(e[0], e[1], pos_weight ? e[3] : Expr()) * e[2];
  });
  return reduced_loss(b, losses, reduction, logits.dtype());
}

Value l1_loss(const Value& x, const Value& target, std::string_view reduction,
              const std::optional<Value>& weight) {
  PairLosses pairs("l1_loss", x, target, 0, [](Operands e) { return abs(e[0] - e[1]); });
  return pairs.reduced(reduction, pairs.weigh(weight));
}

Value mse_loss(const Value& x, const Value& target, std::string_view reduction,
               const std::optional<Value>& weight) {
  PairLosses pairs("mse_loss", x, target, 0,
                   [](Operands e) { return (e[0] - e[1]) * (e[0] - e[1]); });
  return pairs.reduced(reduction, pairs.weigh(weight));
}

Value smooth_l1_loss(const Value& x, const Value& target, std::string_view reduction,
                     const Value& beta) {
  PairLosses pairs("smooth_l1_loss", x, target, beta, [](Operands e) {
    const Expr gap = e[0] - e[1];
    return select(ge(abs(gap), e[2]) | eq(e[2], 0), abs(gap) - 0.5 * e[2], 0.5 * gap * gap / e[2]);
  });
  pairs.b.require(ge(pairs.b.uniform(beta, "beta"), 0), "beta must not be negative");
  return pairs.reduced(reduction);
}

Value huber_loss(const Value& x, const Value& target, std::string_view reduction,
                 const Value& delta, const std::optional<Value>& weight) {
  PairLosses pairs("huber_loss", x, target, delta, [](Operands e) {
    const Expr gap = e[0] - e[1];
    return select(ge(abs(gap), e[2]), e[2] * (abs(gap) - 0.5 * e[2]), 0.5 * gap * gap);
  });
  pairs.b.require(gt(pairs.b.uniform(delta, "delta"), 0), "delta must be positive");
  pairs.weigh(weight);
  // PyTorch's does not promote, unlike its other losses.
  if (!weight) pairs.type = x.dtype();
  return pairs.reduced(reduction);
}

Value kl_div(const Value& x, const Value& target, std::string_view reduction, bool log_target) {
  const PairLosses pairs("kl_div", x, target, 0, [log_target](Operands e) {
    if (log_target) return detail::math(MathFn::Exp, e[1]) * (e[1] - e[0]);
    const Expr own = e[1] * detail::math(MathFn::Log, e[1]);
    return with_surrogate(select(eq(e[1], 0), literal(own, 0), own), own) - e[1] * e[0];
  });
  if (reduction != "batchmean") return pairs.reduced(reduction);
  return to(sum(pairs.losses) / (x.rank() == 0 ? 1 : x.size(0)), pairs.type);
}

}  // namespace detfuse
