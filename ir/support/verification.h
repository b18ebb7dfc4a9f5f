#pragma once

#include <atomic>

/// A switch for tests. While it is on, the scheduler and lowering run a verifier after each of
/// their passes, so that a pass which leaves an illegal form throws InternalError at once, with its
/// own name. It is off for users, since it slows compilation.
namespace detfuse::ir {

namespace detail {
inline std::atomic<bool> verifies_passes = false;
}  // namespace detail

inline void verify_passes(bool enabled) { detail::verifies_passes = enabled; }
inline bool verifies_passes() { return detail::verifies_passes; }

}  // namespace detfuse::ir
