#pragma once

#include "codegen/loop_ir/function.h"
#include "scheduler/kernel/kernel.h"
#include "scheduler/target/target.h"

namespace detfuse::codegen {

/// Index arithmetic is int64 in the IR. Narrow kernels do it in 32 bits where sizes bound it.
enum class IndexWidth : uint8_t { Narrow, Wide };

/// The largest `peak` that a kernel may be launched with. The margin is for the step past a loop's
/// end.
constexpr double peak_limit(IndexWidth width) {
  return width == IndexWidth::Narrow ? 0x1p31 - 0x1p20 : 0x1p62;
}

struct Lowered {
  Function function;
  /// A uniform float64: no index that the kernel takes not to wrap is larger in magnitude.
  ir::Expr peak;
};

/// With its riders.
Lowered lower(const scheduler::Kernel& kernel, const Target& target, IndexWidth width);

}  // namespace detfuse::codegen
