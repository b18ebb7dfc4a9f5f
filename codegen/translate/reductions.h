#pragma once

#include "codegen/translate/translation.h"

namespace detfuse::codegen {

/// The results of a Reduce or a Fold. Unless they are known, it becomes a loop over variables, in
/// the outermost region that has all it needs.
///
///     sum(x[j] for j in [0, n))    =>    total = variable(0)
///                                        for j from 0 below n: set(total, add(get(total), x[j]))
///                                        get(total)
///
/// Each lane runs a loop of its own, unless the kernel's Spread shares one among lanes and threads.
const Values& loop_results(Translation& t, ir::Expr loop);

}  // namespace detfuse::codegen
