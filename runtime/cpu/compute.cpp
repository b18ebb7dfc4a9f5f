#include "runtime/cpu/compute.h"

#include <llvm/ADT/SmallVector.h>
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <exception>

#include "runtime/support/interrupt.h"
#include "runtime/support/threads.h"

namespace detfuse::runtime::cpu {
namespace {

/// One piece of work of the interruptible thread, the caller, and of the threads that help it. As
/// a Preemptible, it is the caller's state while that waits for the helpers.
class Job final : public Preemptible {
 public:
  explicit Job(int threads) : helpers_(threads - 1) {}

  void work_as_caller(llvm::function_ref<void()> work) {
    take_part(work);
    if (!helpers_.empty()) exchange(this);
  }

  void work_as_helper(int number, llvm::function_ref<void()> work) {
    const std::atomic_ref<pthread_t> slot(helpers_[number]);
    // A thread's first use of its state may allocate, which its handler must not.
    exchange(nullptr);
    slot = pthread_self();
    take_part(work);
    slot.store({}, std::memory_order_release);
  }

  void finish() const {
    exchange(nullptr);
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  /// The state of a thread that is in the work itself.
  struct Part final : Preemptible {
    explicit Part(Job& whole) : job(whole) {}
    bool on_signal() override {
      if (is_interruptible()) job.check();
      return job.stopped_;
    }
    void leave() override { siglongjmp(exit, 1); }

    Job& job;
    sigjmp_buf exit;
  };

  void take_part(llvm::function_ref<void()> work) {
    Part part(*this);
    if (sigsetjmp(part.exit, /*savemask=*/0) != 0) return;
    exchange(&part);
    if (!stopped_) work();
    exchange(nullptr);
  }

  /// While a helper is at work, the caller cannot have got past OpenMP's wait for it.
  bool on_signal() override {
    bool waits = false;
    for_each_busy_helper([&](pthread_t) { waits = true; });
    if (waits) check();
    return false;
  }
  void leave() override {}

  void check() {
    try {
      if (!stopped_) ir::poll_interrupt();
    } catch (...) {
      failure_ = std::current_exception();
      stopped_ = true;
    }
    if (stopped_) for_each_busy_helper(signal);
  }

  void for_each_busy_helper(llvm::function_ref<void(pthread_t)> action) {
    for (pthread_t& slot : helpers_) {
      if (const pthread_t helper = std::atomic_ref<pthread_t>(slot)) action(helper);
    }
  }

  llvm::SmallVector<pthread_t, 32> helpers_;
  std::atomic<bool> stopped_ = false;
  std::exception_ptr failure_;
};

/// Calls `action` with each thread's number. That of the calling thread is 0.
template <class Action>
void on_threads(int threads, Action action) {
  if (threads == 1) return action(0);
#pragma omp parallel
  action(omp_get_thread_num());
}

/// `threads` is 1 or all.
void compute_on(int threads, llvm::function_ref<void()> work) {
  if (const BorrowedThreads* borrowed = BorrowedThreads::current())
    return threads == 1 ? work() : borrowed->share(work);
  if (!is_interruptible()) return on_threads(threads, [&](int) { work(); });
  // An exception ends any computation around this one too, so its state is then not restored.
  Preemptible* const outer = Preemptible::exchange(nullptr);
  ir::poll_interrupt();
  {
    Job job(threads);
    on_threads(threads, [&](int thread) {
      thread == 0 ? job.work_as_caller(work) : job.work_as_helper(thread - 1, work);
    });
    job.finish();
  }
  Preemptible::exchange(outer);
}

}  // namespace

void compute(llvm::function_ref<void()> work) { compute_on(1, work); }

void compute_in_parallel(int64_t count, llvm::function_ref<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  const int threads = thread_count();
  if (threads == 1 || count == 1) return compute([&] { body(0, count); });

  // Ranges shrink as work runs out: long ones keep locality, and short ones even out the finish.
  constexpr int64_t kSharesPerThread = 4;
  std::atomic<int64_t> next = 0;
  compute_on(threads, [&] {
    for (int64_t first = next.load(); first < count;) {
      const int64_t end =
          first + std::max<int64_t>((count - first) / (threads * kSharesPerThread), 1);
      if (next.compare_exchange_weak(first, end)) {
        body(first, end);
        first = next.load();
      }
    }
  });
}

}  // namespace detfuse::runtime::cpu
