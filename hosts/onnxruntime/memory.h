#pragma once

#include <detfuse/c_api.h>

#include <exception>
#include <optional>
#include <span>

#include "hosts/onnxruntime/tensors.h"

namespace detfuse::ort {

/// The memory of one call, all of which is the provider's. It must outlive the call's results.
///
/// ONNX Runtime makes an output once it is told the shape, and takes no memory of ours. So kernels
/// write straight to each output whose shape is known before they run. One with a size that is
/// still to come from data lies in scratch memory, and its filled part is copied.
class CallMemory {
 public:
  /// `place` is that of the node's tensors, and `stream` is null on the CPU.
  CallMemory(const Api& api, OrtKernelContext* context, const OrtMemoryInfo* place, void* stream);
  CallMemory(const CallMemory&) = delete;
  CallMemory& operator=(const CallMemory&) = delete;

  DetfuseAllocator allocator();
  /// Throws what made the last request fail, if it did. detfuse knows only that it got no memory.
  void rethrow_failure() const;

  /// Makes that output of the node, or finds it again. None if the graph leaves it out. Throws
  /// Failure if the graph states another type for it.
  std::optional<Tensor> output(size_t position, DLDataType dtype,
                               std::span<const int64_t> shape) const;

 private:
  void* allocate(const DetfuseRequest& request, void** handle);

  Api api_;
  OrtKernelContext* context_;
  const OrtMemoryInfo* place_;
  void* stream_;
  Api::Owned<OrtAllocator> scratch_;
  std::exception_ptr failure_;
};

}  // namespace detfuse::ort
