#pragma once

#include "ir/core/expr.h"

/// Replaces a slow float division by a multiplication and an FMA or two, where the result provably
/// has the same bits. Normalising an image is the usual case. For a uint8 pixel p, with x =
/// float(p):
///
///     before: x / 255
///     after:  fma(x, high, x * low), where high + low is 1 / 255 to twice the precision
namespace detfuse::ir {

/// A float Div as a multiplication and one or two Fmas, or null. It applies where each operand can
/// take only a few values, as what is made of one byte and constants does, and every pair of them
/// has been tried and gives the quotient's own bits.
Expr divide_by_multiplying(Expr quotient);

}  // namespace detfuse::ir
