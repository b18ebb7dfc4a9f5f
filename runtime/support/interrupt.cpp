#include "runtime/support/interrupt.h"

#include <ucontext.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <thread>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace detfuse::runtime {
namespace {

constexpr std::chrono::milliseconds kTick{100};
/// The timer thread ends after this many ticks with no call. The next call starts another.
constexpr int kIdleTicks = 50;

std::atomic<pthread_t> interruptible_thread{};
std::atomic<void (*)()> interrupt_check = nullptr;
std::atomic<bool> timer_runs = false;
std::atomic<int> preemption_signal = 0;

/// That of the interruptible thread, which the timer looks at, and that of each other thread.
std::atomic<Preemptible*> interruptible_state = nullptr;
thread_local std::atomic<Preemptible*> other_state = nullptr;

void handle_preemption(int /*number*/, siginfo_t* /*info*/, [[maybe_unused]] void* context) {
  const int error = errno;
  if (Preemptible* const state = Preemptible::exchange(nullptr)) {
#ifdef __x86_64__
    // A handler starts with the default floating-point mode, which a jump would leave in force.
    _mm_setcsr(static_cast<ucontext_t*>(context)->uc_mcontext.fpregs->mxcsr);
#endif
    if (state->on_signal()) state->leave();
    Preemptible::exchange(state);
  }
  errno = error;
}

/// Whether the signal is ours, or was free and now is. A process with no long kernel never asks.
bool claim_signal(int number) {
  struct sigaction action {};
  sigaction(number, nullptr, &action);
  if (action.sa_sigaction == handle_preemption) return true;
  if (action.sa_handler != SIG_DFL) return false;
  action = {};
  action.sa_sigaction = handle_preemption;
  // The handler blocks nothing, so a jump out of it has no mask to restore.
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER;
  return sigaction(number, &action, nullptr) == 0;
}

void preempt() {
  // SIGURG does no harm without a handler, and debuggers pass it on.
  for (const int number : {SIGURG, SIGRTMAX - 2, SIGRTMAX - 3}) {
    if (!claim_signal(number)) continue;
    preemption_signal = number;
    return Preemptible::signal(interruptible_thread);
  }
}

void run_interrupt_check();

void* run_timer(void* /*nothing*/) {
  for (int idle = 0; idle < kIdleTicks;) {
    std::this_thread::sleep_for(kTick);
    const bool overdue = ir::due_interrupt_check.exchange(run_interrupt_check) != nullptr;
    const bool computes = interruptible_state != nullptr;
    if (overdue && computes) preempt();
    idle = overdue && !computes ? idle + 1 : 0;
  }
  timer_runs = false;
  ir::due_interrupt_check = run_interrupt_check;
  return nullptr;
}

/// Without a thread to spare, calls go on and cannot be interrupted.
void start_timer() {
  // The process's signals must go to threads that can act on them.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t timer{};
  if (pthread_create(&timer, nullptr, run_timer, nullptr) == 0) pthread_detach(timer);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void run_interrupt_check() {
  if (!is_interruptible()) return;
  interrupt_check.load()();
  ir::due_interrupt_check = nullptr;
  if (!timer_runs.exchange(true)) start_timer();
}

}  // namespace

void set_interrupt_check(pthread_t thread, void (*check)()) {
  interrupt_check = check;
  interruptible_thread = thread;
  ir::due_interrupt_check = run_interrupt_check;
  // A child has one thread, and no timer.
  [[maybe_unused]] static const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
    if (interruptible_thread != pthread_t{}) interruptible_thread = pthread_self();
    timer_runs = false;
    interruptible_state = nullptr;
    ir::due_interrupt_check = run_interrupt_check;
  });
}

bool is_interruptible() { return pthread_equal(pthread_self(), interruptible_thread) != 0; }

Preemptible* Preemptible::exchange(Preemptible* state) {
  std::atomic<Preemptible*>& own_state = is_interruptible() ? interruptible_state : other_state;
  // Only this thread's own handler follows the pointer, so the processor needs no fence.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  Preemptible* const before = own_state.load(std::memory_order_relaxed);
  own_state.store(state, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return before;
}

void Preemptible::signal(pthread_t thread) { pthread_kill(thread, preemption_signal); }

}  // namespace detfuse::runtime
