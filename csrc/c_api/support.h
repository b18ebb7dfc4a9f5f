#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/c_api/c_api.h"
#include "csrc/saved/function.h"
#include "ir/support/error.h"
#include "runtime/memory/allocator.h"
#include "runtime/support/threads.h"

/// What the functions of the C interface share. Each of them runs its body in `guarded`, and there
/// reads the caller's pointers only through the functions below.

/// `info` points into it, so it is never copied.
struct DetfuseFunction {
  explicit DetfuseFunction(detfuse::Function loaded);
  DetfuseFunction(const DetfuseFunction&) = delete;
  DetfuseFunction& operator=(const DetfuseFunction&) = delete;

  const detfuse::Function function;
  DetfuseFunctionInfo info{};

 private:
  /// The parameters, and then the results.
  std::vector<DetfuseValueInfo> values_;
  std::vector<const DetfuseValueInfo*> pointers_;
};

namespace detfuse::c_api {

// Errors

/// Keeps the message of the exception that is being handled, and gives its code.
DetfuseStatus report_exception() noexcept;

template <class Body>
DetfuseStatus guarded(Body body) noexcept {
  try {
    body();
    return DETFUSE_OK;
  } catch (...) {
    return report_exception();
  }
}

/// Throws ArgumentError if `pointer` is null, unless it is to lead to no elements.
void require_pointer(const void* pointer, std::string_view what, size_t elements = 1);

template <class T>
T& required(T* pointer, std::string_view what) {
  require_pointer(pointer, what);
  return *pointer;
}

/// Where to put a result, which is null until then.
template <class T>
T*& cleared(T** place, std::string_view what) {
  return required(place, what) = nullptr;
}

/// Throws ArgumentError unless the caller has room for just as many results as there are.
void require_result_count(const Function& function, size_t given, size_t actual);

// The caller's structs

void read_sized(const void* given, void* copy, size_t known_bytes, std::string_view what);

/// A struct that starts with its size, from a header of any version. Fields that it lacks are zero,
/// as all are if it is null. Throws ArgumentError if it sets one that this library lacks.
template <class T>
T sized(const T* given, std::string_view what) {
  T copy{};
  if (given != nullptr) read_sized(given, &copy, sizeof(T), what);
  return copy;
}

/// Throws ArgumentError for a number of axes that no tensor has.
void require_rank(int32_t ndim);

/// A view of a caller's tensor, which is ready on `stream`. Errors name it as `what`.
Array array_of(const DLTensor& tensor, Stream stream, std::string_view what);

/// One argument for each of the function's parameters. With `needs_data` false, tensors may have
/// none, and must then never be read.
std::vector<Argument> arguments_of(const Function& function, const DetfuseArguments* given,
                                   Stream stream, bool needs_data = true);

/// The caller's options, with the allocator and the threads that they lead to.
class Options : private Allocator {
 public:
  explicit Options(const DetfuseCallOptions* given);
  Options(const Options&) = delete;
  Options& operator=(const Options&) = delete;

  CallOptions call;

 private:
  std::shared_ptr<void> allocate(size_t bytes, Device device, Stream stream) override;
  std::shared_ptr<void> allocate_result(size_t bytes, Device device, Stream stream,
                                        const Contents& contents) override;
  std::shared_ptr<void> ask(const DetfuseRequest& request) const;

  DetfuseAllocator allocator_{};
  std::optional<runtime::BorrowedThreads> threads_;
};

/// Hands `arrays` to the caller, as tensors with deleters: all of them, or none.
void hand_over(std::vector<Array> arrays, DLManagedTensor** tensors);

}  // namespace detfuse::c_api
