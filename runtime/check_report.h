#pragma once

#include "ir/program.h"

namespace detfuse::runtime {

/// What a check tests, for a plan.
std::string describe(const ir::Check& check);

/// The message for a check that found `value` at `position`, where there are `size` to pick from.
std::string describe_failure(const ir::Check& check, llvm::ArrayRef<int64_t> position,
                             ir::Number value, int64_t size);

}  // namespace detfuse::runtime
