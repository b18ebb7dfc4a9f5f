#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/cuda/driver.h"
#include "runtime/device/backend.h"
#include "runtime/device/device.h"
#include "runtime/memory/caching_allocator.h"

namespace detfuse::runtime::cuda {

inline CUstream native(Stream stream) { return static_cast<CUstream>(stream.handle); }
inline bool is_legacy(Stream stream) {
  return !stream.handle || native(stream) == CU_STREAM_LEGACY;
}
inline CUdeviceptr device_pointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

/// A device's primary context, which PyTorch and the CUDA runtime share, and the stream operations
/// that the parts of the back end have in common. Those need a scope from `enter`.
class Context {
 public:
  /// `free_memory` gives back what is cached. The context is never released: that could reset it.
  Context(int index, std::function<void()> free_memory);

  const Driver& api() const { return api_; }
  const std::string& name() const { return name_; }
  const Target& target() const { return target_; }
  int sm() const { return target_.sm; }
  size_t total_memory() const { return total_memory_; }

  [[nodiscard]] ContextScope enter() const { return ContextScope(context_); }

  /// Like Driver::check, and names the device.
  void check(CUresult status, std::string_view action) const;
  /// Makes a driver call; if that runs out of memory, frees what is cached and makes it once more.
  template <typename Call>
  CUresult retrying(Call call) const {
    const CUresult status = call();
    if (status != CUDA_ERROR_OUT_OF_MEMORY) return status;
    free_memory_();
    return call();
  }
  /// The same for work on `stream`. Freeing waits for the device, so a capture gets one attempt.
  template <typename Call>
  CUresult retrying(Stream stream, Call call) const {
    const CUresult status = call();
    if (status != CUDA_ERROR_OUT_OF_MEMORY || is_capturing(stream)) return status;
    free_memory_();
    return call();
  }

  /// Queues a copy of each part, up to the first that fails.
  CUresult copy_to_host(void* destination, const void* source, std::span<const Backend::Part> parts,
                        Stream stream) const;

  /// `stream` must not be being captured.
  Queue queue_of(Stream stream) const;
  /// Whether all its work is done. It throws if the device has faulted.
  bool is_idle(Stream stream) const;
  bool is_capturing(Stream stream) const;
  /// Throws if `stream` is being captured into a graph, and leaves the capture intact.
  void refuse_capture(Stream stream, std::string_view action) const;

 private:
  const Driver& api_;
  std::string name_;
  std::function<void()> free_memory_;
  CUcontext context_ = nullptr;
  Target target_;
  size_t total_memory_ = 0;
};

}  // namespace detfuse::runtime::cuda
