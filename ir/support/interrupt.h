#pragma once

#include <atomic>

namespace detfuse::ir {

/// What `poll_interrupt` is to call, or null. Only runtime/support/interrupt.cpp sets it.
inline std::atomic<void (*)()> due_interrupt_check = nullptr;

/// A point at which long work may be ended by an exception, as for Ctrl-C. It costs one load. Any
/// code may run in it, so the caller must hold no lock.
inline void poll_interrupt() {
  if (const auto check = due_interrupt_check.load(std::memory_order_relaxed)) check();
}

}  // namespace detfuse::ir
