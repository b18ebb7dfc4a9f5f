#include "scheduler/results.h"

#include <llvm/ADT/SetVector.h>

#include <numeric>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// The int64 vector that a padded call leaves in place of raising: whether anything failed, and
/// then each output size that comes from data.
const Tensor* summarise(const Program& program, ScheduledProgram& scheduled) {
  Context& context = *program.context;
  Expr failed = context.boolean(false);
  for (const Requirement& requirement : program.requirements) {
    if (counts_needed(requirement.condition) > 0) failed = failed | ~requirement.condition;
  }
  for (const ScheduledCheck& check : scheduled.checks) {
    const Expr first = load(context, check.status.tensor, context.integer(0), check.when);
    failed = failed | (check.when & ne(first, CheckStatus::kNoFailure));
  }
  Exprs words{cast(failed, DType::Int64)};
  for (size_t output = 0; output < program.outputs.size(); ++output) {
    const Exprs& shape = program.outputs[output]->shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (counts_needed(shape[axis]) == 0) continue;
      scheduled.lengths.emplace_back(output, axis);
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

/// A Scatter with loops of which `output` is a copy, perhaps in a half type or with its axes in
/// another order; and for each axis of `output`, which of the Scatter's it is. Null if there is
/// none.
std::pair<const Tensor*, std::vector<size_t>> rearranged_scatter(const Tensor& output) {
  std::vector<size_t> order(output.rank());
  std::iota(order.begin(), order.end(), 0);
  const Tensor* tensor = &output;
  while (tensor->body) {
    const bool rounds = tensor->body.is(Op::Cast) && is_half(tensor->type);
    const Expr e = rounds ? tensor->body[0] : tensor->body;
    if (!e.is(Op::Load) || !Access(e).mask.equals(1) || e->tensor->rank() != order.size())
      return {};
    const llvm::ArrayRef<Expr> indices = Access(e).indices;
    for (size_t& axis : order) {
      const Expr var = tensor->axes[axis];
      axis = llvm::find(indices, var) - indices.begin();
      if (axis == indices.size() || e->tensor->shape[axis] != var[1]) return {};
    }
    tensor = e->tensor;
  }
  if (tensor->kind != Tensor::Kind::Scatter || ScatterParts(*tensor).loops.empty()) return {};
  return {tensor, order};
}

bool is_needed(const Tensor* tensor, llvm::ArrayRef<Root> roots) {
  llvm::SetVector<const Tensor*> found;
  for (const Root& root : roots) found.insert(root.tensor);
  for (size_t i = 0; i < found.size(); ++i) {
    found.insert(found[i]->items.begin(), found[i]->items.end());
    for (const Expr e : nodes_of(found[i]->expressions())) {
      if (e.is(Op::Load)) found.insert(e->tensor);
    }
  }
  return found.contains(tensor);
}

/// Puts a Scatter in place of `output`, unless that would have one computed twice.
void scatter_directly(const Tensor*& output, const ScheduledProgram& scheduled) {
  const auto [source, order] = rearranged_scatter(*output);
  if (source == nullptr || source == output) return;
  Tensor direct = *source;
  direct.type = output->type;
  direct.shape = output->shape;
  for (size_t axis = 0; axis < order.size(); ++axis)
    direct.operands[2 + axis] = ScatterParts(*source).indices[order[axis]];
  const Tensor* copy = std::exchange(output, source->operands[0]->context->add(std::move(direct)));
  if (is_needed(source, roots_of(scheduled))) output = copy;
}

const ScheduledCheck* check_of(const Tensor* status, llvm::ArrayRef<ScheduledCheck> checks) {
  const auto* check = llvm::find_if(checks, [&](auto& c) { return c.status.tensor == status; });
  return check == checks.end() ? nullptr : check;
}

}  // namespace

void find_results(const Program& program, Counts counts, ScheduledProgram& scheduled) {
  scheduled.outputs = program.outputs;
  for (const Count& count : program.counts) scheduled.report.push_back(count.tensor);
  for (const OpenCheck& check : open_checks(program)) {
    Expr when = check.may_fail;
    if (counts != Counts::Read && counts_needed(when) > 0) when = literal(when, 1);
    scheduled.checks.push_back({check, status_of(check), when});
    scheduled.report.push_back(scheduled.checks.back().status.tensor);
  }
  if (counts == Counts::Padded) scheduled.report.push_back(summarise(program, scheduled));
}

void replace_results(ScheduledProgram& scheduled,
                     llvm::function_ref<const Tensor*(const Tensor*)> replacement) {
  for (auto* tensors : {&scheduled.outputs, &scheduled.report}) {
    for (const Tensor*& tensor : *tensors) tensor = replacement(tensor);
  }
  for (ScheduledCheck& check : scheduled.checks)
    check.status.tensor = replacement(check.status.tensor);
}

void skip_output_copies(ScheduledProgram& scheduled) {
  for (const Tensor*& output : scheduled.outputs) {
    const Tensor* source = original_of(output);
    if (source->is_stage() && !source->body && !llvm::is_contained(scheduled.outputs, source))
      output = source;
    scatter_directly(output, scheduled);
  }
}

std::vector<Root> roots_of(const ScheduledProgram& scheduled) {
  std::vector<Root> roots;
  for (const Tensor* output : scheduled.outputs) roots.push_back({output, "it is an output"});
  for (const Tensor* word : scheduled.report) {
    const ScheduledCheck* check = check_of(word, scheduled.checks);
    roots.push_back(
        {word, "it is a size or a check that the host reads", check && !check->when.equals(1)});
  }
  return roots;
}

Kernel::Role role_of(const Group& group, llvm::ArrayRef<ScheduledCheck> checks) {
  if (!llvm::all_of(group.outputs, [&](const Tensor* t) { return check_of(t, checks); }))
    return Kernel::Role::Work;
  return check_of(group.outputs[0], checks)->when.equals(1) ? Kernel::Role::Check
                                                            : Kernel::Role::SeldomCheck;
}

Expr calls_needing(const Group& group, llvm::ArrayRef<ScheduledCheck> checks) {
  Expr when = group.context().boolean(false);
  for (const Tensor* output : group.outputs) {
    const ScheduledCheck* check = check_of(output, checks);
    when = when | (check ? check->when : literal(when, 1));
  }
  return when;
}

}  // namespace detfuse::scheduler
