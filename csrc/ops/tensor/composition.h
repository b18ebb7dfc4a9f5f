#pragma once

#include "csrc/core/builder.h"
#include "csrc/ops/tensor/elementwise.h"

/// For ops that are composed of other ops. They work in float32 from start to end, so that a half
/// type is rounded once.
namespace detfuse::detail {

/// The float tensor `x` in its compute type.
inline Value widened(Builder& b, const Value& x, std::string_view what) {
  // A number keeps all its digits, since the other operands may be float64.
  const Source input = b.tensor(x.is_weak() ? to(x, x.dtype()) : x);
  b.require_float(input, what);
  return to(b.value(input), compute_type(input.type()));
}

inline void require_type(const Builder& b, const Value& x, DType type, std::string_view what) {
  if (x.dtype() != type) b.fail<DTypeError>(what, " must be ", type, ", got ", x.dtype());
}

/// `x`, which must be of `type` and `shape`, in its compute type.
inline Value widened(Builder& b, const Value& x, std::string_view what, DType type, Indices shape) {
  require_type(b, x, type, what);
  const Source input = b.tensor(x);
  b.require(has_shape(input, shape), what, " must be ", shape, ", got ", input.shape);
  return widened(b, x, what);
}

inline void require_rank(Builder& b, const Value& x, int64_t least, int64_t most,
                         std::string_view what) {
  if (x.rank() >= least && x.rank() <= most) return;
  b.fail<ShapeError>(what, " must have ", least, least == most ? "" : " to " + std::to_string(most),
                     " axes, got ", b.tensor(x).shape);
}

/// Whether a condition on an op's settings holds. If a setting is a scalar argument, each call is
/// required to give the same answer.
inline bool holds(const Value& condition) {
  return condition.is_literal() ? condition.constant_integer() != 0 : guard(condition);
}

/// A setting that must be a number, and so has no say in the result's type or shape.
inline Value setting(const Builder& b, const Value& x, std::string_view what) {
  if (!x.is_weak()) b.fail<ArgumentError>(what, " must be a number, got a tensor");
  return x;
}

}  // namespace detfuse::detail
