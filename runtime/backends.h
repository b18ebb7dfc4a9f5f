#pragma once

#include <string_view>
#include <vector>

#include "runtime/device/backend.h"
#include "runtime/device/platform.h"

/// Finds the back end for a device or a target's name. Calls and pipelines know it only by the
/// interfaces in runtime/device/.
namespace detfuse::runtime {

/// Throws DeviceError if there is no such device. The CPU's never touches the CUDA driver.
Backend& backend_for(Device device);

/// The CPU's, and those of the GPUs that this process has used.
std::vector<Backend*> backends_in_use();

/// All that compilation needs to know of a device, which need not be present.
struct Machine {
  const Platform& platform;
  Target target;
  /// Null if it is not.
  const Backend* backend = nullptr;
};
inline Machine machine_of(const Backend& backend) {
  return {backend.platform(), backend.target(), &backend};
}

/// For "cpu" or a name like "sm_90". Throws ArgumentError for any other.
Machine machine_named(std::string_view name);

/// For a name that `Pipeline::compile_ahead` takes. Throws ArgumentError for any other.
std::pair<const Platform*, CrossCompiler> cross_compiler_named(std::string_view name);

}  // namespace detfuse::runtime
