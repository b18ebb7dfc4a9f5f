#pragma once

#include "ir/passes/relink.h"

namespace detfuse::scheduler {

/// Only a Map's outermost reductions are shared among lanes and threads. So where a reduction along
/// memory lies inside another reduction, this makes it a Map of its own.
///
///     before:  out[c] = sum(n, sum(j, x[n, c, j]))
///     after:   t[n, c] = sum(j, x[n, c, j]);  out[c] = sum(n, t[n, c])
void separate_inner_reductions(ir::Relinker& relink);

}  // namespace detfuse::scheduler
