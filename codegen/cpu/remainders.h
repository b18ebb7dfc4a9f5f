#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Works out a vector's fmod in lanes, with the same bits. The C library is left with the vectors
/// that have a huge quotient, or an operand that is not finite.
///
///     v = vector_call(fmod, a, b)    =>    v = fma(-trunc(a / b), b, a)
///                                          if any lane is in doubt: v = vector_call(fmod, a, b)
Function shorten_remainders(Function function);

}  // namespace detfuse::codegen
