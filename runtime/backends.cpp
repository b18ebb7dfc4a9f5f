#include "runtime/backends.h"

#include "ir/support/error.h"
#include "runtime/cpu/backend.h"
#include "runtime/cpu/levels.h"
#include "runtime/cpu/platform.h"
#include "runtime/cuda/backend.h"
#include "runtime/cuda/platform.h"

namespace detfuse::runtime {

Backend& backend_for(Device device) {
  if (device.is_cuda()) return cuda::backend(device.index);
  if (device.index != 0) throw DeviceError("there is no cpu:" + std::to_string(device.index));
  return cpu::backend();
}

std::vector<Backend*> backends_in_use() {
  std::vector<Backend*> backends = cuda::backends_in_use();
  backends.insert(backends.begin(), &cpu::backend());
  return backends;
}

Machine machine_named(std::string_view name) {
  for (const Platform* platform : {&cpu::kPlatform, &cuda::kPlatform}) {
    if (const auto target = platform->target_named(name)) return {*platform, *target};
  }
  throw ArgumentError("explain: target must be 'cpu' or like 'sm_90', got '" + std::string(name) +
                      "'");
}

std::pair<const Platform*, CrossCompiler> cross_compiler_named(std::string_view name) {
  for (const Platform* platform : {&cpu::kPlatform, &cuda::kPlatform}) {
    if (auto cross = platform->compiler_named(name)) return {platform, std::move(*cross)};
  }
  std::string known = "'cpu', ";
  for (const cpu::Level& level : cpu::levels()) known.append("'").append(level.name).append("', ");
  throw ArgumentError("a target must be " + known + "or like 'sm_90', got '" + std::string(name) +
                      "'");
}

}  // namespace detfuse::runtime
