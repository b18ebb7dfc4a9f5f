#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "csrc/c_api/torch_ops.h"

namespace detfuse::libtorch {

using Function = std::shared_ptr<const DetfuseFunction>;

/// The function that is kept under `key`, or else the one that `load` gives, which is then kept.
/// PyTorch gives a kernel no state, so each call of an op has to find its function here.
Function kept_function(std::string_view key,
                       const std::function<DetfuseStatus(DetfuseFunction**)>& load);

}  // namespace detfuse::libtorch
