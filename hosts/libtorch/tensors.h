#pragma once

#include <detfuse/c_api.h>

#include <memory>
#include <span>
#include <string_view>

#include "hosts/libtorch/abi.h"

/// PyTorch's tensors, memory and streams, as detfuse's C interface takes them.
namespace detfuse::libtorch {

struct DeleteTensor {
  void operator()(TensorObject* tensor) const { aoti_torch_delete_tensor_object(tensor); }
};
using Tensor = std::unique_ptr<TensorObject, DeleteTensor>;

/// The result points into `tensor`. Throws, naming `op`, if DLPack or detfuse cannot take it.
DLTensor describe(const Tensor& tensor, std::string_view op);

/// PyTorch's current stream for the first of `tensors` that is on a GPU, or else null.
void* stream_for(std::span<const DLTensor> tensors);

/// PyTorch's allocator. Each handle is a TensorObject.
extern const DetfuseAllocator kAllocator;

/// A result of a call with that allocator, as a tensor that outlives it.
Tensor to_tensor(const DLManagedTensor& result, void* stream);

/// Throws the C interface's last error, unless `status` is DETFUSE_OK.
void require_ok(DetfuseStatus status);

}  // namespace detfuse::libtorch
