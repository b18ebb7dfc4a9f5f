#pragma once

#include "scheduler/common/backend.h"

/// The repack schedule, for gathers whose positions come from data. Such a gather cannot be
/// contiguous along the axes that pick the positions. If another axis, such as the channels, passes
/// straight through, then a copy of the source with that axis innermost makes each read one run.
///
///     before:  out[k, c] = x[c, at[k]]
///     after:   copy[i, c] = x[c, i];  out[k, c] = copy[at[k], c]
namespace detfuse::scheduler {

struct Repack {
  /// For each source, the groups that copy it: one for each item of a list.
  std::vector<std::vector<Group>> copies;
  /// The group, reading the copies, and the axis along which those are contiguous.
  Group consumer;
  ir::Expr lane_axis;
  /// Uniform: whether a call reads enough to pay for the copies.
  ir::Expr pays;
};

/// What a gather pays for if it is not repacked.
enum class GatherCost : uint8_t {
  Elements,
  /// The rows of the source that each result visits. Its taps in one row share cache lines.
  Rows,
};

/// The axis along which a repack would make the group's gathers contiguous; null if there is none.
ir::Expr repack_axis(const Group& group, const Layouts& layouts);
/// Takes the calls that read enough to pay for the copies. `build` makes the back end's kernels for
/// the calls that are `taken`, from the two functions below.
Outcome repack_sources(
    const Request& request, GatherCost cost,
    llvm::function_ref<std::vector<Kernel>(const Repack&, ir::Expr taken)> build);
/// A kernel for each of one source's copies that is not empty.
std::vector<Kernel> copy_kernels(llvm::ArrayRef<Group> copies, Setting& setting);
Kernel consumer_kernel(const Repack& repack, Setting& setting);

/// A group that stores `value`, an expression of `axes`, in a new buffer with the axis at
/// `innermost` laid out last. Adds that layout to `setting`.
Group packed_copy(llvm::ArrayRef<ir::Expr> axes, ir::Expr value, size_t innermost,
                  Setting& setting);

}  // namespace detfuse::scheduler
