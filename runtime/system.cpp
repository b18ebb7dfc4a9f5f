#include "runtime/system.h"

#include <llvm/Config/llvm-config.h>

#include <array>

#include "runtime/cpu/backend.h"
#include "runtime/cpu/jit.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"

namespace detfuse::runtime {

CpuInfo cpu_info() {
  auto [name, features] = cpu::host_cpu();
  return {std::move(name), std::move(features), LLVM_VERSION_STRING,
          cpu::backend().target().vector_bytes, thread_count()};
}

DriverInfo driver_info() {
  const cuda::Driver& api = cuda::driver();
  DriverInfo info{api.major, api.minor};
  for (int index = 0; index < api.devices; ++index) {
    const auto check = [&](CUresult status) {
      api.check(status, "describing " + Device::cuda(index).name());
    };
    CUdevice device = 0;
    check(api.device_get(&device, index));
    std::array<char, 256> name{};
    check(api.device_name(name.data(), name.size() - 1, device));
    size_t bytes = 0;
    check(api.device_memory(&bytes, device));
    info.devices.push_back({name.data(), api.target_of(device).sm, bytes});
  }
  return info;
}

NvrtcInfo nvrtc_info(int driver_major, int sm) {
  const cuda::Nvrtc& nvrtc = cuda::Nvrtc::get(driver_major, sm);
  return {nvrtc.version(), nvrtc.file(), nvrtc.architectures()};
}

int newest_cuda() { return cuda::Nvrtc::kNewestMajor; }

}  // namespace detfuse::runtime
