#include "scheduler/schedule.h"

#include "scheduler/common/backend.h"
#include "scheduler/cuda/horizontal_fusion.h"
#include "scheduler/cuda/rows.h"
#include "scheduler/fusion/fusion.h"
#include "scheduler/fusion/row_fusion.h"
#include "scheduler/kernel/long_sums.h"
#include "scheduler/passes/inner_reductions.h"
#include "scheduler/passes/sort_scatters.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// The int64 vector that a padded call leaves in place of raising: whether anything failed, and
/// then each output size that comes from data.
const Tensor* summarise(const Program& program, ScheduledProgram& schedule) {
  Context& context = *program.context;
  Expr failed = context.boolean(false);
  for (const Requirement& requirement : program.requirements) {
    if (counts_needed(requirement.condition) > 0) failed = failed | ~requirement.condition;
  }
  for (const ScheduledCheck& check : schedule.checks) {
    const Expr first = load(context, check.status.tensor, context.integer(0), check.when);
    failed = failed | (check.when & ne(first, CheckStatus::kNoFailure));
  }
  Exprs words{cast(failed, DType::Int64)};
  for (size_t output = 0; output < program.outputs.size(); ++output) {
    const Exprs& shape = program.outputs[output]->shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (counts_needed(shape[axis]) == 0) continue;
      schedule.lengths.emplace_back(output, axis);
      words.push_back(shape[axis]);
    }
  }
  const Expr word = context.axis(context.integer(std::ssize(words)));
  return context.map("status", word, pick(word, words));
}

/// The tensor of which `tensor` is a plain copy, at any remove; or itself.
const Tensor* original_of(const Tensor* tensor) {
  while (tensor->body && tensor->body.is(Op::Load)) {
    const Tensor* source = tensor->body->tensor;
    if (source->shape != tensor->shape ||
        tensor->body != load(*tensor->body->context, source, tensor->axes))
      break;
    tensor = source;
  }
  return tensor;
}

/// Fills in what must end up in memory: the outputs and the report.
void find_results(const Program& program, const Target& target, Counts counts,
                  ScheduledProgram& schedule) {
  schedule.outputs = program.outputs;
  for (const Count& count : program.counts) schedule.report.push_back(count.tensor);
  for (const OpenCheck& check : open_checks(program)) {
    Expr when = check.may_fail;
    if (counts != Counts::Read && counts_needed(when) > 0) when = literal(when, 1);
    schedule.checks.push_back({check, status_of(check), when});
    schedule.report.push_back(schedule.checks.back().status.tensor);
  }
  if (counts == Counts::Padded) schedule.report.push_back(summarise(program, schedule));

  const auto follow = [&](const auto& replacement) {
    for (auto* tensors : {&schedule.outputs, &schedule.report}) {
      for (const Tensor*& tensor : *tensors) tensor = replacement(tensor);
    }
    for (ScheduledCheck& check : schedule.checks)
      check.status.tensor = replacement(check.status.tensor);
  };
  if (counts != Counts::Read && !program.counts.empty()) follow(CountKeeper(program));
  Relinker grouped(*program.context);
  group_scatters(grouped, target);
  follow(grouped);
  Relinker separated(*program.context);
  separate_inner_reductions(separated);
  follow(separated);

  // A stage that an output only copies can be written in its place.
  for (const Tensor*& output : schedule.outputs) {
    const Tensor* source = original_of(output);
    if (source->is_stage() && !source->body && !llvm::is_contained(schedule.outputs, source))
      output = source;
  }
}

const ScheduledCheck* check_of(const Tensor* status, llvm::ArrayRef<ScheduledCheck> checks) {
  const auto* check = llvm::find_if(checks, [&](auto& c) { return c.status.tensor == status; });
  return check == checks.end() ? nullptr : check;
}

Kernel::Role role_of(const Group& group, llvm::ArrayRef<ScheduledCheck> checks) {
  if (!llvm::all_of(group.outputs, [&](const Tensor* t) { return check_of(t, checks); }))
    return Kernel::Role::Work;
  return check_of(group.outputs[0], checks)->when.equals(1) ? Kernel::Role::Check
                                                            : Kernel::Role::SeldomCheck;
}

Expr needed(const Group& group, llvm::ArrayRef<ScheduledCheck> checks) {
  Expr when = group.context().boolean(false);
  for (const Tensor* output : group.outputs) {
    const ScheduledCheck* check = check_of(output, checks);
    when = when | (check ? check->when : literal(when, 1));
  }
  return when;
}

