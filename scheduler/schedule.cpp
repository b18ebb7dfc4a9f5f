#include "scheduler/schedule.h"

#include "ir/analysis/verifier.h"
#include "ir/support/error.h"
#include "ir/support/verification.h"
#include "scheduler/common/rows.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/cuda/schedules.h"
#include "scheduler/fusion/demand.h"
#include "scheduler/fusion/fusion.h"
#include "scheduler/fusion/row_fusion.h"
#include "scheduler/fusion/scatter_fusion.h"
#include "scheduler/fusion/verifier.h"
#include "scheduler/kernel/long_sums.h"
#include "scheduler/kernel/phases.h"
#include "scheduler/kernel/verifier.h"
#include "scheduler/passes/inner_reductions.h"
#include "scheduler/results.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// The scheduler's one choice of back end.
const Backend& backend_for(const Target& target) {
  return target.is_cuda() ? cuda::backend() : cpu::backend();
}

Setting setting_for(const Program& program, llvm::ArrayRef<Layout> layouts, const Target& target) {
  // Kernels may run before a requirement on a count is tested, so they must not rely on one.
  Program certain = program;
  std::erase_if(certain.requirements,
                [](const Requirement& r) { return counts_needed(r.condition) > 0; });
  Setting setting{*program.context, backend_for(target), target, {}, facts_of(certain), {}};
  for (size_t i = 0; i < program.parameters.size(); ++i) {
    if (const Tensor* input = program.parameters[i].tensor) setting.layouts.set(input, layouts[i]);
  }

  return setting;
}

/// Runs `verifier` if tests have asked for that, and adds the name of the pass to what it throws.
void verify_after(const char* pass, llvm::function_ref<void()> verifier) {
  if (!verifies_passes()) return;
  try {
    verifier();
  } catch (const InternalError& error) {
    throw InternalError(std::string(error.what()) + "\nafter the scheduler's pass " + pass);
  }
}

void rewrite_stages(void (*pass)(Relinker&), Context& context, ScheduledProgram& scheduled) {
  Relinker relink(context);
  pass(relink);
  replace_results(scheduled, relink);
}

/// Uniform: the calls in which one of `kernels` writes `tensor`.
Expr calls_writing(llvm::ArrayRef<Kernel> kernels, const Tensor* tensor, Context& context) {
  Expr when = context.boolean(false);
  for (const Kernel& kernel : kernels) {
    if (llvm::is_contained(results_of(kernel), tensor)) when = when | kernel.when;
  }
  return when;
}

/// For each group, a kernel that also computes the Scatters which only it reads, if there are any.
/// It may make the check of their indices too. Takes those kernels' calls out of `needed`.
std::vector<std::vector<Kernel>> schedule_fused_scatters(
    llvm::ArrayRef<Group> groups, llvm::ArrayRef<const Tensor*> kept,
    llvm::ArrayRef<ScheduledCheck> checks, llvm::ArrayRef<const RowFusion*> row_fusions,
    Exprs& needed, Setting& setting) {
  std::vector<std::vector<Kernel>> kernels(groups.size());
  if (!setting.backend.fused_scatter) return kernels;
  const auto is_check = [&](size_t i) {
    return role_of(groups[i], checks) == Kernel::Role::Check && needed[i].equals(1) &&
           row_fusions[i] == nullptr;
  };
  for (const ScatterFusion& fusion : fuse_scatters(groups, kept)) {
    const auto& [consumer, members] = fusion;
    if (row_fusions[consumer] != nullptr) continue;
    if (count_of(setting.context, groups[consumer].axes).equals(0)) continue;
    llvm::SmallVector<const Group*, 2> scatters;
    for (const size_t member : members) scatters.push_back(&groups[member]);
    const std::optional<Epilogue> check = find_index_check(groups, fusion, is_check);
    Outcome fused = setting.backend.fused_scatter(
        {groups[consumer], needed[consumer], setting, check ? &*check : nullptr}, scatters);
    for (Kernel& kernel : fused.kernels) {
      const Expr taken = needed[consumer] & fused.takes;
      kernel.when = kernel.when ? kernel.when & taken : taken;
      kernel.schedule = "fused scatter";
    }
    if (check) {
      needed[check->members[0]] =
          ~calls_writing(fused.kernels, check->group.outputs[0], setting.context);
    }
    kernels[consumer] = std::move(fused.kernels);
    needed[consumer] = needed[consumer] & ~fused.takes;
    for (const size_t member : members) needed[member] = needed[member] & ~fused.takes;
  }
  return kernels;
}

