#pragma once

#include <string>
#include <string_view>

#include "csrc/core/list.h"
#include "csrc/core/value.h"
#include "ir/support/origin.h"
#include "runtime/pipeline.h"

namespace detfuse {

/// In a declared shape: a size that may change from call to call.
inline constexpr int64_t kAny = -1;

/// A function under construction. Copies share it, and one thread at a time may add to it.
///
/// Ops record what they need of sizes as requirements, which each call tests before any launch.
/// Parameters may be declared by example. An op whose requirement the examples fail then throws at
/// once, and questions such as "does this axis broadcast?" get the examples' answer, which becomes
/// a requirement too. Nothing else of an example enters the graph.
class Graph {
 public:
  explicit Graph(std::string name = "graph");

  // A call passes one argument for each parameter, in the order of these declarations.
  Value input(std::string name, DType dtype, const std::vector<int64_t>& shape);
  /// Takes the example's type and rank, and leaves every size free. The array is not kept.
  Value input_like(std::string name, const Array& example);
  /// A list of one or more arrays.
  List input_list(std::string name, DType dtype, const std::vector<int64_t>& item_shape);
  List input_list_like(std::string name, const std::vector<Array>& example);
  Value integer(std::string name, std::optional<int64_t> example = {});
  Value real(std::string name, std::optional<double> example = {});

  /// Makes calls fail with ShapeError and `message` unless the uniform `condition` holds.
  void require(const Value& condition, std::string_view message);

  /// Says where in the caller's code the ops that follow are written, outermost call first. Plans
  /// show it, and so does `Error::origin` when a call fails. With no lines, it is unknown again.
  void set_origin(std::vector<SourceLine> calls);

  /// The graph so far, as a function that returns one new array for each of `outputs`.
  Pipeline compile(const std::vector<Value>& outputs) const;
  /// What `compile` hands to the compiler; include ir/core/program.h to use it. It shares the
  /// graph's stages, so it is out of date once an op is added.
  ir::Program program(const std::vector<Value>& outputs) const;

 private:
  friend class detail::Builder;
  explicit Graph(std::shared_ptr<detail::Trace> trace) : trace_(std::move(trace)) {}

  std::shared_ptr<detail::Trace> trace_;
};

// Each gives what a uniform value is for the examples, and requires the same of every call. Each
// throws ArgumentError if the value depends on data, or on a parameter that has no example.

/// Whether `condition` is not zero.
bool guard(const Value& condition);
int64_t specialize(const Value& integer);
double specialize_real(const Value& number);

}  // namespace detfuse
