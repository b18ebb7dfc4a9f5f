#include "tests/double/grid.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <utility>

#include "tests/double/monitor.h"
#include "tests/double/status.h"

#pragma GCC visibility push(default)
extern "C" {
cudouble::Triple threadIdx, blockIdx, blockDim, gridDim;

// AddressSanitizer must know which stack is running, to clean it when an exception passes. These
// are weak, since it may be in the process whether or not the double was built with it.
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* begin,
                                                  size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** begin,
                                                   size_t* bytes);
}
#pragma GCC visibility pop

namespace cudouble {
namespace {

namespace context = boost::context;

/// Twice the local memory that a GPU allows a thread.
constexpr size_t kStackBytes = size_t{1} << 20;

enum class State : uint8_t { Ready, AtShuffle, AtBarrier, Done };

class Fiber;

struct Thread {
  Triple index;
  State state = State::Ready;
  /// From its start to its end.
  std::unique_ptr<Fiber> fiber;
  /// The call that it waits in.
  const void* site = nullptr;
  uint64_t offered = 0;
  uint64_t received = 0;
  /// None for a ballot, which takes a bit from every lane.
  std::optional<unsigned> source_lane;
};

/// What the running fiber works on, and what it leaves behind.
struct Running {
  const Grid* grid = nullptr;
  Thread* thread = nullptr;
  unsigned lane = 0;
  std::optional<Fault> fault;
};
Running& running = *new Running;

/// Ends a switch of stacks, and returns the one that was left if AddressSanitizer is there to say.
Window arrive(void* fake_stack) {
  const void* begin = nullptr;
  size_t bytes = 0;
  if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(fake_stack, &begin, &bytes);
  return {reinterpret_cast<uintptr_t>(begin), bytes};
}

/// Goes to the stack `to` by `switch_stacks`, and returns the one from which control comes back.
template <typename Switch>
Window announce(Window to, Switch switch_stacks) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber) {
    __sanitizer_start_switch_fiber(&fake_stack, reinterpret_cast<void*>(to.begin), to.bytes);
  }
  switch_stacks();
  return arrive(fake_stack);
}

/// A stack that runs one thread after another. It is never destroyed, so every frame on it ends by
/// a return or an exception.
class Fiber {
 public:
  Fiber() {
    context::protected_fixedsize_stack allocator(kStackBytes);
    const context::stack_context memory = allocator.allocate();
    stack_ = {reinterpret_cast<uintptr_t>(memory.sp) - kStackBytes, kStackBytes};
    self_ =
        context::fiber(std::allocator_arg, context::preallocated(memory.sp, memory.size, memory),
                       allocator, [this](context::fiber&& caller) -> context::fiber {
                         caller_stack_ = arrive(nullptr);
                         caller_ = std::move(caller);
                         for (;;) run_thread();
                       });
  }

  Window stack() const { return stack_; }
  void resume() {
    announce(stack_, [this] { self_ = std::move(self_).resume(); });
  }
  void yield(State state) {
    running.thread->state = state;
    caller_stack_ = announce(caller_stack_, [this] { caller_ = std::move(caller_).resume(); });
    if (std::exchange(cancelled_, false)) throw Cancelled{};
  }
  /// Ends a thread that is waiting.
  void cancel() {
    cancelled_ = true;
    resume();
  }

 private:
  struct Cancelled {};

  void run_thread() {
    try {
      running.grid->kernel->run(running.grid->arguments.data());
    } catch (const Fault& fault) {
      running.fault = fault;
    } catch (const Cancelled&) {
      // Another thread's fault has ended the launch.
    }
    yield(State::Done);
  }

  Window stack_;
  Window caller_stack_;
  bool cancelled_ = false;
  context::fiber caller_;
  context::fiber self_;
};

/// The latest is taken first, so a kernel whose threads never wait runs on one warm stack.
auto& idle_fibers = *new std::vector<std::unique_ptr<Fiber>>;

Triple unflatten(uint64_t index, Triple extent) {
  return {static_cast<unsigned>(index % extent.x),
          static_cast<unsigned>(index / extent.x % extent.y),
          static_cast<unsigned>(index / extent.x / extent.y)};
}

[[noreturn]] void diverged(const char* reason) { throw Fault{CUDA_ERROR_LAUNCH_FAILED, reason}; }

/// Whether any thread is in `state`. Those that are must be in the same call.
bool meet(std::span<const Thread> threads, State state) {
  const auto first = std::ranges::find(threads, state, &Thread::state);
  for (const Thread& thread : std::span(first, threads.end())) {
    if (thread.state == state && thread.site != first->site) {
      diverged(state == State::AtBarrier ? "threads wait at different barriers"
                                         : "lanes wait at different shuffles");
    }
  }
  return first != threads.end();
}

void exchange(std::span<Thread> warp) {
  uint64_t votes = 0;
  for (size_t lane = 0; lane < warp.size(); ++lane) {
    if (warp[lane].state == State::AtShuffle) votes |= (warp[lane].offered & 1) << lane;
  }
  for (Thread& thread : warp) {
    if (thread.state == State::AtBarrier) diverged("a lane skips a shuffle that its mask names");
    if (thread.state == State::Done) continue;
    const std::optional<unsigned> source = thread.source_lane;
    if (source && (*source >= warp.size() || warp[*source].state == State::Done)) {
      diverged("a shuffle reads a lane that is not running");
    }
    thread.received = source ? warp[*source].offered : votes;
    thread.state = State::Ready;
  }
}

