#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cache/kernel_cache.h"
#include "runtime/cuda/context.h"
#include "runtime/support/threads.h"

namespace detfuse::runtime::cuda {

class Capture;
class Nvrtc;

/// Compiles, loads, launches and unloads the kernels of one device. It must outlive them, and the
/// graphs that they are captured in, each of which holds its kernels.
class Modules final : public Toolchain {
 public:
  explicit Modules(const Context& context) : context_(context) {}

  std::string identity() override;
  std::string compile(const KernelSource& source) override;
  std::shared_ptr<const LoadedKernel> link(const std::string& name,
                                           const std::string& image) override;

  // These two are as Backend's.
  std::optional<Target> target_for(const ImageKind& kind) const;
  void launch_many(Stream stream, const std::function<void(const Backend::Launcher&)>& body) const;

  /// Unloads the kernels that no one holds, after a wait for the device if there are any. Dropping
  /// a kernel does not do that, since it may happen at exit or in the middle of a stream capture.
  void unload_dropped();

 private:
  struct Kernel;

  /// `capture` is the stream's, or null.
  void launch(const LoadedKernel& kernel, const Launch& launch, Stream stream,
              const Capture* capture) const;
  const Nvrtc& nvrtc() const;
  /// "sm_NN", or "compute_NN" for a GPU that NVRTC does not know.
  std::string architecture() const;
  size_t count_dropped();

  const Context& context_;
  ForkSafeMutex mutex_;
  std::vector<CUmodule> dropped_;
};

}  // namespace detfuse::runtime::cuda
