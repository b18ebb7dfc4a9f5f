#pragma once

#include <optional>

#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler {

/// A gather whose positions come from data cannot be contiguous along the axes that pick them. If
/// another axis, such as the channels, passes straight through, a copy of the source with that axis
/// innermost makes each tap one contiguous run.
struct Repack {
  /// For each source, the groups that copy it: one for each item of a list.
  std::vector<std::vector<Group>> copies;
  /// The group, reading the copies, and the axis along which those are contiguous.
  Group consumer;
  ir::Expr lane_axis;
  /// Uniform: whether a call reads enough to pay for the copies.
  ir::Expr pays;
};

/// A group that stores `value`, an expression of `axes`, in a new buffer with the axis at
/// `innermost` laid out last. Adds that layout to `setting`.
Group packed_copy(llvm::ArrayRef<ir::Expr> axes, ir::Expr value, size_t innermost,
                  Setting& setting);

/// Adds the layouts of the copies to `setting`.
std::optional<Repack> plan_repack(const Group& group, Setting& setting);

}  // namespace detfuse::scheduler
