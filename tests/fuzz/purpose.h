#pragma once

#include <cstdint>

namespace detfuse::fuzz {

/// What a random program computes.
enum class Purpose : uint8_t {
  Forward,
  Gradient,
  /// A gradient that finite differences can check: float64, with no ties and no extreme values.
  Smooth,
};

}  // namespace detfuse::fuzz
