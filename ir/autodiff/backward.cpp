#include "ir/autodiff/backward.h"

#include "ir/autodiff/gradient.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "ir/passes/copy.h"
#include "ir/support/error.h"

namespace detfuse::ir {
namespace {

using Symbols = std::vector<std::pair<Expr, Expr>>;

void require_position(const Program& program, const char* what, size_t position, size_t count) {
  if (position < count) return;
  throw ArgumentError(program.name + ": there is no " + what + " " + std::to_string(position) +
                      ", since it has " + std::to_string(count));
}

const Tensor* differentiable_parameter(const Program& program, size_t position) {
  require_position(program, "parameter", position, program.parameters.size());
  const Parameter& parameter = program.parameters[position];
  const std::string subject = program.name + ": " + parameter.name;
  if (parameter.tensor == nullptr || !is_float(parameter.type)) {
    throw GradientError(subject + " is not an array of floats, so it has no gradient");
  }
  if (parameter.tensor->is_list()) {
    throw GradientError(subject + " is a list of any length: for gradients, declare each item");
  }
  return parameter.tensor;
}

/// Adds the parameter for an output's gradient. A count that is one of its sizes need not be found
/// again, so it is added to `known_counts` with the size that says it.
const Tensor* add_gradient_parameter(Program& program, size_t position, Symbols& known_counts) {
  const Tensor& output = *program.outputs[position];
  const std::string name = "the gradient of output " + std::to_string(position);
  const Tensor* given = program.context->input(name, static_cast<int>(program.parameters.size()),
                                               output.type, output.rank());
  program.parameters.push_back({name, given, output.type});
  for (size_t axis = 0; axis < output.rank(); ++axis) {
    const Expr size = given->shape[axis];
    const Expr wanted = output.shape[axis];
    const size_t counts = counts_needed(wanted);
    const auto is_wanted = [wanted](const auto& entry) { return entry.first == wanted; };
    Message message;
    message << program.name << ": axis " << std::to_string(axis) << " of " << name << " must have ";
    if (counts > 0 && wanted == program.count_symbol(counts - 1) &&
        llvm::none_of(known_counts, is_wanted)) {
      const Expr capacity = program.counts[counts - 1].capacity;
      known_counts.emplace_back(wanted, size);
      message << "at most " << capacity << " elements, got " << size;
      program.requirements.push_back({le(size, capacity), std::move(message)});
      continue;
    }
    message << wanted << " elements, got " << size;
    program.requirements.push_back({eq(size, wanted), std::move(message)});
    if (counts == 0 && wanted->range.min >= 0) program.bindings.emplace_back(size, wanted);
  }
  return given;
}

std::vector<bool> parameters_read(const Program& program, size_t count) {
  std::vector<bool> reads(count);
  const auto mark = [&](const Tensor* tensor) {
    if (tensor->parameter >= 0 && static_cast<size_t>(tensor->parameter) < count)
      reads[tensor->parameter] = true;
  };
  std::vector<Expr> roots;
  for (uint32_t id = 0; id < program.context->tensor_count(); ++id) {
    llvm::append_range(roots, program.context->tensor(id)->expressions());
  }
  for (const auto& [id, surrogate] : program.surrogates) {
    if (surrogate != nullptr) mark(surrogate);
  }
  for (const Expr e : nodes_of(roots)) {
    if (!e.is(Op::Load)) continue;
    mark(e->tensor);
    llvm::for_each(e->tensor->items, mark);
  }
  return reads;
}

}  // namespace

BackwardProgram backward_of(const Program& forward, llvm::ArrayRef<size_t> outputs,
                            llvm::ArrayRef<size_t> parameters) {
  Program program = copy(forward);
  program.name += " backward";
  program.checks.clear();
  program.exempt_from(0);
  std::erase_if(program.requirements,
                [](const Requirement& r) { return counts_needed(r.condition) > 0; });
  // A message must not be what keeps a count alive.
  for (Requirement& requirement : program.requirements) {
    if (counts_needed(requirement.message.values) == 0) continue;
    requirement.message = {{program.name + ": these are not the forward pass's arguments"}, {}};
  }

  std::vector<const Tensor*> targets;
  for (const size_t i : parameters) targets.push_back(differentiable_parameter(program, i));
  std::vector<const Tensor*> results;
  for (const size_t i : outputs) {
    require_position(forward, "output", i, program.outputs.size());
    results.push_back(program.outputs[i]);
  }

  BackwardProgram backward;
  std::vector<Seed> seeds;
  Symbols known_counts;
  const std::vector<bool> links = linked(program, results, targets);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!links[i]) continue;
    backward.outputs.push_back(outputs[i]);
    seeds.push_back({results[i], add_gradient_parameter(program, outputs[i], known_counts)});
  }
  const std::vector<const Tensor*> gradients = differentiate(program, seeds, targets);
  program.outputs.clear();
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (gradients[i] == nullptr) continue;
    backward.parameters.push_back(parameters[i]);
    program.outputs.push_back(gradients[i]);
  }
  backward.program = prune(copy(program, known_counts));
  backward.reads = parameters_read(backward.program, forward.parameters.size());
  return backward;
}

}  // namespace detfuse::ir
