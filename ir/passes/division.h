#pragma once

#include "ir/core/expr.h"

namespace detfuse::ir {

/// A float Div as a multiplication and two Fmas, or null. It applies where each operand can take
/// only a few values, as what is made of one byte and constants does, and every pair of them has
/// been tried and gives the quotient's own bits.
Expr divide_by_multiplying(Expr quotient);

}  // namespace detfuse::ir
