#pragma once

#include <functional>

#include "tests/fuzz/recipe.h"

namespace detfuse::fuzz {

/// A recipe with fewer steps and smaller choices that still `fails`, as `recipe` does. It stops
/// when no one change helps, or after `attempts` of them.
Recipe shrink(Recipe recipe, const std::function<bool(const Recipe&)>& fails, uint64_t attempts);

}  // namespace detfuse::fuzz
