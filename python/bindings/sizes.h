#pragma once

#include <optional>
#include <string>
#include <vector>

#include "csrc/core/graph.h"
#include "python/bindings/support/bindings.h"

/// A graph's arithmetic on sizes, for a tracer that has symbolic sizes of its own.
namespace detfuse::python {

/// An input whose sizes are all free, and have the given examples. One without an example is like a
/// size from data: it never broadcasts, and nothing can branch on it.
Value input_sized(Graph& graph, std::string name, std::string_view dtype,
                  const std::vector<std::optional<int64_t>>& examples);

/// The triple of `steps`, `requirements` and `shapes`, which `_core.pyi` describes. The graph has
/// no list parameter.
nb::object describe_sizes(const Graph& graph, const std::vector<Value>& outputs);

// `Value.example`, `Value.range` and `Value.symbols`, which `_core.pyi` describes.
nb::object example_of(const Value& number, std::optional<int64_t> unknown);
std::pair<int64_t, int64_t> range_of(const Value& integer);
std::vector<std::pair<int, std::optional<int>>> symbols_of(const Value& number);

}  // namespace detfuse::python
