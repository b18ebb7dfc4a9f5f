#pragma once

#include "runtime/backend.h"

namespace detfuse::runtime::cpu {

Backend& backend();

}  // namespace detfuse::runtime::cpu
