#pragma once

#include <cstdlib>
#include <string>

namespace detfuse::runtime {

/// The value of an environment variable; empty if it is not set.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace detfuse::runtime
