#pragma once

#include <optional>

#include "ir/core/program.h"
#include "runtime/compile/argument.h"
#include "tests/fuzz/purpose.h"
#include "tests/fuzz/recipe.h"

namespace detfuse::fuzz {

/// What a program's outputs are the gradients of: the sum of `forward`'s output times `weights`.
struct Loss {
  /// It takes the first of the arguments.
  ir::Program forward;
  Array weights;
  /// The argument that each output is the gradient by.
  std::vector<size_t> variables;
};

/// A random program, and one call of it.
struct Case {
  ir::Program program;
  /// On the host.
  std::vector<Argument> arguments;
  /// The steps that made it, for people.
  std::vector<std::string> steps;
  bool padded = false;
  /// Whether to compile it under scheduler/analysis/audit.h.
  bool audited = false;
  /// Set if it is a backward pass, which leaves all checks to this. It takes the first arguments.
  std::optional<ir::Program> forward;
  /// Set if finite differences can check it.
  std::optional<Loss> loss;
};

/// Without a purpose, one is chosen.
Case generate(Choices& choices, std::optional<Purpose> purpose = {});

/// Its steps, its arguments and its IR.
std::string to_string(const Case& c);

}  // namespace detfuse::fuzz
