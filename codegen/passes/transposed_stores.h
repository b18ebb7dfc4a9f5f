#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Expands each TransposedStore. The square of values is transposed in registers, so that it takes
/// one contiguous store for each lane in place of a scatter for each row.
///
///     transposed_store(p, s, a, b)    =>    store(p, (a[0], b[0]))
///                                           store(offset(p, s), (a[1], b[1]))
Function expand_transposed_stores(Function function);

}  // namespace detfuse::codegen
