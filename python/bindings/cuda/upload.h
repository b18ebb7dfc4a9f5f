#pragma once

#include "runtime/allocation.h"
#include "runtime/pipeline.h"

namespace detfuse::python {

/// A function that runs on a GPU may have captured an array that is on the host, such as a table
/// of constants. This replaces such an array by a copy on `device`, and says whether it did.
inline bool upload_if_on_host(Array& array, Device device, const CallOptions& options) {
  if (!device.is_cuda() || array.device().is_cuda()) return false;
  array = runtime::array_on(array, device, options.stream, options.allocator);
  return true;
}

}  // namespace detfuse::python
