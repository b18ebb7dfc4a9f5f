#pragma once

#include "codegen/loop_ir/builder.h"

/// Ways around a float32 division that give the same bits.
namespace detfuse::codegen {

/// The float32 quotients of many lanes `x` by one scalar `y`, correctly rounded, given FMA.
Value divide_by_shared(Builder& b, Value x, Value y);

/// CUDA: whether x / y is `above` the threshold, or else below it, by the comparison Lt or Le.
Value compare_quotient(Builder& b, Value x, Value y, Value threshold, bool above,
                       Opcode comparison);

}  // namespace detfuse::codegen
