#include "hosts/onnxruntime/kernel.h"

#include <vector>

#include "hosts/onnxruntime/memory.h"
#include "hosts/onnxruntime/tensors.h"
#include "hosts/results.h"

namespace detfuse::ort {
namespace {

void require_ok(DetfuseStatus status) {
  switch (status) {
    case DETFUSE_OK: return;
    case DETFUSE_ARGUMENT_ERROR:
    case DETFUSE_SHAPE_ERROR:
    case DETFUSE_DTYPE_ERROR:
    case DETFUSE_BOUNDS_ERROR: throw Failure(kInvalidArgument, detfuse_last_error());
    default: throw Failure(kFail, detfuse_last_error());
  }
}

DetfuseFunction* load_record(const Api& api, const OrtKernelInfo* node) {
  size_t size = api.get(KernelInfoGetAttribute_string, node, "record", nullptr);
  std::string text(size, '\0');
  api.check(KernelInfoGetAttribute_string, node, "record", text.data(), &size);
  DetfuseFunction* function = nullptr;
  require_ok(detfuse_load_record(text.data(), size - 1, &function));  // Less the final zero.
  return function;
}

/// The session's own threads. They spin between nodes, as OpenMP's do between kernels, so with two
/// pools each would wait for the other to leave the cores.
struct SessionThreads {
  DetfuseThreadPool pool() {
    const auto run = [](void* self, void (*task)(void*, size_t), void* argument, size_t count) {
      const auto& [api, context] = *static_cast<SessionThreads*>(self);
      api.check(KernelContext_ParallelFor, context, task, count, 0, argument);
    };
    return {sizeof(DetfuseThreadPool), this, run, 0};
  }
  Api api;
  const OrtKernelContext* context;
};

}  // namespace

Kernel::Kernel(const Api& api, const OrtKernelInfo* node, DLDeviceType device_type)
    : api_(api),
      device_type_(device_type),
      function_(load_record(api, node), detfuse_free_function) {}

OrtStatus* Kernel::compute(OrtKernelContext* context) const {
  return api_.status_of([&] { run(context); });
}

const OrtValue* Kernel::input(const OrtKernelContext* context, size_t position) const {
  const OrtValue* const value = api_.get(KernelContext_GetInput, context, position);
  if (value == nullptr)
    throw Failure(kInvalidArgument, "the node lacks input " + std::to_string(position));
  return value;
}

void Kernel::run(OrtKernelContext* context) const {
  const OrtMemoryInfo* const place = api_.get(GetTensorMemoryInfo, input(context, kTensors));
  const bool on_gpu = device_type_ == kDLCUDA;
  const DLDevice device{device_type_, on_gpu ? api_.get(MemoryInfoGetId, place) : 0};
  void* const stream = on_gpu ? api_.get(KernelContext_GetGPUComputeStream, context) : nullptr;

  std::vector<Tensor> inputs;
  const size_t input_count = api_.get(KernelContext_GetInputCount, context);
  for (size_t i = 0; i < input_count; ++i) inputs.emplace_back(api_, input(context, i));
  std::vector<DLTensor> tensors;
  for (size_t i = kTensors; i < input_count; ++i) tensors.push_back(inputs[i].on(device));
  const DetfuseArguments arguments{
      .size = sizeof(DetfuseArguments),
      .tensors = tensors.data(),
      .tensor_count = tensors.size(),
      .integers = static_cast<const int64_t*>(inputs[kIntegers].data()),
      .integer_count = inputs[kIntegers].element_count(),
      .reals = static_cast<const double*>(inputs[kReals].data()),
      .real_count = inputs[kReals].element_count(),
      .list_lengths = nullptr,
      .list_count = 0};

  CallMemory memory(api_, context, place, stream);
  const DetfuseAllocator allocator = memory.allocator();
  SessionThreads threads{api_, context};
  const DetfuseThreadPool pool = threads.pool();
  const DetfuseCallOptions options{.size = sizeof(DetfuseCallOptions),
                                   .stream = stream,
                                   .allocator = &allocator,
                                   .device = device,
                                   .defer_checks = 0,
                                   .return_early = 1,
                                   .thread_pool = &pool};
  hosts::Results results(api_.get(KernelContext_GetOutputCount, context));
  const DetfuseStatus status = detfuse_call(function_.get(), &arguments, &options,
                                            results.tensors.data(), results.tensors.size());
  memory.rethrow_failure();
  require_ok(status);

  for (size_t i = 0; i < results.tensors.size(); ++i) {
    const DLTensor& result = results.tensors[i]->dl_tensor;
    const std::optional<Tensor> output =
        memory.output(i, result.dtype, {result.shape, static_cast<size_t>(result.ndim)});
    if (!output || output->data() == result.data) continue;
    const DLTensor destination = output->on(device);
    require_ok(detfuse_copy(&destination, &result, stream));
  }
}

}  // namespace detfuse::ort
