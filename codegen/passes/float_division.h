#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Expands each DivByScalar into one division and a few multiplications, which give the same bits
/// as a division in each lane and are several times faster. It needs a machine with FMA.
///
///     q = div_by_scalar(x, y)    =>    r = div(1, y)
///                                      q = mul(x, r), corrected
///                                      if a step has overflowed or underflowed: q = div(x, y)
Function expand_float_division(Function function);

}  // namespace detfuse::codegen
