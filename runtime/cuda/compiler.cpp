#include "runtime/cuda/compiler.h"

#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/Regex.h>

#include "runtime/cuda/nvrtc.h"

namespace detfuse {
namespace {

using runtime::cuda::Nvrtc;

/// The largest number before `unit` in ptxas's report, which has lines for the kernel and for each
/// function that it calls, and leaves out some counts that are 0.
int count_in(llvm::StringRef report, const std::string& unit) {
  const llvm::Regex pattern("([0-9]+) " + unit);
  int largest = 0;
  for (llvm::SmallVector<llvm::StringRef, 2> match; pattern.match(report, &match);) {
    largest = std::max(largest, std::stoi(match[1].str()));
    report = report.drop_front(match[0].end() - report.begin());
  }
  return largest;
}

}  // namespace

std::string nvrtc_version() { return Nvrtc::get().version(); }

CompiledCuda compile_cuda(const std::string& source, const std::string& target) {
  CompiledCuda result = Nvrtc::for_target(target).compile(source, target);
  result.registers = count_in(result.log, "registers");
  result.stack_bytes = count_in(result.log, "bytes (stack frame|cumulative stack size)");
  result.spill_store_bytes = count_in(result.log, "bytes spill stores");
  result.spill_load_bytes = count_in(result.log, "bytes spill loads");
  result.shared_bytes = count_in(result.log, "bytes smem");
  return result;
}

}  // namespace detfuse
