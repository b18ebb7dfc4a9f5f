#include "hosts/onnxruntime/memory.h"

namespace detfuse::ort {
namespace {

/// What `DetfuseAllocator` promises. An output that the application has bound may have less.
constexpr uintptr_t kAlignment = 64;

}  // namespace

CallMemory::CallMemory(const Api& api, OrtKernelContext* context, const OrtMemoryInfo* place,
                       void* stream)
    : api_(api), context_(context), place_(place), stream_(stream) {}

DetfuseAllocator CallMemory::allocator() {
  const auto allocate = [](void* self, const DetfuseRequest* request, void** handle) -> void* {
    auto& memory = *static_cast<CallMemory*>(self);
    try {
      memory.failure_ = nullptr;
      return memory.allocate(*request, handle);
    } catch (...) {
      memory.failure_ = std::current_exception();
      return nullptr;
    }
  };
  // The handle of an output, which stays ONNX Runtime's, is the CallMemory itself.
  const auto release = [](void* self, void* handle) {
    if (handle == self) return;
    const auto& memory = *static_cast<CallMemory*>(self);
    const Api& api = memory.api_;
    api.own(api.call(AllocatorFree, memory.scratch_.get(), handle), ReleaseStatus);
  };
  return {sizeof(DetfuseAllocator), this, allocate, release};
}

void CallMemory::rethrow_failure() const {
  if (failure_) std::rethrow_exception(failure_);
}

std::optional<Tensor> CallMemory::output(size_t position, DLDataType dtype,
                                         std::span<const int64_t> shape) const {
  const OrtValue* const value =
      api_.get(KernelContext_GetOutput, context_, position, shape.data(), shape.size());
  if (value == nullptr) return std::nullopt;
  Tensor tensor(api_, value);
  if (tensor.dtype().code != dtype.code || tensor.dtype().bits != dtype.bits) {
    throw Failure(kInvalidArgument, "the graph says that output " + std::to_string(position) +
                                        " is " + name_of(tensor.dtype()) +
                                        ", but for these inputs it is " + name_of(dtype));
  }
  return tensor;
}

void* CallMemory::allocate(const DetfuseRequest& request, void** handle) {
  if (request.result >= 0 && request.is_exact != 0) {
    const std::optional<Tensor> tensor =
        output(request.result, request.dtype, {request.shape, static_cast<size_t>(request.ndim)});
    if (tensor && reinterpret_cast<uintptr_t>(tensor->data()) % kAlignment == 0) {
      *handle = this;
      return tensor->data();
    }
  }
  if (!scratch_)
    scratch_ = api_.own(api_.get(KernelContext_GetAllocator, context_, place_), ReleaseAllocator);
  // Memory is freed while kernels that use it are queued. Only a scratch buffer is then kept from
  // other streams, but there is none to be had without a stream.
  if (stream_ == nullptr) return api_.get(AllocatorAlloc, scratch_.get(), request.bytes);
  return api_.get(KernelContext_GetScratchBuffer, context_, place_, request.bytes);
}

}  // namespace detfuse::ort
