#pragma once

#include <vector>

#include "scheduler/analysis/layout.h"
#include "scheduler/fusion/group.h"

namespace detfuse::scheduler {

/// The groups to schedule in place of a group of Maps, each of them `unfolded`. As a rule there is
/// one. But the parts of a concatenation may each be a transposition with sizes of its own, as the
/// levels of a detector's head are. Only on its own does a part show which way its source runs.
///
///     before:  out[i, c] = i < m * A ? a[i % A, c, i / A] : b[(i - m * A) % A, c, (i - m * A) / A]
///     after:   out[p * A + k, c] = a[k, c, p];   out[m * A + p * A + k, c] = b[k, c, p]
std::vector<Group> pieces_of(const Group& group, const Layouts& layouts, const ir::Prover& facts);

}  // namespace detfuse::scheduler
