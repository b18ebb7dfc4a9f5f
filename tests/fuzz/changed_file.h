#pragma once

#include <string>

#include "tests/fuzz/recipe.h"

namespace detfuse::fuzz {

/// Changed strings hold this, which must never appear in generated source.
inline constexpr std::string_view kInjected = "injected(";

struct ChangedFile {
  std::string bytes;
  /// Its record and description, for people.
  std::string text;
};

/// One op of a kept file with those that it needs, after a change for each step of the recipe.
ChangedFile changed_file(Choices& choices);

}  // namespace detfuse::fuzz
