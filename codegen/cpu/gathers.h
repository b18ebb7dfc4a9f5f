#pragma once

#include "codegen/loop_ir/function.h"
#include "scheduler/target/target.h"

/// A CPU's gather instruction is several times slower than a few plain loads and shuffles. These
/// passes use those wherever the lanes lie close together.
namespace detfuse::codegen {

/// The 32-bit lanes that a CPU shuffles fastest among.
inline constexpr int kQuad = 4;

/// Expands each RecordGather, WindowGather and NearbyGather. The last two test at run time whether
/// the lanes are close, and fall back on a gather.
///
///     v = window_gather(offset(p, n))    =>    if any lane of n is not in [n[0], n[0] + 8):
///                                                v = load(offset(p, n))
///                                              else:
///                                                v = permute(load(offset(p, n[0])), sub(n, n[0]))
Function expand_gathers(Function function);

/// Replaces a StridedLoad that has a short constant stride, and leaves any other. What lies between
/// two elements is in their allocation, so it is safe to load.
///
///     v = strided_load(p, 2), of 8 lanes    =>    v = shuffle(load(p), load(offset(p, 7)), ...)
Function load_short_strides(Function function);

/// Lengthens each Local but a scalar by two registers, since `expand_gathers` may read that far
/// past any of its elements.
///
///     p = local(#100), of float32 with AVX2    =>    p = local(#116)
Function pad_locals(const Target& target, Function function);

}  // namespace detfuse::codegen
