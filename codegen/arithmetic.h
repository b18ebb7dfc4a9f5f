#pragma once

#include "codegen/loop_ir/builder.h"

/// The scalar cases of `ir/support/op.h` that machines disagree on, in instructions that they agree
/// on.
namespace detfuse::codegen {

Value logical_not(Builder& b, Value mask);

/// Op::Min if `least`, else Op::Max.
Value extreme(Builder& b, bool least, Value x, Value y);

/// Op::Div on integers. `dividend` and `divisor` are the ranges of `x` and `y`.
Value floor_divide(Builder& b, Value x, Value y, ir::Interval dividend, ir::Interval divisor);

/// Op::Div of an int32 by a positive size, or of one that is not negative by any size.
Value divide_by_magic(Builder& b, Value x, ir::Interval dividend, Value multiplier, Value shift);

/// The float `x` as an int32 in [least, most], with NaN as `least`. The float type holds both.
Value convert_clamped(Builder& b, Value x, double least, double most);

/// Op::Cast. Unless `converts_half`, float16 is converted with integer instructions.
Value convert(Builder& b, Value x, DType type, bool converts_half);

}  // namespace detfuse::codegen
