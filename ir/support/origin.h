#pragma once

#include <memory>
#include <string>
#include <vector>

namespace detfuse {

/// A place in the user's own code.
struct SourceLine {
  std::string file;
  int line = 0;
  std::string function;

  bool operator==(const SourceLine&) const = default;
};

/// The calls that led to an op, outermost first; null if they are not known. Only errors and plans
/// read it, so it has no part in any kernel or key.
using Origin = std::shared_ptr<const std::vector<SourceLine>>;

}  // namespace detfuse
