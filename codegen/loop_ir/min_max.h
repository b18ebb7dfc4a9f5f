#pragma once

#include "codegen/loop_ir/builder.h"

namespace detfuse::codegen {

/// What `opcode`, which is Min or Max, gives, as comparisons and selects. NaN is passed on.
Value min_max_by_selects(Builder& b, Opcode opcode, Value x, Value y);

}  // namespace detfuse::codegen
