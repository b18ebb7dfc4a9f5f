#pragma once

#include <vector>

#include "ir/analysis/prover.h"
#include "ir/core/program.h"

/// The two passes that keep every access in range. For this stage, where x has N elements:
///
///     out[i] = x[index[i]]
///
/// `open_checks` finds the checks that no proof settles, and so decides which calls raise. It looks
/// at the program as it was written, so no fusion can change the answer:
///
///     check, for each i: 0 <= index[i] < N
///
/// `guard_loads` makes each kernel safe even when that check fails. It looks only at the kernel's
/// final expressions, so no earlier pass has to be trusted:
///
///     out[i] = x[index[i]] if 0 <= index[i] < N, else 0
namespace detfuse::ir {

/// What a program's requirements tell range analysis.
Prover facts_of(const Program& program);

/// `facts`, and that the loops over `vars` run.
Prover inside(Prover facts, llvm::ArrayRef<Expr> vars);

struct OpenCheck : Check {
  /// A uniform condition without which it is sure to pass, so that a call can skip it. An index
  /// that is clamped to its axis can only fail if the axis is empty, or if the clamp is of a real,
  /// longer than float32 can count. A loop's index can only fail if the loop is longer than the
  /// axis.
  Expr may_fail;
};

/// The tests that a call must make, in program order: each of the program's checks that cannot be
/// proved, and one for each index of a Load that cannot be proved in range under its mask.
std::vector<OpenCheck> open_checks(const Program& program);

/// `exprs` with every index that cannot be proved in range tested by its Load's mask, and with the
/// comparisons that can be proved dropped.
///
/// A proof uses only `facts` and the Vars that are free in the Load. So the Load is safe wherever
/// those are in range, and may leave any other loop, even an empty one.
Exprs guard_loads(llvm::ArrayRef<Expr> exprs, const Prover& facts);

/// The int64 [4] that a check leaves for the host, as a Map: the row-major position of its first
/// failure within `extents` (or kNoFailure), the bits of the value there, and the size, which is
/// repeated to fill a multiple of 16 bytes.
struct CheckStatus {
  static constexpr int64_t kNoFailure = -1;
  static constexpr int kWords = 4;
  const Tensor* tensor = nullptr;
  /// The check's domain, with 1 for each axis that the outcome does not depend on.
  Exprs extents;
};
CheckStatus status_of(const Check& check);

}  // namespace detfuse::ir
