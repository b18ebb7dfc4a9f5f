#pragma once

#include "runtime/device/backend.h"

namespace detfuse::runtime::cpu {

Backend& backend();

}  // namespace detfuse::runtime::cpu
