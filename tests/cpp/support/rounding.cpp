#include "tests/cpp/support/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace detfuse::test {
namespace {

using ir::Combiner;
using ir::MathFn;
using ir::Number;
using ir::Op;

/// Half the distance from 1 to the next number.
double unit_roundoff(DType type) { return type == DType::Float64 ? 0x1p-53 : 0x1p-24; }

/// The least slack with which `a` admits `b`.
double distance(Number a, Number b, DType type) {
  if (a == b || (is_float(type) && std::isnan(a.real()) && std::isnan(b.real()))) return 0;
  if (!is_float(type) || !std::isfinite(a.real() - b.real())) return kUnknown;
  return std::max(std::abs(a.real() - b.real()), kEitherZero);
}

/// For an op that is monotone in each operand. Rounding is monotone too, so the extremes lie at the
/// corners of the operands' ranges.
double slack_at_corners(ir::Expr e, std::span<const Rounded> operands, Number result) {
  const DType from = e[0]->type;
  double slack = 0;
  for (unsigned corner = 0; corner < 1U << operands.size(); ++corner) {
    std::array<Number, 3> moved;
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto [value, own] = operands[i];
      const double end = value.real() + ((corner >> i & 1) != 0 ? own : -own);
      moved.at(i) = own == 0 ? value : ir::convert(Number::of(end), DType::Float64, from);
    }
    const Number other = ir::apply(e->op, e->type, from, e->imm, {moved.data(), operands.size()});
    slack = std::max(slack, distance(result, other, e->type));
  }
  return slack;
}

double slack_of_function(ir::Expr e, std::span<const Rounded> operands, Number result) {
  // Both the interpreter's value and a kernel's are within 2 ulp of the true function.
  constexpr int kUlps = 4;
  const auto fn = static_cast<MathFn>(e->imm);
  if (fn == MathFn::Tan || operands.size() > 1) return kUnknown;
  const bool periodic = fn == MathFn::Sin || fn == MathFn::Cos;
  const double spread = periodic ? operands[0].slack : slack_at_corners(e, operands, result);
  if (!std::isfinite(result.real())) return spread;
  return spread + slack_of_ulps(Number::of(std::abs(result.real()) + spread), e->type, kUlps);
}

}  // namespace

bool Rounded::admits(Number actual, DType type) const {
  return distance(value, actual, type) <= slack;
}

double slack_of(ir::Expr e, std::span<const Rounded> operands, Number result) {
  double most = 0;
  for (const Rounded& operand : operands) most = std::max(most, operand.slack);
  if (most == 0) return 0;
  if (e.is(Op::Select)) {
    const bool first = operands[0].value.bits != 0;
    const Rounded taken = operands[first ? 1 : 2];
    const Rounded other = operands[first ? 2 : 1];
    if (operands[0].slack == 0) return taken.slack;
    return std::max(taken.slack, distance(result, other.value, e->type) + other.slack);
  }
  const auto is_zero = [](Rounded x) { return x.slack == 0 && x.value.bits == 0; };
  if (e.is(Op::And) && std::ranges::any_of(operands, is_zero)) return 0;
  if (most == kUnknown || e.is(Op::Bitcast)) return kUnknown;

  if (e->type == DType::Bool && most == kEitherZero) return 0;
  if (e.is(Op::Eq) || e.is(Op::Ne)) {
    const double gap = std::abs(operands[0].value.real() - operands[1].value.real());
    return gap <= operands[0].slack + operands[1].slack ? kUnknown : 0;
  }
  if (e.is(Op::Abs)) return most;
  if (e.is(Op::Math)) return slack_of_function(e, operands, result);
  if (e.is(Op::Div) && operands[1].slack > 0 &&
      std::abs(operands[1].value.real()) <= operands[1].slack) {
    return kUnknown;
  }
  return slack_at_corners(e, operands, result);
}

double slack_of_ulps(Number result, DType type, int ulps) {
  if (!std::isfinite(result.real())) return 0;
  const double least = type == DType::Float64 ? 0x1p-1074 : 0x1p-149;
  return ulps * std::max(2 * unit_roundoff(type) * std::abs(result.real()), least);
}

double slack_of_weighted_term(Rounded factor, Rounded weight, DType type) {
  const double f = std::abs(factor.value.real()) + factor.slack;
  const double w = std::abs(weight.value.real()) + weight.slack;
  // An infinite factor gives NaN with a weight of 0, but not once that has joined another. And a
  // sum of weights may overflow where the products do not.
  const double largest = type == DType::Float64 ? 0x1p1023 : 0x1p127;
  if (std::isinf(f) || (std::isfinite(w) && w >= largest * unit_roundoff(type))) return kUnknown;
  if (f == 0 || w == 0) return 0;
  // Of n terms, each exact product meets at most n roundings in the kernel: one more than in a sum
  // of ready terms. The interpreter rounds it once too. Each of those is half a unit.
  return slack_of_ulps(Number::of(f * w), type, 1);
}

void CombinedSlack::add(Rounded term) {
  inherited_ =
      combiner_ == Combiner::Sum ? inherited_ + term.slack : std::max(inherited_, term.slack);
  const double x = term.value.real();
  if (!is_float(type_) || !std::isfinite(x)) return;
  if (x == 0) zeros_[std::signbit(x) ? 1 : 0] = true;
  if (x == 0 && term.slack == 0) return;
  ++count_;
  magnitude_ += std::abs(x);
  if (x == 0) return;
  int exponent = 0;
  const auto digits = static_cast<uint64_t>(std::ldexp(std::frexp(std::abs(x), &exponent), 53));
  quantum_ = std::min(quantum_, std::ldexp(1, exponent - 53 + std::countr_zero(digits)));
}

double CombinedSlack::of(Number result) const {
  if (is_arg(combiner_) || !is_float(type_)) return inherited_ > kEitherZero ? kUnknown : 0;
  const double slack = combiner_ == Combiner::Sum ? of_sum() : inherited_;
  if (!std::isfinite(result.real())) return slack == kUnknown ? kUnknown : 0;
  const bool either = combiner_ != Combiner::Sum && result.real() == 0 && zeros_[0] && zeros_[1];
  return either ? std::max(slack, kEitherZero) : slack;
}

double CombinedSlack::of_sum() const {
  const double u = unit_roundoff(type_);
  if (inherited_ == 0 && count_ <= 1) return 0;
  const double largest = type_ == DType::Float64 ? 0x1p1023 : 0x1p127;
  if (magnitude_ + inherited_ >= largest || count_ * u >= 0.5) return kUnknown;
  // Two terms have one order. And if the type holds every partial sum, none is rounded.
  if (inherited_ == 0 && (count_ == 2 || magnitude_ < quantum_ / u)) return 0;
  // In any order, n terms are summed to within n u / (1 - n u) of the sum of their magnitudes.
  const auto error = [&](double unit) {
    return count_ * unit / (1 - count_ * unit) * (magnitude_ + inherited_);
  };
  return inherited_ + error(u) + error(unit_roundoff(DType::Float64));
}

}  // namespace detfuse::test
