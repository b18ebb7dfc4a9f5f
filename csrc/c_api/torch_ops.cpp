#include "csrc/c_api/torch_ops.h"

#include <algorithm>
#include <atomic>

#include "csrc/c_api/support.h"
#include "csrc/ops/tensor/gradient.h"
#include "csrc/saved/state.h"
#include "runtime/support/format.h"

namespace detfuse::c_api {
namespace {

Function::Parameter::Kind operand_kind(int32_t code) {
  if (code == DETFUSE_TENSOR) return Function::Parameter::Kind::Tensor;
  return code == DETFUSE_INTEGER ? Function::Parameter::Kind::Integer
                                 : Function::Parameter::Kind::Real;
}

/// Adds the operand's parameters. Gives it as an argument, with the position of each in its place.
table::Argument pattern_of(const DetfuseOperand& operand,
                           std::vector<Function::Parameter>& parameters) {
  const auto declare = [&](std::string name) -> table::Argument {
    parameters.push_back({.name = std::move(name), .kind = operand_kind(operand.kind)});
    return static_cast<int64_t>(parameters.size() - 1);
  };
  switch (operand.form) {
    case DetfuseOperand::None: return table::None{};
    case DetfuseOperand::Bool: return operand.count != 0;
    case DetfuseOperand::Text: return std::string(operand.text, operand.count);
    case DetfuseOperand::One: return declare(operand.name);
    case DetfuseOperand::Many: {
      table::Arguments items;
      for (size_t i = 0; i < operand.count; ++i) {
        items.push_back(declare(operand.name + ("[" + std::to_string(i) + "]")));
      }
      return items;
    }
  }
  internal_error("an operand of no form");
}

table::Arguments with_inputs(table::Arguments patterns, const table::Arguments& inputs) {
  for (table::Argument& pattern : patterns) {
    if (const auto* position = std::get_if<int64_t>(&pattern)) {
      pattern = inputs.at(*position);
    } else if (auto* items = std::get_if<table::Arguments>(&pattern)) {
      *items = with_inputs(std::move(*items), inputs);
    }
  }
  return patterns;
}

Function function_of_op(const std::string& op, std::span<const DetfuseOperand> operands,
                        size_t result_count) {
  std::vector<Function::Parameter> parameters;
  table::Arguments patterns;
  for (const DetfuseOperand& operand : operands)
    patterns.push_back(pattern_of(operand, parameters));
  const auto tracer = [=](Graph& /*graph*/, const table::Arguments& inputs) {
    const table::Result result = table::apply(op, with_inputs(patterns, inputs));
    if (const auto* only = std::get_if<Value>(&result)) return std::vector{*only};
    const auto& all = std::get<std::vector<Value>>(result);
    ensure(result_count <= all.size(), "a schema has more results than its op");
    return std::vector(all.begin(), all.begin() + static_cast<ptrdiff_t>(result_count));
  };
  return {op, std::move(parameters), tracer};
}

Function backward_function(const Function& forward, const std::vector<int64_t>& outputs,
                           const std::vector<int64_t>& targets) {
  const std::string name = forward.name() + " backward";
  std::vector<Function::Parameter> parameters = forward.parameters();
  const auto is_output = [&](size_t position) { return position < forward.results().size(); };
  const auto is_tensor = [&](size_t position) {
    return position < parameters.size() &&
           parameters[position].kind == Function::Parameter::Kind::Tensor;
  };
  if (!std::ranges::all_of(outputs, is_output) || !std::ranges::all_of(targets, is_tensor)) {
    throw ArgumentError(name + ": the record has no outputs at the positions " +
                        runtime::format_list(outputs) + ", or no tensors at " +
                        runtime::format_list(targets));
  }
  for (const int64_t output : outputs) {
    parameters.push_back({.name = "the gradient of output " + std::to_string(output)});
  }
  const auto tracer = [=](Graph& graph, const table::Arguments& inputs) {
    auto seed = inputs.end() - static_cast<ptrdiff_t>(outputs.size());
    const std::vector<Value> results = forward.state().tracer(graph, {inputs.begin(), seed});
    std::vector<Value> chosen;
    std::vector<Value> seeds;
    for (const int64_t output : outputs) {
      chosen.push_back(results[output]);
      seeds.push_back(std::get<Value>(*seed++));
    }
    std::vector<Value> wanted;
    wanted.reserve(targets.size());
    for (const int64_t target : targets) wanted.push_back(std::get<Value>(inputs[target]));
    return grad(chosen, wanted, seeds);
  };
  return {name, std::move(parameters), tracer};
}

}  // namespace
}  // namespace detfuse::c_api

using namespace detfuse::c_api;

DetfuseStatus detfuse_load_op(const char* op, const DetfuseOperand* operands, size_t operand_count,
                              size_t result_count, DetfuseFunction** function) {
  return guarded([&] {
    cleared(function, "function");
    *function = new DetfuseFunction(function_of_op(op, {operands, operand_count}, result_count));
  });
}

DetfuseStatus detfuse_load_backward(const DetfuseFunction* forward, const int64_t* outputs,
                                    size_t output_count, const int64_t* parameters,
                                    size_t parameter_count, DetfuseFunction** function) {
  return guarded([&] {
    cleared(function, "function");
    *function =
        new DetfuseFunction(backward_function(forward->function, {outputs, outputs + output_count},
                                              {parameters, parameters + parameter_count}));
  });
}

bool detfuse_claim_torch_ops() {
  static std::atomic<bool> is_claimed = false;
  return !is_claimed.exchange(true);
}
