#pragma once

#include "ir/passes/bounds.h"
#include "scheduler/fusion/group.h"
#include "scheduler/kernel/buffers.h"
#include "scheduler/passes/counts.h"
#include "scheduler/target/target.h"

/// The scheduler's driver. It turns a program, which says what each element is, into kernels, which
/// say where and when it is computed. schedule.cpp lists the passes in order.
///
///     program:  t[i] = exp(x[i]);  y[i] = t[i] + 1
///     groups:   y[i] = exp(x[i]) + 1
///     kernels:  for each block b, for i in b's piece, 8 lanes at a time:  y[i] = exp(x[i]) + 1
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
struct ScheduledProgram {
  /// What fusion made of the program.
  std::vector<Group> groups;
  /// In the order of launch, and so by rising phase.
  std::vector<Kernel> kernels;
  /// For each phase, how many of the program's counts the host has read when it starts.
  std::vector<size_t> known_counts;
  BufferPlan buffers;

  /// Those of the program; at capacity, unless counts are read.
  std::vector<const ir::Tensor*> outputs;
  std::vector<ScheduledCheck> checks;
  /// The int64 tensors that lie end to end in the report, which the host reads as a whole: one for
  /// each count, one for each check, and last for Counts::Padded the status and the lengths.
  std::vector<const ir::Tensor*> report;
  /// For Counts::Padded, the output and the axis of each of those lengths.
  std::vector<std::pair<size_t, size_t>> lengths;
};

/// `layouts` has one for each parameter; those of scalars are ignored. The program `supports`
/// `counts`. This adds to its context, which the result points into.
ScheduledProgram schedule(const ir::Program& program, llvm::ArrayRef<Layout> layouts,
                          const Target& target, Counts counts);

}  // namespace detfuse::scheduler
