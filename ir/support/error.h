#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "ir/support/origin.h"

namespace detfuse {

/// The base of all that detfuse throws. After any of these, the next call works.
struct Error : std::runtime_error {
  explicit Error(const std::string& message, Origin origin = {})
      : std::runtime_error(message), origin(std::move(origin)) {}
  /// Where the op that failed was added to its graph, if the failure comes later than that.
  Origin origin;
};
/// An index was out of range.
struct BoundsError : Error {
  using Error::Error;
};
/// Ranks or sizes do not fit an op.
struct ShapeError : Error {
  using Error::Error;
};
/// An element type does not fit an op.
struct DTypeError : Error {
  using Error::Error;
};
/// Any other bad argument: an unknown mode, mixed devices, input past a stated limit.
struct ArgumentError : Error {
  using Error::Error;
};
/// A gradient was asked for through something that has none.
struct GradientError : Error {
  using Error::Error;
};
struct OutOfMemoryError : Error {
  using Error::Error;
};
/// The CUDA driver or NVRTC is missing, or reported a failure.
struct DeviceError : Error {
  using Error::Error;
};
/// A bug in detfuse, never the user's mistake.
struct InternalError : Error {
  using Error::Error;
};

[[noreturn]] inline void internal_error(const std::string& what) {
  throw InternalError("detfuse bug, please report it: " + what);
}

/// An assertion that stays on in release builds.
inline void ensure(bool condition, const char* what) {
  if (!condition) internal_error(what);
}

}  // namespace detfuse