std::vector<Kernel> map_groups(llvm::ArrayRef<Group> groups, llvm::ArrayRef<const Tensor*> kept,
                               llvm::ArrayRef<ScheduledCheck> checks, Setting& setting) {
  const std::vector<RowFusion> fusions = fuse_rows(groups, kept, setting.layouts);
  std::vector<const RowFusion*> fusion_of(groups.size());
  for (const RowFusion& fusion : fusions) {
    for (const size_t member : fusion.members) fusion_of[member] = &fusion;
  }
  std::vector<Kernel> kernels;
  for (size_t i = 0; i < groups.size(); ++i) {
    const RowFusion* fusion = fusion_of[i];
    const Expr when = needed(groups[i], checks);
    for (Kernel& kernel : map_group(groups[i], fusion ? when & ~fusion->pays : when, setting)) {
      kernel.role = role_of(groups[i], checks);
      kernels.push_back(std::move(kernel));
    }
    if (fusion && fusion->members[0] == i && !fusion->pays.equals(0)) {
      kernels.emplace_back(whole_rows_kernel(fusion->group, setting)).when =
          when & fusion->pays & gt(count_of(setting.context, groups[i].axes), 0);
    }
  }
  return kernels;
}

/// Puts each kernel in the first phase that has what it reads, and the counts that it uses. The
/// host reads counts in the program's order, as many at a time as are ready.
void assign_phases(ScheduledProgram& schedule, size_t counts) {
  llvm::DenseMap<const Tensor*, size_t> ready;
  const auto phase_knowing = [&](size_t needed) {
    size_t phase = 0;
    for (size_t i = 0; i < needed; ++i)
      phase = std::max(phase, ready.lookup(schedule.report[i]) + 1);
    return phase;
  };
  // A count's kernel may come after one that needs a later count, so this runs until it settles.
  for (bool changed = counts > 0; std::exchange(changed, false);) {
    for (Kernel& kernel : schedule.kernels) {
      std::vector<Expr> uses = expressions_of(kernel.body);
      uses.insert(uses.end(), {kernel.when, kernel.blocks()});
      for (const Tensor* tensor : tensors_of(kernel)) {
        kernel.phase = std::max(kernel.phase, ready.lookup(tensor));
        if (!tensor->is_list()) llvm::append_range(uses, tensor->shape);
      }
      kernel.phase = std::max(kernel.phase, phase_knowing(counts_needed(uses)));
      for (const Tensor* tensor : results_of(kernel)) {
        changed |= std::exchange(ready[tensor], kernel.phase) != kernel.phase;
      }
    }
  }
  llvm::stable_sort(schedule.kernels,
                    [](const Kernel& a, const Kernel& b) { return a.phase < b.phase; });
  schedule.known_counts.resize(phase_knowing(counts) + 1);
  for (size_t known = 0; known <= counts; ++known)
    schedule.known_counts[phase_knowing(known)] = known;
}

}  // namespace

ScheduledProgram schedule(const Program& program, llvm::ArrayRef<Layout> layouts,
                          const Target& target, Counts counts) {
  Context& context = *program.context;
  // Kernels may run before a requirement on a count is tested, so they must not rely on one.
  Program certain = program;
  std::erase_if(certain.requirements,
                [](const Requirement& r) { return counts_needed(r.condition) > 0; });
  Setting setting{context, target, {}, facts_of(certain), {}};
  for (size_t i = 0; i < program.parameters.size(); ++i) {
    if (const Tensor* input = program.parameters[i].tensor) setting.layouts.set(input, layouts[i]);
  }

  ScheduledProgram result;
  find_results(program, target, counts, result);
  std::vector<Root> roots;
  for (const Tensor* output : result.outputs) roots.push_back({output, "it is an output"});
  for (const Tensor* word : result.report) {
    const ScheduledCheck* check = check_of(word, result.checks);
    roots.push_back(
        {word, "it is a size or a check that the host reads", check && !check->when.equals(1)});
  }
  std::vector<const Tensor*> kept = result.outputs;
  llvm::append_range(kept, result.report);
  result.groups = fuse(context, roots);
  result.kernels = map_groups(result.groups, kept, result.checks, setting);
  for (Kernel& kernel : result.kernels) steady_long_sums(kernel, setting);
  assign_phases(result, counts == Counts::Read ? program.counts.size() : 0);
  if (target.is_cuda()) result.kernels = share_launches(std::move(result.kernels), setting);

  result.buffers =
      plan_buffers(context, result.kernels, result.known_counts.size(), kept, setting.layouts);
  result.buffers.most_bytes = result.buffers.most_bytes + setting.slack_bytes;
  return result;
}

}  // namespace detfuse::scheduler
