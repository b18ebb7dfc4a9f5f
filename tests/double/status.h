#pragma once

// The double defines what cuda.h declares.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <string>

namespace cudouble {

/// Thrown to end a driver call with `status`. The reason, if any, is printed.
struct Refusal {
  CUresult status;
  std::string reason = {};
};

/// Thrown by queued work. Its status sticks to the context.
struct Fault {
  CUresult status;
  std::string reason;
};

inline void require(bool condition, CUresult status, const char* reason) {
  if (!condition) throw Refusal{status, reason};
}

}  // namespace cudouble
