#pragma once

#include <algorithm>
#include <span>

#include "csrc/core/value.h"

/// PyTorch's rules for the type of a result.
namespace detfuse::detail {

/// 0 for bool, 1 for integers and 2 for floats.
constexpr int kind_of(DType type) { return is_float(type) ? 2 : is_integer(type) ? 1 : 0; }

/// The narrowest type that holds both, though any float beats any integer. PyTorch refuses uint16
/// beside other integers, for which this is NumPy's rule.
constexpr DType promote(DType a, DType b) {
  if (a != b && is_half(a) && is_half(b)) return DType::Float32;
  if (is_float(a) || is_float(b)) return std::max(a, b);
  return *std::ranges::find_if(
      kDTypes, [=](DType type) { return holds_all_of(type, a) && holds_all_of(type, b); });
}

/// The type that `x` has as a tensor: a weak real becomes float32.
inline DType strong_type(const Value& x) {
  return x.is_weak() && is_float(x.dtype()) ? DType::Float32 : x.dtype();
}

inline bool all_weak(std::span<const Value> operands) {
  return std::ranges::all_of(operands, &Value::is_weak);
}

/// Tensors with axes decide first, then other strong values, then weak ones. A later group counts
/// only if it is of a higher kind.
inline DType result_type(std::span<const Value> operands) {
  const bool weak = all_weak(operands);
  const auto group = [](const Value& x) { return x.is_weak() ? 2 : x.rank() == 0 ? 1 : 0; };
  DType result = DType::Bool;
  for (int turn = 0; turn < 3; ++turn) {
    DType widest = DType::Bool;
    for (const Value& x : operands) {
      if (group(x) == turn) widest = promote(widest, weak ? x.dtype() : strong_type(x));
    }
    if (kind_of(widest) > kind_of(result)) result = widest;
  }
  return result;
}

}  // namespace detfuse::detail
