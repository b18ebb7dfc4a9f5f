#pragma once

#include <llvm/ADT/STLExtras.h>

#include <string>
#include <vector>

#include "scheduler/target/target.h"

namespace detfuse::runtime::cpu {

/// A standard set of instructions, which many CPUs have. Kernels are compiled ahead for one of
/// these, since those for one model of CPU could use anything that it alone has.
struct Level {
  std::string name;
  /// As LLVM calls them. The features are all those of the CPU that kernels can use.
  std::string cpu;
  std::vector<std::string> features;

  Target target() const;
};

/// Those of this host's architecture, from the lowest, which every CPU has.
std::vector<Level> levels();

/// What is scheduled for a CPU that has those features, and caches of the usual sizes.
Target target_with(llvm::function_ref<bool(const std::string& feature)> has);

}  // namespace detfuse::runtime::cpu
