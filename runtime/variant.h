#pragma once

#include "runtime/signature.h"
#include "scheduler/layout.h"

namespace detfuse::runtime {

/// What kernels are specialised for, besides the program and the target. It depends on no size but
/// the 3 channels of an image, and a layout that sizes of 0 or 1 leave open counts as row-major.
struct Variant {
  /// One for each parameter.
  llvm::SmallVector<scheduler::Layout, 4> layouts;
  /// The packed symbols of the sizes that are taken to be 3.
  llvm::SmallVector<int64_t, 2> channel_sizes;

  explicit Variant(Arguments arguments);
  bool operator==(const Variant&) const = default;

  std::vector<std::pair<ir::SymbolRef, int64_t>> constants() const;
};

}  // namespace detfuse::runtime
