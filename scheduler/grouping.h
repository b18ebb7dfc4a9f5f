#pragma once

#include "ir/relink.h"

namespace detfuse::scheduler {

/// Whether a Scatter gives the same bits whatever the order of its items, with the stores and
/// atomics that there are.
bool scatters_directly(const ir::Tensor& scatter);

/// Replaces every other Scatter by a Sort of its items by destination, and Maps that reduce each
/// destination's run in item order. An axis that passes straight through is not sorted, and
/// Scatters with the same destinations share their Sort.
void group_scatters(ir::Relinker& relink);

}  // namespace detfuse::scheduler
