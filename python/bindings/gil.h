#pragma once

#include <unistd.h>

#include "python/bindings/bindings.h"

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

class Unlocked {
 public:
  Unlocked() = default;
  ~Unlocked() {
    take_gil([this] { PyEval_RestoreThread(state_); });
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
