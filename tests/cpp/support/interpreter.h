#pragma once

#include <vector>

#include "runtime/compile/argument.h"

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

struct Estimate {
  Array values;
  /// In row-major order, how far a correct kernel may be from each: see rounding.h. Empty for 0.
  std::vector<double> slacks;
};
/// An index, a mask, an order or a size depends on how a sum is rounded; or the loops take too
/// long.
struct Undecided {};

/// `interpret`, with a bound on each element. The maths library of the kernels may differ from the
/// host's by `library_ulps`. Throws Undecided if no bound can be given.
std::vector<Estimate> estimate(const ir::Program& program, const std::vector<Argument>& arguments,
                               int library_ulps = 0);

}  // namespace detfuse::test