/// Waits for the rest of the warp in the call at `site`, and returns what `exchange` gives.
uint64_t offer(unsigned mask, uint64_t bits, std::optional<unsigned> source, const void* site) {
  if (mask != ~0U) diverged("the double takes only shuffles and ballots with a full mask");
  Thread& thread = *running.thread;
  thread.source_lane = source;
  thread.offered = bits;
  thread.site = site;
  thread.fiber->yield(State::AtShuffle);
  return thread.received;
}

class Runner {
 public:
  Runner(const Grid& grid, Memory& memory)
      : grid_(grid),
        profiler_(grid.profile ? std::make_unique<Profiler>(*grid.profile) : nullptr),
        monitor_(*grid.kernel, memory, grid.device, profiler_.get()),
        random_(grid.seed),
        threads_(grid.threads.volume()) {
    for (size_t i = 0; i < threads_.size(); ++i) {
      threads_[i].index = unflatten(i, grid.threads);
      if (i % kWarpSize == 0) warp_starts_.push_back(i);
    }
  }

  /// A fault leaves threads waiting.
  ~Runner() {
    for (Thread& thread : threads_) {
      if (!thread.fiber) continue;
      running.thread = &thread;
      thread.fiber->cancel();
      idle_fibers.push_back(std::move(thread.fiber));
    }
  }

  /// A step that is coprime to the number of blocks visits each once, with no list of them.
  void run() {
    const uint64_t blocks = grid_.blocks.volume();
    uint64_t step = random_() % blocks;
    while (std::gcd(step, blocks) != 1) ++step;
    for (uint64_t done = 0, block = random_() % blocks; done < blocks; ++done) {
      blockIdx = unflatten(block, grid_.blocks);
      try {
        run_block();
      } catch (Fault& fault) {
        fault.reason += ", in block " + std::to_string(block);
        throw;
      }
      block = (block + step) % blocks;
    }
  }

 private:
  void run_block() {
    monitor_.begin_block();
    for (Thread& thread : threads_) thread.state = State::Ready;
    for (;;) {
      std::ranges::shuffle(warp_starts_, random_);
      for (const unsigned start : warp_starts_) run_warp(start);
      if (!meet(threads_, State::AtBarrier)) return;
      monitor_.pass_barrier();
      if (profiler_) profiler_->barrier();
      for (Thread& thread : threads_) {
        if (thread.state == State::AtBarrier) thread.state = State::Ready;
      }
    }
  }

  /// Until each lane has ended or waits at a barrier.
  void run_warp(unsigned start) {
    const auto warp =
        std::span(threads_).subspan(start, std::min<size_t>(kWarpSize, threads_.size() - start));
    for (;;) {
      const unsigned scramble = random_() % kWarpSize;
      for (unsigned i = 0; i < kWarpSize; ++i) {
        const unsigned lane = i ^ scramble;
        if (lane < warp.size() && warp[lane].state == State::Ready) resume(start + lane);
      }
      if (profiler_) profiler_->replay_warp(start / kWarpSize);
      if (!meet(warp, State::AtShuffle)) return;
      exchange(warp);
    }
  }

  void resume(unsigned index) {
    Thread& thread = threads_[index];
    if (!thread.fiber) {
      if (idle_fibers.empty()) idle_fibers.push_back(std::make_unique<Fiber>());
      thread.fiber = std::move(idle_fibers.back());
      idle_fibers.pop_back();
    }
    threadIdx = thread.index;
    running.thread = &thread;
    running.lane = index % kWarpSize;
    monitor_.switch_to(index, thread.fiber->stack());
    thread.fiber->resume();
    if (thread.state == State::Done) idle_fibers.push_back(std::move(thread.fiber));
    if (running.fault) {
      throw Fault{running.fault->status,
                  running.fault->reason + ", by thread " + std::to_string(index)};
    }
  }

  const Grid& grid_;
  const std::unique_ptr<Profiler> profiler_;
  Monitor monitor_;
  std::mt19937_64 random_;
  std::vector<Thread> threads_;
  std::vector<unsigned> warp_starts_;
};

}  // namespace

void run_grid(const Grid& grid, Memory& memory) {
  running = {};
  running.grid = &grid;
  blockDim = grid.threads;
  gridDim = grid.blocks;
  Runner(grid, memory).run();
}

// What kernels call.
#pragma GCC visibility push(default)
extern "C" {

void __syncthreads() {
  running.thread->site = __builtin_return_address(0);
  running.thread->fiber->yield(State::AtBarrier);
}

uint64_t cudouble_shuffle_xor(unsigned mask, uint64_t bits, int lanes, int width) {
  const unsigned source = (running.lane ^ lanes) % kWarpSize;
  // A lane may read from an earlier group of `width` lanes, but not from a later one.
  return offer(mask, bits, source / width > running.lane / width ? running.lane : source,
               __builtin_return_address(0));
}

unsigned __ballot_sync(unsigned mask, int predicate) {
  return offer(mask, predicate != 0 ? 1 : 0, std::nullopt, __builtin_return_address(0));
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace cudouble
