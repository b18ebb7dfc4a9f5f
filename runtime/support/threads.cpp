#include "runtime/support/threads.h"

#include <omp.h>
#include <pthread.h>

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

// After a fork, libgomp would wait forever for threads that the child does not have.
int thread_count() { return forked ? 1 : omp_get_max_threads(); }

void on_each_thread(const std::function<void()>& body) {
  if (thread_count() == 1) return body();
#pragma omp parallel
  body();
}

}  // namespace detfuse::runtime
