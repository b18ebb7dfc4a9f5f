#pragma once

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

/// How many of OpenMP's threads can be used.
int thread_count();

/// Calls `body` on each of them at once. It must not throw.
void on_each_thread(const std::function<void()>& body);

}  // namespace detfuse::runtime
