#pragma once

#include <nvrtc.h>

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/cuda/compiler.h"

namespace detfuse::runtime::cuda {

/// One copy of NVRTC. It is thread-safe, and never closed.
class Nvrtc {
 public:
  static constexpr int kNewestMajor = 13;
  static constexpr int kOldestMajor = 12;
  static constexpr int kAnyGpu = 0;

  /// The newest that can be found whose code a driver of `driver_major` runs, preferring one for
  /// which the architecture `sm` is not too old. Throws DeviceError if there is none.
  static const Nvrtc& get(int driver_major = kNewestMajor, int sm = kAnyGpu);

  /// The newest that makes cubins for `target` ("sm_90"). Throws ArgumentError if it knows no such.
  static const Nvrtc& for_target(const std::string& target);

  explicit Nvrtc(void* library);

  std::string version() const;
  int major_version() const { return major_; }
  const std::filesystem::path& file() const { return file_; }
  /// Tells this copy and its options from any other.
  const std::string& identity() const { return identity_; }
  /// In rising order: 75 for sm_75.
  const std::vector<int>& architectures() const { return architectures_; }

  /// `architecture` is "sm_NN", or "compute_NN" for PTX alone. The counts are left at 0.
  CompiledCuda compile(const std::string& source, const std::string& architecture) const;

 private:
  void check(nvrtcResult status) const;

  void* library_;
  std::filesystem::path file_;
  int major_ = 0;
  int minor_ = 0;
  std::vector<int> architectures_;
  std::vector<const char*> options_;
  std::string identity_;
};

}  // namespace detfuse::runtime::cuda
