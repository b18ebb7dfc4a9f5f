#include "tests/fuzz/generator.h"

#include "ir/autodiff/backward.h"
#include "ir/core/printer.h"
#include "ir/passes/copy.h"
#include "ir/support/error.h"
#include "tests/cpp/support/arrays.h"
#include "tests/cpp/support/interpreter.h"
#include "tests/fuzz/draft.h"

namespace detfuse::fuzz {
namespace {

/// Each as often as its weight.
const std::vector<Step>& all_steps() {
  static const std::vector<Step> steps = [] {
    std::vector<Step> all;
    for (const auto family : {map_steps, loop_steps, stage_steps, detection_steps}) {
      for (const Step& step : family()) all.insert(all.end(), step.weight, step);
    }
    return all;
  }();
  return steps;
}

/// Gives what to call the step. An op may refuse its operands, as `amax` does an empty axis.
std::string take_step(Draft& d, const Step& step) {
  try {
    d.reseed();
    d.values.push_back(step.make(d));
    return step.name;
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {
    return step.name + std::string(", refused");
  }
}

/// Nothing if the forward pass fails.
std::optional<Sizes> shape_of_result(const Value& y, const ir::Program& forward, const Draft& d) {
  if (std::ranges::none_of(y.shape(), &Value::is_counted)) return Draft::most(y.shape());
  try {
    return test::interpret(ir::without_surrogates(forward), d.arguments)[0].shape();
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Makes the program the gradient of the latest value, within the graph or as a backward pass.
bool differentiate(Draft& d, bool apart, Case& c) {
  const Value y = d.values.back();
  if (!is_float(y.dtype())) return false;
  Loss loss{ir::copy(d.graph.program({y})), {}, {}};
  const std::optional<Sizes> shape = shape_of_result(y, loss.forward, d);
  if (!shape) return false;
  loss.weights = d.array(*shape, -2, 2, y.dtype());
  Values inputs;
  for (const auto& [parameter, value] : d.variables) {
    if (inputs.size() == 2) break;
    loss.variables.push_back(parameter);
    inputs.push_back(value);
  }
  if (apart) {
    const ir::BackwardProgram backward = ir::backward_of(loss.forward, {0}, loss.variables);
    if (backward.parameters.empty()) return false;
    c.program = backward.program;
    c.forward = loss.forward;
    loss.variables = backward.parameters;
    d.arguments.emplace_back(loss.weights);
  } else {
    c.program = d.graph.program(grad({y}, inputs, {d.input(loss.weights)}));
  }
  c.steps.emplace_back(apart ? "backward pass" : "gradient");
  if (d.purpose == Purpose::Smooth) c.loss = std::move(loss);
  return true;
}

std::string to_string(const Array& array) {
  constexpr int64_t kMostShown = 24;
  std::string text = std::string(name_of(array.dtype())) + " " +
                     testing::PrintToString(array.shape()) + " by " +
                     testing::PrintToString(array.strides());
  if (array.numel() <= kMostShown) text += " = " + testing::PrintToString(test::values_of(array));
  return text;
}

}  // namespace

Case generate(Choices& choices, std::optional<Purpose> purpose) {
  Case c;
  c.padded = choices.one_in(3);
  c.audited = choices.one_in(5);
  const bool apart = choices.one_in(2);
  const int64_t second = choices.pick({0, 0, 0, 0, 1, 2});
  if (!purpose) purpose = choices.one_in(4) ? Purpose::Gradient : Purpose::Forward;
  Draft d(choices, *purpose);
  while (choices.next_step()) {
    const Step& step = all_steps()[choices.between(0, std::ssize(all_steps()) - 1)];
    if (step.differentiable || d.purpose != Purpose::Smooth) {
      c.steps.push_back(take_step(d, step));
    }
  }
  if (d.purpose == Purpose::Forward || !differentiate(d, apart, c)) {
    Values outputs{d.values.back()};
    if (second > 0 && second < std::ssize(d.values)) outputs.push_back(d.values.rbegin()[second]);
    c.program = d.graph.program(outputs);
  }
  c.arguments = d.arguments;
  return c;
}

std::string to_string(const Case& c) {
  std::string text = "steps: " + testing::PrintToString(c.steps) + (c.padded ? ", padded" : "") +
                     (c.audited ? ", audited" : "") + "\n";
  for (size_t i = 0; i < c.arguments.size(); ++i) {
    const Argument& argument = c.arguments[i];
    text += c.program.parameters[i].name + ":";
    if (const auto* array = std::get_if<Array>(&argument)) text += " " + to_string(*array);
    if (const auto* number = std::get_if<int64_t>(&argument)) text += " " + std::to_string(*number);
    if (const auto* number = std::get_if<double>(&argument)) text += " " + std::to_string(*number);
    if (const auto* items = std::get_if<std::vector<Array>>(&argument)) {
      for (const Array& item : *items) text += "\n  " + to_string(item);
    }
    text += "\n";
  }
  return text + ir::to_string(c.program);
}

}  // namespace detfuse::fuzz
