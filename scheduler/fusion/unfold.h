#pragma once

#include "scheduler/analysis/layout.h"
#include "scheduler/fusion/group.h"

namespace detfuse::scheduler {

/// Takes apart an axis that the group's values divide, as they do after a reshape. As two axes, the
/// quotient and the remainder show which way each source runs, and what neighbours share.
///
///     before:  out[i] = x[i] * w[i / n]
///     after:   out[q * n + r] = x[q * n + r] * w[q], so lanes along r all read one weight
///
///     before:  out[c, i] = c % 2 == 0 ? sin(a[c / 2, i]) : cos(a[c / 2, i])
///     after:   out[2 * q + r, i] = r == 0 ? sin(a[q, i]) : cos(a[q, i]), which unrolls along r
Group unfolded(Group group, const Layouts& layouts);

/// Whether a group without loops has a Load that strides or gathers along the innermost axis, and
/// that no outer axis steps through evenly either, since it is divided first.
bool hides_transposition(const Group& group, const Layouts& layouts);

}  // namespace detfuse::scheduler
