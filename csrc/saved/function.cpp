#include "csrc/saved/function.h"

#include "csrc/saved/state.h"

namespace detfuse {

Function::Function(std::string name, std::vector<Parameter> parameters, Tracer tracer)
    : state_(std::make_shared<State>()) {
  state_->name = std::move(name);
  state_->parameters = std::move(parameters);
  state_->tracer = std::move(tracer);
}

Function Function::from_record(std::string_view record) {
  auto state = std::make_shared<State>();
  state->adopt(saved::Record(record));
  return Function(std::move(state));
}

const std::string& Function::name() const { return state_->name; }

const std::vector<Function::Parameter>& Function::parameters() const { return state_->parameters; }

const std::vector<Function::Result>& Function::results() const { return state_->results; }

bool Function::defers_checks() const { return state_->defers_checks; }

const std::vector<Argument>& Function::examples() const { return state_->examples; }

std::vector<Array> Function::run(std::span<const Argument> arguments,
                                 const CallOptions& options) const {
  std::vector<Argument> storage;
  arguments = state_->complete(arguments, options, storage);
  CallOptions own = options;
  own.defer_checks |= state_->defers_checks;
  return state_->pipeline_for(arguments).run(arguments, own);
}

Padded Function::run_padded(std::span<const Argument> arguments, const CallOptions& options) const {
  std::vector<Argument> storage;
  arguments = state_->complete(arguments, options, storage);
  return state_->pipeline_for(arguments).run_padded(arguments, options);
}

Function::Bound Function::bind(std::span<const Argument> arguments,
                               const CallOptions& options) const {
  std::vector<Argument> storage;
  arguments = state_->complete(arguments, options, storage);
  return {state_->pipeline_for(arguments), {arguments.begin(), arguments.end()}};
}

Plan Function::explain(std::span<const Argument> arguments, std::string_view target,
                       bool padded) const {
  const Bound bound = bind(arguments);
  return bound.pipeline.explain(bound.arguments, target, padded);
}

struct PreparedFunction::State {
  Function function;
  /// For a function that takes no array.
  std::optional<Device> device;
  Prepared prepared;
};

PreparedFunction Function::prepare(std::span<const Argument> largest,
                                   const CallOptions& options) const {
  const Bound bound = bind(largest, options);
  PreparedFunction result;
  result.state_ = std::make_shared<const PreparedFunction::State>(PreparedFunction::State{
      *this, options.device, bound.pipeline.prepare(bound.arguments, options)});
  return result;
}

const std::vector<Prepared::Output>& PreparedFunction::outputs() const {
  return state_->prepared.outputs();
}

int64_t PreparedFunction::workspace_bytes() const { return state_->prepared.workspace_bytes(); }

Padded PreparedFunction::run(std::span<const Argument> arguments, std::span<const Array> outputs,
                             const Array& workspace, Stream stream) const {
  std::vector<Argument> storage;
  arguments = state_->function.state().complete(arguments, {stream, state_->device}, storage);
  return state_->prepared.run(arguments, outputs, workspace, stream);
}

}  // namespace detfuse
