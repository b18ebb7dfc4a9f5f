#include "ir/support/stack.h"

#include <pthread.h>

#include <cstdint>
#include <future>

#include "ir/support/error.h"

namespace detfuse::ir {
namespace {

/// Most of the 8 MiB that Linux gives a thread by default. The deepest expression takes under half.
constexpr size_t kEnough = size_t{6} << 20;
constexpr size_t kOwnStack = size_t{64} << 20;

struct Stack {
  void* lowest = nullptr;
  size_t size = 0;
};

Stack stack_of_this_thread() {
  Stack stack;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &stack.lowest, &stack.size);
    pthread_attr_destroy(&attributes);
  }
  return stack;
}

/// False on a fiber, whose stack is not its thread's.
bool has_left(size_t bytes) {
  thread_local const Stack kStack = stack_of_this_thread();
  const size_t left = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) -
                      reinterpret_cast<uintptr_t>(kStack.lowest);
  return left >= bytes && left <= kStack.size;
}

}  // namespace

void run_with_deep_stack(llvm::function_ref<void()> work) { run_with_stack(kEnough, work); }

void run_with_stack(size_t bytes, llvm::function_ref<void()> work) {
  if (has_left(bytes)) return work();
  using Task = std::packaged_task<void()>;
  Task task(work);
  const auto start = [](void* argument) -> void* {
    (*static_cast<Task*>(argument))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kOwnStack);
  pthread_t thread;
  const int status = pthread_create(&thread, &attributes, start, &task);
  pthread_attr_destroy(&attributes);
  if (status != 0) {
    throw OutOfMemoryError(
        "this thread's stack is too small, and no other thread could be started");
  }
  pthread_join(thread, nullptr);
  task.get_future().get();
}

}  // namespace detfuse::ir
