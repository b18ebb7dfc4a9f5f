#pragma once

#include "scheduler/common/backend.h"

namespace detfuse::scheduler::cuda {

/// A launch costs more than a check does. So this makes each check's kernel a few more blocks of
/// the first launch that a call makes once the check's inputs are written.
///
///     before:  launch check <<<1>>>;  launch gather <<<n>>>
///     after:   launch <<<1 + n>>>, in which block 0 makes the check and the others gather
///
/// A check keeps its own statements, so its results do not depend on the launch that it is in.
/// Checks that find no such launch, or that would slow one, share a launch with each other.
/// `kernels` are those of one phase, in order of launch.
std::vector<Kernel> fuse_checks(std::vector<Kernel> kernels, const Setting& setting);

}  // namespace detfuse::scheduler::cuda
