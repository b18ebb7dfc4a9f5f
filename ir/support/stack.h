#pragma once

#include <llvm/ADT/STLExtras.h>

#include <optional>
#include <type_traits>

namespace detfuse::ir {

/// Calls `work` with `bytes` of stack: here, or if this thread has too little left, on a thread of
/// its own, and waits for that. It passes errors on.
void run_with_stack(size_t bytes, llvm::function_ref<void()> work);

/// The same, with enough for passes that recurse through `kMaxDepth`.
void run_with_deep_stack(llvm::function_ref<void()> work);

/// The same, for work with a result.
template <class Work>
auto with_deep_stack(Work work) {
  std::optional<std::invoke_result_t<Work>> result;
  run_with_deep_stack([&] { result.emplace(work()); });
  return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access): or it has thrown.
}

}  // namespace detfuse::ir
