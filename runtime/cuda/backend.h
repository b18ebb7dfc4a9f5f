#pragma once

#include <vector>

#include "runtime/device/backend.h"

namespace detfuse::runtime::cuda {

/// Throws DeviceError if there is no driver or no such device.
Backend& backend(int index);

/// Those that this process has made and can still use. It never touches the driver.
std::vector<Backend*> backends_in_use();

}  // namespace detfuse::runtime::cuda
