#pragma once

#include <dlpack/dlpack.h>

#include <optional>
#include <utility>

#include "python/bindings/support/bindings.h"

namespace detfuse::python {

/// PyTorch's current stream during one call. It asks once for as long as the GPU is the same.
class CurrentStream {
 public:
  /// The stream for tensors on `device`; only a GPU has one. It comes from PyTorch's table `api`,
  /// or if that is null, from its function `raw_stream`.
  Stream on(DLDevice device, const DLPackExchangeAPI* api, nb::handle raw_stream) {
    if (device.device_type != kDLCUDA) return {};
    const int gpu = device.device_id;
    if (known_ && known_->first == gpu) return known_->second;
    Stream stream;
    if (api == nullptr) {
      stream.handle = reinterpret_cast<void*>(nb::cast<uintptr_t>(raw_stream(gpu)));
    } else if (api->current_work_stream(kDLCUDA, gpu, &stream.handle) != 0) {
      throw nb::python_error();
    }
    known_.emplace(gpu, stream);
    return stream;
  }

 private:
  /// The GPU last asked about, and its stream.
  std::optional<std::pair<int, Stream>> known_;
};

}  // namespace detfuse::python
