#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/cache/kernel_cache.h"
#include "runtime/cpu/levels.h"

namespace detfuse::runtime::cpu {

struct NativeKernel : LoadedKernel {
  using Entry = void (*)(const uint64_t* arguments, int64_t first_block, int64_t end_block);
  Entry entry = nullptr;
};

struct HostCpu {
  std::string name;
  /// Those that it has, in order of name.
  std::vector<std::string> features;
};
HostCpu host_cpu();

/// The host need not reach `level`.
CrossCompiler compiler_for(const Level& level);

/// Compiles LLVM IR for the host, and links the objects into this process as NativeKernels, which
/// must not outlive it.
class Jit final : public Toolchain {
 public:
  /// On x86, `isa_limit` ("sse2", "sse4", "avx2" or "avx512") rules out newer instructions. Empty
  /// allows all that the host has. Throws ArgumentError for any other name.
  explicit Jit(std::string_view isa_limit);
  ~Jit() override;

  const Target& target() const { return target_; }
  /// As Backend's. The limit on instructions holds here too.
  std::optional<Target> target_for(const ImageKind& kind) const;

  std::string identity() override;
  std::string compile(const KernelSource& source) override;
  std::shared_ptr<const LoadedKernel> link(const std::string& name,
                                           const std::string& image) override;
  /// What `compile` gives, as text for people to read.
  std::string assembly(const KernelSource& source) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
  Target target_;
};

}  // namespace detfuse::runtime::cpu
