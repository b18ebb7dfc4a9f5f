#pragma once

#include <limits>
#include <span>

#include "ir/core/expr.h"

/// How far a correct kernel may be from the interpreter. Every scalar op is defined to the bit, so
/// the two can only part where terms are combined in an order that is left open. These carry that
/// doubt through whatever follows.
namespace detfuse::test {

/// The slack of what could be anything. An integer or a bool has this or none.
inline constexpr double kUnknown = std::numeric_limits<double>::infinity();
/// The slack of a zero that could have either sign.
inline constexpr double kEitherZero = std::numeric_limits<double>::denorm_min();

/// The interpreter's value, and the most by which a kernel's may differ. With no slack it has the
/// same bits, or is a NaN too.
struct Rounded {
  ir::Number value;
  double slack = 0;

  bool admits(ir::Number actual, DType type) const;
};

/// The slack of `result`, which a node from Add to Bitcast gave for `operands`.
double slack_of(ir::Expr e, std::span<const Rounded> operands, ir::Number result);

/// That of a result which may be `ulps` units in its last place from `result`.
double slack_of_ulps(ir::Number result, DType type, int ulps);

/// What to add to the slack of the term `factor * weight` of a Scatter with loops. A kernel may sum
/// the weights that one item gives a cell, and then add their product with the factor by an fma.
double slack_of_weighted_term(Rounded factor, Rounded weight, DType type);

/// The slack of a Reduce, a Scan or a cell of a Scatter, over every order of its terms.
class CombinedSlack {
 public:
  CombinedSlack(ir::Combiner combiner, DType type) : combiner_(combiner), type_(type) {}

  void add(Rounded term);
  double of(ir::Number result) const;

 private:
  double of_sum() const;

  ir::Combiner combiner_;
  DType type_;
  /// The sum of the terms' slacks for a Sum, else the largest.
  double inherited_ = 0;
  /// Of the finite terms that are not plainly zero: how many there are, the sum of their
  /// magnitudes, and the largest power of two that divides them all.
  double count_ = 0;
  double magnitude_ = 0;
  double quantum_ = kUnknown;
  /// Whether there was a +0, and a -0.
  bool zeros_[2] = {};
};

}  // namespace detfuse::test
