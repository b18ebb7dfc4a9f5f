#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

/// What detfuse finds on this machine, for `python -m detfuse`. None of it makes a CUDA context.
namespace detfuse::runtime {

struct CpuInfo {
  /// As LLVM knows them. It calls a CPU that is newer than itself "generic".
  std::string name;
  std::vector<std::string> features;
  std::string llvm_version;
  /// What kernels use, which DETFUSE_CPU_ISA and OMP_NUM_THREADS may lower.
  int vector_bytes = 0;
  int threads = 0;
};
CpuInfo cpu_info();

struct DriverInfo {
  struct Device {
    std::string name;
    int sm = 0;
    size_t bytes = 0;
  };
  /// The newest CUDA whose code it runs.
  int major = 0;
  int minor = 0;
  std::vector<Device> devices;
};
/// Throws DeviceError if there is no usable driver.
DriverInfo driver_info();

struct NvrtcInfo {
  std::string version;
  std::filesystem::path file;
  /// In rising order: 75 for sm_75.
  std::vector<int> architectures;
};
/// The copy that calls would use under such a driver, for that architecture or with 0 for the
/// newest. Throws DeviceError if there is none.
NvrtcInfo nvrtc_info(int driver_major, int sm);
/// The newest major version of CUDA whose NVRTC is looked for.
int newest_cuda();

}  // namespace detfuse::runtime
