#include "runtime/support/threads.h"

#include <omp.h>
#include <pthread.h>

#include <utility>
#include <vector>

namespace detfuse::runtime {
namespace {

struct MutexRegistry {
  std::mutex mutex;
  std::vector<std::mutex*> members;
};

MutexRegistry& registry() {
  static auto* const instance = new MutexRegistry;
  return *instance;
}

/// Each ForkDelay is a reader. A waiting `fork` keeps out new ones, so that it cannot starve.
constexpr pthread_rwlock_t kNoDelays = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t delays = kNoDelays;

void lock_all() {
  pthread_rwlock_wrlock(&delays);
  registry().mutex.lock();
  for (std::mutex* member : registry().members) member->lock();
}

void unlock_all() {
  for (std::mutex* member : registry().members) member->unlock();
  registry().mutex.unlock();
}

bool forked = false;
thread_local const BorrowedThreads* borrowed = nullptr;

// Registered at load rather than at first use: the parent's OpenMP threads may be PyTorch's.
[[maybe_unused]] const int kForkHandlers = pthread_atfork(
    lock_all,
    [] {
      unlock_all();
      pthread_rwlock_unlock(&delays);
    },
    [] {
      forked = true;
      unlock_all();
      // The lock names its writer by a thread id, which has changed, and counts absent waiters.
      delays = kNoDelays;
    });

}  // namespace

bool in_forked_child() { return forked; }

ForkSafeMutex::ForkSafeMutex() {
  const std::lock_guard lock(registry().mutex);
  registry().members.push_back(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::lock_guard lock(registry().mutex);
  std::erase(registry().members, this);
}

ForkDelay::ForkDelay() { pthread_rwlock_rdlock(&delays); }

ForkDelay::~ForkDelay() { pthread_rwlock_unlock(&delays); }

BorrowedThreads::BorrowedThreads(Run run, void* context, int count)
    : run_(run), context_(context), count_(count), outer_(std::exchange(borrowed, this)) {
  static const int processors = omp_get_num_procs();
  if (count_ == 0) count_ = processors;
}

BorrowedThreads::~BorrowedThreads() { borrowed = outer_; }

const BorrowedThreads* BorrowedThreads::current() { return borrowed; }

void BorrowedThreads::share(std::function<void()> body) const {
  const auto task = [](void* argument, size_t) { (*static_cast<decltype(body)*>(argument))(); };
  run_(context_, task, &body, count_);
}

int thread_count() {
  if (borrowed != nullptr) return borrowed->count();
  // After a fork, libgomp would wait forever for threads that the child does not have.
  return forked ? 1 : omp_get_max_threads();
}

void on_each_thread(const std::function<void()>& body) {
  if (thread_count() == 1) return body();
  if (borrowed != nullptr) return borrowed->share(body);
#pragma omp parallel
  body();
}

}  // namespace detfuse::runtime
