#pragma once

#include "runtime/device/platform.h"

namespace detfuse::runtime::cuda {

extern const Platform kPlatform;

}  // namespace detfuse::runtime::cuda
