#include "runtime/cuda/platform.h"

#include <llvm/ADT/StringRef.h>

#include "codegen/cuda/parameters.h"
#include "codegen/cuda/printer.h"
#include "ir/passes/bounds.h"
#include "runtime/cuda/nvrtc.h"

namespace detfuse::runtime::cuda {
namespace {

std::optional<Target> target_named(std::string_view name) {
  llvm::StringRef digits(name.data(), name.size());
  int sm = 0;
  if (!digits.consume_front("sm_") || digits.getAsInteger(10, sm) || sm <= 0) return std::nullopt;
  return Target::named_gpu(sm);
}

class CubinCompiler final : public Compiler {
 public:
  CubinCompiler(const Nvrtc& nvrtc, std::string target)
      : nvrtc_(nvrtc), target_(std::move(target)) {}

  std::string identity() override { return nvrtc_.identity() + " " + target_; }
  std::string compile(const KernelSource& source) override {
    return nvrtc_.compile(source.text, target_).cubin;
  }

 private:
  const Nvrtc& nvrtc_;
  std::string target_;
};

std::optional<CrossCompiler> compiler_named(std::string_view name) {
  const std::optional<Target> target = target_named(name);
  if (!target) return std::nullopt;
  const Nvrtc& nvrtc = Nvrtc::for_target(target->name());
  return CrossCompiler{{target->name(), nvrtc.major_version()},
                       *target,
                       std::make_unique<CubinCompiler>(nvrtc, target->name())};
}

/// It writes cells as PinnedMailbox lays them out.
KernelSource latch_source() {
  static_assert(ir::CheckStatus::kWords == 4 && ir::CheckStatus::kNoFailure == -1);
  return {"latch_failure", R"(
extern "C" __global__ void latch_failure(const long long* words, int count,
                                         volatile unsigned long long* cells,
                                         unsigned long long tag) {
  bool failed = false;
  for (int i = 0; i < count; i += 4) failed |= words[i] != -1;
  if (!failed || cells[0] != 0) return;
  for (int i = 0; i < count; ++i) {
    cells[2 * i] = tag | (unsigned)words[i];
    cells[2 * i + 1] = tag | (unsigned long long)words[i] >> 32;
  }
}
)"};
}

}  // namespace

constinit const Platform kPlatform{
    .target_named = target_named,
    .compiler_named = compiler_named,
    .print = [](const codegen::Function& function, const Target&) { return print_cuda(function); },
    .source_extension = ".cu",
    .max_parameters = codegen::kMaxCudaParameters,
    .reading_waits = true,
    .latch_source = latch_source,
};

}  // namespace detfuse::runtime::cuda
