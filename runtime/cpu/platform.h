#pragma once

#include "runtime/device/platform.h"

namespace detfuse::runtime::cpu {

extern const Platform kPlatform;

}  // namespace detfuse::runtime::cpu
