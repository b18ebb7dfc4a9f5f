#include "runtime/deferred.h"

#include <pthread.h>

#include <utility>
#include <vector>

#include "runtime/backend.h"

namespace detfuse {
namespace {

constexpr size_t kMaxDeferred = 1024;

/// Set when the thread's queue is destroyed. Other objects' destructors may still make calls.
thread_local bool ended = false;

struct Queue {
  ~Queue() { ended = true; }
  std::vector<std::function<void()>> checks;
  /// How many of them, at the front, are a parent process's.
  size_t inherited = 0;
};
thread_local Queue queue;

[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
  if (!ended) queue.inherited = queue.checks.size();
});

}  // namespace

void defer(std::function<void()> check) {
  if (ended) return;
  queue.checks.push_back(std::move(check));
  if (queue.checks.size() > kMaxDeferred) raise_deferred();
}

void raise_deferred() {
  if (ended) return;
  // Taken first, since a check's own wait may come back here.
  const std::vector<std::function<void()>> checks = std::exchange(queue.checks, {});
  for (size_t i = std::exchange(queue.inherited, 0); i < checks.size(); ++i) checks[i]();
}

void synchronize(Device device, Stream stream) {
  runtime::backend_for(device).synchronize(stream);
  raise_deferred();
}

}  // namespace detfuse
