#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

namespace detfuse::runtime {

/// Whether this process is a copy, made by `fork`, of one that had loaded detfuse.
bool in_forked_child();

/// A mutex that `fork` waits for, so that a child never inherits it locked. Whoever holds one must
/// not take another.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
};

/// While one exists, `fork` waits. It covers code whose locks are not ours, such as LLVM's, which a
/// child would inherit locked. Its thread must hold no ForkSafeMutex when it makes one.
class ForkDelay {
 public:
  ForkDelay();
  ~ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
};

/// How many threads `parallel_for` has.
int thread_count();

/// Calls `body(first, end)` on ranges that together cover [0, count), on OpenMP's threads. Ranges
/// are dealt as threads fall idle, since items differ in cost. `body` must not throw.
void parallel_for(int64_t count, const std::function<void(int64_t, int64_t)>& body);

}  // namespace detfuse::runtime
