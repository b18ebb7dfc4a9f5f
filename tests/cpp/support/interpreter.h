#pragma once

#include <vector>

#include "runtime/argument.h"

namespace detfuse::ir {
struct Program;
}

namespace detfuse::test {

/// What `program` means: each stage is stored in full, in program order, one element at a time.
/// Arguments and results are host arrays.
///
/// It shares only scalar arithmetic with the compiler. It applies no binding and trusts no proof:
/// every requirement, check and load is tested, and a failure throws what a Pipeline would. Float
/// sums are kept in float64, so a kernel's may differ by its rounding.
std::vector<Array> interpret(const ir::Program& program, const std::vector<Argument>& arguments);

}  // namespace detfuse::test
