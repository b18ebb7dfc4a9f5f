#include "csrc/saved/state.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "csrc/saved/limits.h"
#include "csrc/saved/replay.h"
#include "runtime/backends.h"
#include "runtime/compile/signature.h"
#include "runtime/support/threads.h"

namespace detfuse {
namespace {

using ParameterKind = Function::Parameter::Kind;

runtime::ForkSafeMutex& functions_mutex() {
  static auto* const mutex = new runtime::ForkSafeMutex;
  return *mutex;
}
// Made at load, so that no thread is making it when another forks.
[[maybe_unused]] const runtime::ForkSafeMutex& kFunctionsMutex = functions_mutex();

template <class T>
T only_element(const Array& array) {
  T element{};
  std::memcpy(&element, array.to(Device::cpu()).data(), sizeof(T));
  return element;
}

Argument size_in(const Array& array, const std::string& what) {
  if (array.rank() != 0) throw ShapeError(what + " is a size, and must have no axes");
  if (array.dtype() == DType::Int64) return only_element<int64_t>(array);
  if (array.dtype() == DType::Int32) return int64_t{only_element<int32_t>(array)};
  if (array.dtype() == DType::Float64) return only_element<double>(array);
  if (array.dtype() == DType::Float32) return double{only_element<float>(array)};
  throw DTypeError(what + " is a size, and cannot be " + std::string(name_of(array.dtype())));
}

/// Whether the pipelines take `argument` just as it is.
bool is_exact(ParameterKind kind, const Argument& argument) {
  if (kind == ParameterKind::Size)
    return is_exact(ParameterKind::Integer, argument) || is_exact(ParameterKind::Real, argument);
  // The other kinds are in the order of Argument's alternatives.
  return argument.index() == static_cast<size_t>(kind);
}

Argument converted(ParameterKind kind, const Argument& argument, const std::string& what) {
  const auto* integer = std::get_if<int64_t>(&argument);
  if (kind == ParameterKind::Real && integer) return static_cast<double>(*integer);
  const auto* array = std::get_if<Array>(&argument);
  if (kind == ParameterKind::Size && array) return size_in(*array, what);
  constexpr std::array kKinds{"an array", "a list of arrays", "an integer", "a float", "a size"};
  throw ArgumentError(what + " must be " + kKinds.at(static_cast<size_t>(kind)) + ", got " +
                      kKinds.at(argument.index()));
}

std::optional<Device> first_device(std::span<const Argument> arguments) {
  for (const Argument& argument : arguments) {
    const std::span<const Array> arrays = runtime::arrays_of(argument);
    if (!arrays.empty()) return arrays[0].device();
  }
  return std::nullopt;
}

}  // namespace

Array Function::State::stand_in(DType dtype, std::vector<int64_t> shape,
                                std::vector<int64_t> strides) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is as aligned as an allocation, and never read.
  return {reinterpret_cast<void*>(uintptr_t{256}), dtype, std::move(shape), std::move(strides)};
}

void Function::State::adopt(saved::Record read, std::vector<Array> captured_arrays) {
  record = std::make_shared<const saved::Record>(std::move(read));
  captured = std::move(captured_arrays);
  name = record->name;
  parameters = record->parameters;
  parameters.resize(parameters.size() - captured.size());
  results = record->results;
  defers_checks = record->defers_checks;
  tracer = [replayed = record](Graph& graph, const table::Arguments& inputs) {
    return saved::replay(*replayed, graph, inputs).results;
  };
}

std::span<const Argument> Function::State::complete(std::span<const Argument> given,
                                                    const CallOptions& options,
                                                    std::vector<Argument>& storage) {
  if (given.size() != parameters.size()) {
    throw ArgumentError(name + ": takes " + std::to_string(parameters.size()) + " arguments, got " +
                        std::to_string(given.size()));
  }
  if (captured.empty() && std::ranges::equal(parameters, given, is_exact, &Parameter::kind)) {
    return given;
  }
  storage.reserve(given.size() + captured.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const Parameter& parameter = parameters[i];
    storage.push_back(is_exact(parameter.kind, given[i])
                          ? given[i]
                          : converted(parameter.kind, given[i], name + ": " + parameter.name));
  }
  const Device device = first_device(storage).value_or(options.device.value_or(Device()));
  const std::vector<Array>& arrays = captured_on(device, options.stream);
  storage.insert(storage.end(), arrays.begin(), arrays.end());
  return storage;
}

const std::vector<Array>& Function::State::captured_on(Device device, Stream stream) {
  if (captured.empty() || device == captured[0].device()) return captured;
  const auto find = [&](std::unique_ptr<const Copies> to_add) -> const Copies* {
    const std::lock_guard lock(functions_mutex());
    for (const auto& copies : copies_) {
      if (copies->device == device) return copies.get();
    }
    return to_add ? copies_.emplace_back(std::move(to_add)).get() : nullptr;
  };
  if (const Copies* known = find(nullptr)) return known->arrays;

  runtime::Backend& backend = runtime::backend_for(device);
  backend.refuse_capture(stream,
                         "copy captured arrays, which a first call outside the capture does");
  // They belong to the default stream, since the caller's may not last.
  Copies made{device, {}};
  for (const Array& array : captured) made.arrays.push_back(array.to(device));
  backend.synchronize(Stream());
  return find(std::make_unique<const Copies>(std::move(made)))->arrays;
}

Pipeline Function::State::trace(std::span<const Argument> arguments) const {
  const std::vector<Parameter>& all = record ? record->parameters : parameters;
  Graph graph(name);
  table::Arguments inputs;
  for (size_t i = 0; i < all.size(); ++i) {
    inputs.push_back(saved::declare(graph, all[i].name, arguments[i]));
  }
  // A captured array keeps its sizes. If an axis of 1 were free, it would tie a batch of 1 to
  // itself, and other batches would need another pipeline, for which a file has no kernels.
  for (size_t i = parameters.size(); i < all.size(); ++i) {
    const Shape shape = std::get<Value>(inputs[i]).shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (std::get<Array>(arguments[i]).shape()[axis] == 1) specialize(shape[axis]);
    }
  }
  const Pipeline pipeline = graph.compile(tracer(graph, inputs));
  return kernels ? pipeline.with_kernels(kernels) : pipeline;
}

Pipeline Function::State::pipeline_for(std::span<const Argument> arguments) {
  if (first && first->accepts(arguments)) return *first;
  std::optional<Pipeline> made;
  while (true) {
    std::unique_lock lock(functions_mutex());
    const std::shared_ptr<const std::vector<Pipeline>> known = latest_;
    lock.unlock();
    for (const Pipeline& pipeline : known ? std::span(*known) : std::span<const Pipeline>()) {
      if (pipeline.accepts(arguments)) return pipeline;
    }
    if (!made) made = trace(arguments);
    // If it is refused even so, running it says why.
    if (!made->accepts(arguments)) return *made;

    auto next = std::make_shared<std::vector<Pipeline>>(1, *made);
    const size_t kept = known ? std::min(known->size(), saved::kMaxPipelines - 1) : 0;
    for (size_t i = 0; i < kept; ++i) next->push_back((*known)[i]);
    const std::lock_guard again(functions_mutex());
    // Another thread may have added one that serves as well. `known` outlives the lock.
    if (latest_ == known) {
      latest_ = std::move(next);
      return *made;
    }
  }
}

}  // namespace detfuse
