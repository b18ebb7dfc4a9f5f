#include "runtime/cuda/capture.h"

#include <cstring>
#include <utility>

#include "ir/support/error.h"
#include "runtime/support/format.h"

namespace detfuse::runtime::cuda {

std::optional<Capture> Capture::of(const Context& context, Stream stream) {
  if (is_legacy(stream)) return std::nullopt;
  Capture capture(context);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  context.check(context.api().stream_capture_info(native(stream), &status, &capture.id_,
                                                  &capture.graph_, nullptr, nullptr),
                "querying a stream");
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return std::nullopt;
  if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE) return capture;
  throw DeviceError("an earlier error has invalidated the stream's capture into a CUDA graph on " +
                    context.name());
}

void Capture::keep(std::shared_ptr<void> resource) const {
  using Held = std::shared_ptr<void>;
  const Driver& api = context_.api();
  auto* const held = new Held(std::move(resource));
  CUuserObject object = nullptr;
  CUresult status = api.user_object_create(
      &object, held, [](void* pointer) { delete static_cast<Held*>(pointer); }, 1,
      CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (status != CUDA_SUCCESS) {
    delete held;
  } else {
    status = api.graph_retain_user_object(graph_, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (status != CUDA_SUCCESS) api.user_object_release(object, 1);
  }
  context_.check(status, "giving memory to a graph");
}

void CapturedUploads::upload(void* destination, const void* source, size_t bytes, Stream stream,
                             const Capture& capture) {
  if (bytes == 0) return;
  const std::shared_ptr<void> buffer = take(size_class(bytes));
  std::memcpy(buffer.get(), source, bytes);
  capture.keep(buffer);
  context_.check(context_.api().copy_to_device(device_pointer(destination), buffer.get(), bytes,
                                               native(stream)),
                 "copying from the host");
}

void CapturedUploads::trim() {
  std::unique_lock lock(mutex_);
  const std::multimap<size_t, void*> buffers = std::exchange(idle_, {});
  lock.unlock();
  for (const auto& [bytes, buffer] : buffers) {
    context_.check(context_.api().free_pinned(buffer), "freeing pinned memory");
  }
}

std::shared_ptr<void> CapturedUploads::take(size_t bytes) {
  std::unique_lock lock(mutex_);
  const auto idle = idle_.extract(bytes);
  lock.unlock();
  void* buffer = idle ? idle.mapped() : nullptr;
  if (!buffer) {
    // No second attempt, since making room waits for the device.
    context_.check(context_.api().allocate_pinned(&buffer, bytes, 0),
                   "allocating " + format_bytes(bytes) + " of pinned memory");
  }
  return {buffer, [this, bytes](void* dropped) {
            const std::lock_guard guard(mutex_);
            idle_.emplace(bytes, dropped);
          }};
}

}  // namespace detfuse::runtime::cuda
