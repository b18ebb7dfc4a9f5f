#pragma once

#include <optional>

#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler {

/// A group's long reductions, in two stages. The parts depend on sizes and the back end alone, so
/// the result does not depend on the number of threads.
struct Split {
  /// For each reduction, the group that reduces each part of its range.
  std::vector<Group> partials;
  /// The group, with each of those reductions running over its parts.
  Group total;
  /// Uniform: whether a call has too few results to fill the machine, or sums too long to round
  /// well in one run.
  ir::Expr pays;
  /// Fewer results make more parts, but for no more than this many partial results.
  int64_t most_results = 0;
};

/// `rows` says how the group is to be mapped, and with it the partials.
std::optional<Split> plan_split(const Group& group, bool rows, const Target& target);

}  // namespace detfuse::scheduler
