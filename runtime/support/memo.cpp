#include "runtime/support/memo.h"

namespace detfuse::runtime {

ForkSafeMutex& memo_mutex() {
  static auto* const mutex = new ForkSafeMutex;
  return *mutex;
}

namespace {
// Made at load, so that no thread is making it when another forks.
[[maybe_unused]] const ForkSafeMutex& kMemoMutex = memo_mutex();

}  // namespace

}  // namespace detfuse::runtime
