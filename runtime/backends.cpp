#include "runtime/device/backend.h"

#include "ir/support/error.h"
#include "runtime/cpu/backend.h"
#include "runtime/cuda/backend.h"

namespace detfuse::runtime {

Backend& backend_for(Device device) {
  if (device.is_cuda()) return cuda::backend(device.index);
  if (device.index != 0) throw DeviceError("there is no cpu:" + std::to_string(device.index));
  return cpu::backend();
}

}  // namespace detfuse::runtime
