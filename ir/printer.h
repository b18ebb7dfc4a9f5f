#pragma once

#include <string>

#include "ir/program.h"

namespace detfuse::ir {

/// Text for people. Shared subexpressions are named, so its length is linear in the DAG's size.
std::string to_string(Expr e);
std::string to_string(const Program& program);

/// The lower-case name of a kind, and of a function in the C library.
std::string_view name_of(Op op);
std::string_view name_of(MathFn fn);

/// A number as users would write it: 2, 0.5, nan.
std::string to_string(Number value, DType type);

}  // namespace detfuse::ir
