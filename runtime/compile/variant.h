#pragma once

#include "runtime/compile/signature.h"
#include "scheduler/analysis/layout.h"
#include "scheduler/short_axes.h"

/// Decides which calls can share compiled kernels. Batches of 2 and of 8 images can. A row-major
/// batch and a channels-last one cannot, since they are two variants.
namespace detfuse::runtime {

/// What kernels are specialised for, besides the program and the target. It depends on no size but
/// the few channels of an image and those that the program was written for (short_axes.h). A layout
/// that sizes of 0 or 1 leave open counts as row-major.
struct Variant {
  using Constant = std::pair<ir::SymbolRef, int64_t>;
  using Constants = llvm::SmallVector<Constant, 2>;

  /// One for each parameter.
  llvm::SmallVector<scheduler::Layout, 4> layouts;
  Constants constants;

  Variant() = default;
  /// Without `fixes_channels`, it fixes no size but that of a record.
  Variant(Arguments arguments, llvm::ArrayRef<scheduler::LikelySize> likely, bool fixes_channels);
  bool operator==(const Variant&) const = default;

  /// Whether kernels for this variant are right for `arguments`, which may belong to another too.
  bool admits(Arguments arguments) const;
};

}  // namespace detfuse::runtime