/// Gives each group its kernels, for the calls in which no Sort's epilogue computes it. Groups
/// whose rows can be fused also get one kernel for them all, which takes the calls whose rows are
/// short enough.
std::vector<Kernel> schedule_groups(llvm::ArrayRef<Group> groups,
                                    llvm::ArrayRef<const Tensor*> kept,
                                    llvm::ArrayRef<ScheduledCheck> checks, Setting& setting) {
  const std::vector<RowFusion> fusions = fuse_rows(groups, kept, setting.layouts);
  std::vector<const RowFusion*> fusion_of(groups.size());
  for (const RowFusion& fusion : fusions) {
    for (const size_t member : fusion.members) fusion_of[member] = &fusion;
  }
  Exprs needed = calls_reading(groups, kept);
  for (size_t i = 0; i < groups.size(); ++i)
    needed[i] = calls_needing(groups[i], checks) & needed[i];
  auto with_scatters = schedule_fused_scatters(groups, kept, checks, fusion_of, needed, setting);
  std::vector<Kernel> kernels;
  for (size_t i = 0; i < groups.size(); ++i) {
    const RowFusion* fusion = fusion_of[i];
    const Expr when = needed[i];
    for (Kernel& kernel : with_scatters[i]) kernels.push_back(std::move(kernel));
    const auto may_follow = [&](size_t j) {
      return !fusion_of[j] && needed[j] == when && role_of(groups[j], checks) == Kernel::Role::Work;
    };
    const std::optional<Epilogue> epilogue = find_epilogue(groups, i, setting.facts, may_follow);
    std::vector<Kernel> own = schedule_group(groups[i], fusion ? when & ~fusion->pays : when,
                                             setting, epilogue ? &*epilogue : nullptr);
    if (epilogue) {
      const Expr computed = calls_writing(own, epilogue->group.outputs[0], setting.context);
      for (const size_t member : epilogue->members) needed[member] = when & ~computed;
    }
    for (Kernel& kernel : own) {
      kernel.role = role_of(groups[i], checks);
      if (fusion)
        kernel.declined.insert(kernel.declined.begin(),
                               {"fused rows", "the rows are too long to stay in the cache"});
      kernels.push_back(std::move(kernel));
    }
    if (fusion && fusion->members[0] == i && !fusion->pays.equals(0)) {
      const Expr calls = when & fusion->pays & gt(count_of(setting.context, groups[i].axes), 0);
      llvm::append_range(kernels, fused_rows(fusion->group, calls, setting));
    }
  }
  return kernels;
}

}  // namespace

ScheduledProgram schedule(const Program& program, llvm::ArrayRef<Layout> layouts,
                          const Target& target, Counts counts) {
  Context& context = *program.context;
  Setting setting = setting_for(program, layouts, target);
  const Backend& backend = setting.backend;
  ScheduledProgram result;

  // In tests, each of these verifies what the pass before it has left.
  const auto program_after = [&](const char* pass) {
    verify_after(pass, [&] { verify(program); });
  };
  const auto groups_after = [&](const char* pass) {
    verify_after(pass, [&] { verify(result.groups); });
  };
  const auto kernels_after = [&](const char* pass) {
    verify_after(pass, [&] { verify(result.kernels, target); });
  };

  // Passes over the program.
  find_results(program, counts, result);
  program_after("find_results");
  if (counts != Counts::Read && !program.counts.empty()) {
    replace_results(result, CountKeeper(program));
    program_after("CountKeeper");
  }
  rewrite_stages(backend.rewrite_scatters, context, result);
  program_after("rewrite_scatters");
  rewrite_stages(separate_inner_reductions, context, result);
  program_after("separate_inner_reductions");
  skip_output_copies(result);

  // From the program to groups, and from those to kernels.
  std::vector<const Tensor*> kept = result.outputs;
  llvm::append_range(kept, result.report);
  result.groups = fuse(context, roots_of(result));
  groups_after("fuse");
  if (backend.merge_groups) {
    backend.merge_groups(result.groups, kept, setting.layouts);
    groups_after("merge_groups");
  }
  result.kernels = schedule_groups(result.groups, kept, result.checks, setting);
  kernels_after("schedule_groups");

  // Passes over the kernels.
  for (Kernel& kernel : result.kernels) compensate_long_sums(kernel, setting.facts);
  kernels_after("compensate_long_sums");
  const size_t read_counts = counts == Counts::Read ? program.counts.size() : 0;
  result.known_counts = assign_phases(
      result.kernels, llvm::ArrayRef<const Tensor*>(result.report).take_front(read_counts));
  kernels_after("assign_phases");
  if (backend.merge_launches) {
    result.kernels = backend.merge_launches(std::move(result.kernels), setting);
    kernels_after("merge_launches");
  }
  result.buffers =
      plan_buffers(context, result.kernels, result.known_counts.size(), kept, setting.layouts);
  result.buffers.most_bytes = result.buffers.most_bytes + setting.slack_bytes;
  verify_after("plan_buffers", [&] { verify(result.buffers, result.kernels); });
  return result;
}

}  // namespace detfuse::scheduler
