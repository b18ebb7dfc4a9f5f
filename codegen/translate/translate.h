#pragma once

#include "codegen/analysis/index_types.h"
#include "codegen/translate/selector.h"
#include "scheduler/target/target.h"

namespace detfuse::codegen {

struct Lowered {
  Function function;
  /// A uniform float64: no index that the kernel takes not to wrap is larger in magnitude.
  ir::Expr peak;
};

/// The first step of lowering: a scheduled kernel, without its fused checks, as loop IR. Statements
/// become loops and branches, expressions become instructions with explicit lanes, and all that the
/// host can work out becomes a parameter. What takes many instructions is left as a
/// pseudo-instruction, for a pass to expand.
///
///     for i below n, lanes: 4                 for i from 0 below n by 4:
///       y[i] = min(x[2 * i], a * b)     =>      v = strided_load(offset(x, mul(i, 2)), 2)
///                                               store(offset(y, i), min(v, argument(a * b)))
Lowered translate(const scheduler::Kernel& kernel, const Target& target, IndexWidth width,
                  Selector& selector);

}  // namespace detfuse::codegen
