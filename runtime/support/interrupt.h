#pragma once

#include <pthread.h>

#include "ir/support/interrupt.h"

/// Ending a long call early, as Python's Ctrl-C does. A timer thread makes a check due ten times a
/// second, which the compiler and the runtime notice in `ir::poll_interrupt`. A CPU kernel has no
/// such points, so if a check stays due, a signal makes its thread run it (runtime/cpu/compute.h).
namespace detfuse::runtime {

/// From now on `check` runs every so often during the calls of `thread`, and what it throws ends
/// the call. It may itself call detfuse. A `thread` of 0 is none. No call may be running.
void set_interrupt_check(pthread_t thread, void (*check)());

/// Whether this is the thread that has a check.
bool is_interruptible();

/// A thread's state while it only computes, and so may be interrupted at any instruction.
class Preemptible {
 public:
  /// Runs in a signal handler on that thread, which meanwhile has no Preemptible. If it returns
  /// true, the handler ends with `leave`.
  virtual bool on_signal() = 0;
  /// Jumps out of the computation.
  virtual void leave() = 0;

  /// Sets this thread's state, which may be null, and returns the one before.
  static Preemptible* exchange(Preemptible* state);
  /// Signals another thread. It is for use in `on_signal`.
  static void signal(pthread_t thread);

 protected:
  ~Preemptible() = default;
};

}  // namespace detfuse::runtime
