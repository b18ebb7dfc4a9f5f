#include "runtime/cuda/context.h"

#include <utility>

#include "ir/support/error.h"

namespace detfuse::runtime::cuda {

Context::Context(int index, std::function<void()> free_memory)
    : api_(driver()), name_(Device::cuda(index).name()), free_memory_(std::move(free_memory)) {
  CUdevice device = 0;
  check(api_.device_get(&device, index), "finding the device");
  target_ = api_.target_of(device);
  check(api_.device_memory(&total_memory_, device), "reading the size of memory");
  check(api_.context_retain(&context_, device), "creating a context");
}

void Context::check(CUresult status, std::string_view action) const {
  if (status != CUDA_SUCCESS) api_.check(status, std::string(action) + " on " + name_);
}

CUresult Context::copy_to_host(void* destination, const void* source,
                               std::span<const Backend::Part> parts, Stream stream) const {
  for (const auto& [start, bytes] : parts) {
    if (bytes == 0) continue;
    const CUresult status =
        api_.copy_to_host(static_cast<char*>(destination) + start, device_pointer(source) + start,
                          bytes, native(stream));
    if (status != CUDA_SUCCESS) return status;
  }
  return CUDA_SUCCESS;
}

Queue Context::queue_of(Stream stream) const {
  if (is_legacy(stream)) return {};
  unsigned long long id = 0;
  check(api_.stream_id(native(stream), &id), "identifying a stream");
  return {stream, id + 1};
}

bool Context::is_idle(Stream stream) const {
  const CUresult status = api_.stream_query(native(stream));
  if (status != CUDA_ERROR_NOT_READY) check(status, "waiting for a stream");
  return status == CUDA_SUCCESS;
}

bool Context::is_capturing(Stream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(api_.stream_is_capturing(native(stream), &status), "querying a stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void Context::refuse_capture(Stream stream, std::string_view action) const {
  if (is_capturing(stream)) {
    throw DeviceError("cannot " + std::string(action) + " on " + name_ +
                      " while the stream is being captured into a CUDA graph");
  }
}

}  // namespace detfuse::runtime::cuda
