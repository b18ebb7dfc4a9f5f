#pragma once

#include "scheduler/fusion/placement.h"
#include "scheduler/schedule.h"

/// The tensors that a call must leave in memory: the outputs, and the report that the host reads.
namespace detfuse::scheduler {

/// Sets `outputs`, `checks`, `report` and `lengths`.
void find_results(const ir::Program& program, Counts counts, ScheduledProgram& scheduled);
/// After a pass has remade some stages, puts what `replacement` gives in place of each result.
void replace_results(ScheduledProgram& scheduled,
                     llvm::function_ref<const ir::Tensor*(const ir::Tensor*)> replacement);
/// Where an output only copies a stage such as a Sort, has that stage written in its place. A
/// Scatter with loops stores each element once, so it can also reorder axes and round on the way.
void skip_output_copies(ScheduledProgram& scheduled);

/// The results, as fusion takes them.
std::vector<Root> roots_of(const ScheduledProgram& scheduled);
/// Whether a group only makes checks; and, as a uniform condition, the calls that need it.
Kernel::Role role_of(const Group& group, llvm::ArrayRef<ScheduledCheck> checks);
ir::Expr calls_needing(const Group& group, llvm::ArrayRef<ScheduledCheck> checks);

}  // namespace detfuse::scheduler
