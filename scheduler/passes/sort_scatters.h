#pragma once

#include "ir/passes/relink.h"
#include "scheduler/target/target.h"

namespace detfuse::scheduler {

/// Replaces each Scatter that could not update its result directly and still repeat its bits, by a
/// Sort of its items by destination and Maps that reduce each destination's run in item order. An
/// axis that passes straight through is not sorted, and Scatters with the same destinations share
/// their Sort. Without such an axis, the CPU is faster taking the items in order.
void group_scatters(ir::Relinker& relink, const Target& target);

}  // namespace detfuse::scheduler
