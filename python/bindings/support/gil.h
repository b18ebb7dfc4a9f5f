#pragma once

#include <unistd.h>

#include "python/bindings/support/bindings.h"

/// Scopes that give up and take Python's lock. Unlike nanobind's, they let the process exit while a
/// daemon thread is in a call.
namespace detfuse::python {

/// Once the interpreter is exiting, Python before 3.14 ends a thread that asks for the lock by
/// unwinding it, which aborts the process at the first destructor. Such a thread sleeps instead, as
/// it does in later versions.
template <class Take>
auto take_gil(Take take) noexcept {
  try {
    return take();
  } catch (...) {
    for (;;) pause();
  }
}

inline bool has_gil() {
#if PY_VERSION_HEX >= 0x030C0000
  // The stable ABI has no other test. From 3.12, a thread without the lock has no current state.
  return PyThreadState_GetDict() != nullptr;
#else
  const PyThreadState* const own = PyGILState_GetThisThreadState();
  return own != nullptr && own == _PyThreadState_UncheckedGet();
#endif
}

/// Frees PyTorch's memory whose last use ended without the lock, which it needs.
void free_dropped_storages();

class Unlocked {
 public:
  Unlocked() = default;
  ~Unlocked() {
    take_gil([this] { PyEval_RestoreThread(state_); });
    free_dropped_storages();
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// For any thread, whether or not it has the lock already.
class Locked {
 public:
  Locked() = default;
  ~Locked() { PyGILState_Release(state_); }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;

 private:
  PyGILState_STATE state_ = take_gil(PyGILState_Ensure);
};

}  // namespace detfuse::python
