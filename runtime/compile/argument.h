#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "runtime/device/array.h"

namespace detfuse {

/// What a call passes for one parameter: an array, a list of arrays, an integer or a real.
using Argument = std::variant<Array, std::vector<Array>, int64_t, double>;

}  // namespace detfuse
