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

/// An application's own threads. While one exists, the kernels that its thread launches on the CPU
/// run on them, and not on OpenMP's. They cannot be interrupted.
class BorrowedThreads {
 public:
  /// Calls `task(argument, i)` for each i below `count`, on any threads and in any order, and
  /// returns when all have.
  using Run = void (*)(void* context, void (*task)(void*, size_t), void* argument, size_t count);

  /// `count` is the most tasks that may run at once, or 0 for one on each processor.
  BorrowedThreads(Run run, void* context, int count);
  ~BorrowedThreads();
  BorrowedThreads(const BorrowedThreads&) = delete;
  BorrowedThreads& operator=(const BorrowedThreads&) = delete;

  /// This thread's, or null.
  static const BorrowedThreads* current();

  int count() const { return count_; }
  /// Calls `body`, which must not throw, `count()` times.
  void share(std::function<void()> body) const;

 private:
  Run run_;
  void* context_;
  int count_;
  const BorrowedThreads* outer_;
};

/// How many threads this one's kernels can use.
int thread_count();

/// Calls `body` that many times, at once where it can. It must not throw.
void on_each_thread(const std::function<void()>& body);

}  // namespace detfuse::runtime
