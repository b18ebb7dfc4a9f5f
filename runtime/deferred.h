#pragma once

#include <cstdint>

#include "ir/support/error.h"
#include "runtime/device/device.h"

/// The checks of CUDA calls that did not wait for them. None is lost: a failure is raised by its
/// thread's first call that sees it or by its next wait, and is printed to stderr if neither can.
/// A failure in a CUDA graph's replay belongs to no thread, so any thread's call raises it.
namespace detfuse {

/// The failure of such a check, which says nothing about the call that throws it.
struct DeferredBoundsError : BoundsError {
  using BoundsError::BoundsError;
};

/// Waits for this thread's deferred checks, and throws the first failure. Later ones may only
/// follow from it, and are printed.
void raise_deferred();

/// Waits for the stream, then calls `raise_deferred`.
void synchronize(Device device, Stream stream = {});

/// Waits for all threads' deferred checks, prints their failures and forgets them. It runs at exit,
/// so only a process that ends by `_exit` need call it.
void print_deferred();

/// A stretch of work that answers for its thread's deferred checks, and for those of any
/// `ScopeGuest`. It may end on another thread.
class CheckScope {
 public:
  CheckScope();
  ~CheckScope() { abandon(); }
  CheckScope(const CheckScope&) = delete;
  CheckScope& operator=(const CheckScope&) = delete;

  /// Ends it as `raise_deferred` does, for all those checks.
  void finish();
  /// Ends it with no wait. The failures of the checks that its thread has deferred since it began
  /// are printed, unless an outer scope answers for them. Guests keep their own.
  void abandon();

 private:
  /// 0 once it has ended.
  uint64_t thread_;
  /// How many checks had been deferred when it began.
  uint64_t earlier_ = 0;
};

/// While one lives on a thread with no scope of its own, such as a worker, other threads' open
/// scopes answer for the checks that this thread defers.
class ScopeGuest {
 public:
  ScopeGuest();
  ~ScopeGuest();
  ScopeGuest(const ScopeGuest&) = delete;
  ScopeGuest& operator=(const ScopeGuest&) = delete;
};

}  // namespace detfuse
