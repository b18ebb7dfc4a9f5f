#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "ir/support/dtype.h"

/// Interval analysis with constant bounds, which every integer node gets as it is made. For a uint8
/// x, `cast<int64>(x) + 1` has the range [1, 256]. ir/analysis/prover.h handles symbolic bounds.
namespace detfuse::ir {

struct Node;

/// No size exceeds this; the runtime refuses a call that has one.
inline constexpr int64_t kMaxSize = int64_t{1} << 48;

/// The integers from `min` to `max`, both included.
struct Interval {
  int64_t min = std::numeric_limits<int64_t>::min();
  int64_t max = std::numeric_limits<int64_t>::max();

  static Interval of(DType type);
  bool within(Interval other) const { return min >= other.min && max <= other.max; }
};

/// The exact range of an Add, Sub, Mul or Neg node, or nothing if it may wrap around.
std::optional<Interval> arithmetic_range(const Node& node);

/// The range of a node, from those of its operands.
Interval infer_range(const Node& node);

}  // namespace detfuse::ir
