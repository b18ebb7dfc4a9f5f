#pragma once

#include <llvm/ADT/SetVector.h>

#include "ir/core/context.h"

namespace detfuse::codegen {

/// Index arithmetic is int64 in the IR. Narrow kernels do it in 32 bits where sizes bound it.
enum class IndexWidth : uint8_t { Narrow, Wide };

/// The largest peak that a kernel may be launched with. The margin is for the step past a loop's
/// end.
constexpr double peak_limit(IndexWidth width) {
  return width == IndexWidth::Narrow ? 0x1p31 - 0x1p20 : 0x1p62;
}

/// Chooses 32 or 64 bits for each int64 of a kernel. It also collects what the kernel takes not to
/// wrap, for the host to test before each launch.
class IndexTypes {
 public:
  explicit IndexTypes(IndexWidth width) : width_(width) {}

  /// Whether `e` is an int64 that the kernel holds in 32 bits.
  bool is_narrow(ir::Expr e) const;
  DType storage_type(ir::Expr e) const { return is_narrow(e) ? DType::Int32 : e->type; }
  /// The type of the index of a loop over the whole range of `var`.
  DType loop_type(ir::Expr var) const;

  /// Makes `e` count toward the peak, if sizes can make it large.
  void assume_no_wrap(ir::Expr e);
  /// A uniform float64: no index that the kernel takes not to wrap is larger in magnitude.
  ir::Expr peak(ir::Context& context) const;

 private:
  const IndexWidth width_;
  llvm::SetVector<ir::Expr> assumed_;
};

}  // namespace detfuse::codegen
