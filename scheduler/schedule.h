#pragma once

#include "ir/bounds.h"
#include "scheduler/buffers.h"
#include "scheduler/target.h"

namespace detfuse::scheduler {

/// A check that a call must make, and where its kernel leaves the outcome.
struct ScheduledCheck {
  ir::Check check;
  ir::CheckStatus status;
  /// Uniform: whether a call makes it.
  ir::Expr when;
};

/// How to run a program on one target, for every size. Where the best way depends on sizes it
/// holds each, and their `when` conditions pick one.
struct Schedule {
  /// In the order of launch.
  std::vector<Kernel> kernels;
  std::vector<ScheduledCheck> checks;
  BufferPlan buffers;
};

/// `layouts` has one for each parameter; those of scalars are ignored. This adds to the program's
/// context, which the result points into.
Schedule schedule(const ir::Program& program, llvm::ArrayRef<Layout> layouts, const Target& target);

}  // namespace detfuse::scheduler
