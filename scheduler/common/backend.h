#pragma once

#include "ir/passes/relink.h"
#include "scheduler/analysis/layout.h"
#include "scheduler/fusion/epilogue.h"
#include "scheduler/kernel/builder.h"
#include "scheduler/target/target.h"

/// How a group comes by its kernels. A schedule is one way to give a group's work to blocks,
/// threads and lanes. Each back end lists its schedules in order of priority (cpu/schedules.cpp and
/// cuda/schedules.cpp), and `schedule_group` tries them in turn.
///
/// Kernels serve every size, so a schedule may take only the calls whose sizes suit it. The other
/// calls go on down the list, and the host picks among the kernels at each call:
///
///     split         takes the calls with few results and long rows
///     rows          declines, since no reduction runs along memory
///     elementwise   takes all the rest
namespace detfuse::scheduler {

struct Backend;
struct SeparableSum;

/// What schedules know besides the group at hand. One lasts for the whole program.
struct Setting {
  ir::Context& context;
  const Backend& backend;
  Target target;
  Layouts layouts;
  ir::Prover facts;
  std::vector<const ir::Tensor*> locals;
  /// How much more scratch a call may need than one with larger arguments.
  int64_t slack_bytes = 0;

  /// The 32-bit lanes of the CPU's widest register.
  int cpu_lanes() const { return target.vector_bytes / 4; }
  ir::Exprs flatten(llvm::ArrayRef<ir::Expr> exprs) const { return layouts.flatten(exprs, facts); }
  /// Adds a local buffer to `kernel`. Kernels get the same ones where they can, so that they share
  /// them when concatenated.
  const ir::Tensor* add_local(Kernel& kernel, DType type, int64_t size);
};

/// A schedule's answer to a Request.
struct Outcome {
  /// Uniform: the calls that it takes.
  ir::Expr takes;
  /// Why it leaves the others, as a clause that can follow "since".
  const char* reason = "";
  /// In order of launch. One whose `when` is set runs in only some of the calls that are taken.
  std::vector<Kernel> kernels;
};

/// A group that needs kernels, as a schedule is asked about it.
struct Request {
  const Group& group;
  /// Uniform: the calls that need the group, and that no earlier schedule has taken.
  ir::Expr calls;
  Setting& setting;
  /// If set, a kernel may compute this too, in the calls that it runs in.
  const Epilogue* epilogue = nullptr;

  Outcome decline(const char* reason) const;
  Outcome accept(std::vector<Kernel> kernels) const;
  Outcome accept(Kernel kernel) const;
  /// Takes the calls for which the uniform `condition` holds, and declines the others for `reason`.
  /// `build` is given those that are taken, and is not called if there can be none.
  Outcome accept_if(ir::Expr condition, const char* reason,
                    llvm::function_ref<std::vector<Kernel>(ir::Expr taken)> build) const;
};

struct Schedule {
  const char* name;
  Outcome (*apply)(const Request&);
};

/// All that the scheduler does differently for one kind of device.
struct Backend {
  /// The schedules for each kind of stage, in order of priority. The last takes every call.
  llvm::ArrayRef<Schedule> maps, scatters, sorts, scans, suppressions;

  /// The kernels that the schedules in this folder build on. The headers of their names say what
  /// each does.
  Kernel (*elementwise_kernel)(const Group&, Setting&);
  Kernel (*rows_kernel)(const Group&, Setting&);
  std::vector<Kernel> (*fused_rows_kernels)(const Group&, Setting&);
  Kernel (*transposed_kernel)(const Group&, ir::Expr lane_axis, Setting&);
  Kernel (*separable_kernel)(const Group&, const SeparableSum&, Setting&);

  /// A pass before fusion, which replaces the Scatters that `scatters` would not compute well.
  void (*rewrite_scatters)(ir::Relinker&);
  /// A pass after fusion, which may merge groups, but stores what is `kept`. It may be null.
  void (*merge_groups)(std::vector<Group>&, llvm::ArrayRef<const ir::Tensor*> kept, const Layouts&);
  /// The schedule for a group with the Scatters that only it reads: see scatter_fusion.h. It may be
  /// null.
  Outcome (*fused_scatter)(const Request&, llvm::ArrayRef<const Group*> scatters);
  /// The last pass over the kernels, which may put several in one launch. It may be null.
  std::vector<Kernel> (*merge_launches)(std::vector<Kernel>, Setting&);
};

/// The kernels that compute `group` in the calls for which the uniform `needed` holds. Each records
/// the schedule that made it, and why those before that one declined.
std::vector<Kernel> schedule_group(const Group& group, ir::Expr needed, Setting& setting,
                                   const Epilogue* epilogue = nullptr);

}  // namespace detfuse::scheduler
