#pragma once

#include "runtime/compile/executable.h"

namespace detfuse::runtime {

/// An executable that is loaded on one device.
struct LoadedExecutable {
  /// Keeps the rest alive.
  std::shared_ptr<const void> owner;
  const Signature* signature = nullptr;
  const Executable* executable = nullptr;
  Device device;
  Backend* backend = nullptr;
  /// One for each of the executable's sources.
  std::span<const std::shared_ptr<const LoadedKernel>> kernels;
};

/// Runs of bytes in a call's report.
using ReportParts = llvm::SmallVector<Backend::Part, 2>;

}  // namespace detfuse::runtime
