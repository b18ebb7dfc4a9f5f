#include "scheduler/kernel/phases.h"

#include "ir/core/program.h"

namespace detfuse::scheduler {

using namespace ir;

std::vector<size_t> assign_phases(std::vector<Kernel>& kernels,
                                  llvm::ArrayRef<const Tensor*> counts) {
  llvm::DenseMap<const Tensor*, size_t> ready;
  const auto phase_knowing = [&](size_t needed) {
    size_t phase = 0;
    for (size_t i = 0; i < needed; ++i) phase = std::max(phase, ready.lookup(counts[i]) + 1);
    return phase;
  };
  // A count's kernel may come after one that needs a later count, so this runs until it settles.
  for (bool changed = !counts.empty(); std::exchange(changed, false);) {
    for (Kernel& kernel : kernels) {
      std::vector<Expr> uses = expressions_of(kernel.body);
      uses.insert(uses.end(), {kernel.when, kernel.blocks()});
      for (const Tensor* tensor : tensors_of(kernel)) {
        kernel.phase = std::max(kernel.phase, ready.lookup(tensor));
        if (!tensor->is_list()) llvm::append_range(uses, tensor->shape);
      }
      kernel.phase = std::max(kernel.phase, phase_knowing(counts_needed(uses)));
      for (const Tensor* tensor : results_of(kernel)) {
        changed |= std::exchange(ready[tensor], kernel.phase) != kernel.phase;
      }
    }
  }
  llvm::stable_sort(kernels, [](const Kernel& a, const Kernel& b) { return a.phase < b.phase; });
  std::vector<size_t> known_counts(phase_knowing(counts.size()) + 1);
  for (size_t known = 0; known <= counts.size(); ++known)
    known_counts[phase_knowing(known)] = known;
  return known_counts;
}

}  // namespace detfuse::scheduler
