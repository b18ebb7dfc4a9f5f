#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "csrc/core/graph.h"
#include "ir/support/error.h"

/// Every op by name, for callers that learn only at run time which one they need: the Python
/// package, and readers of saved records. Records store these names and the order of the arguments,
/// so neither ever changes.
namespace detfuse::table {

struct Argument;
using Arguments = std::vector<Argument>;
/// A result that is a struct comes as a vector of its members.
using Result = std::variant<Value, std::vector<Value>>;

struct None {};
/// Python's `start:stop:step`, as three arguments.
struct Range {
  Arguments parts;
};
/// The body of a primitive such as `compute`.
struct Body {
  using Function = std::function<Argument(const std::vector<Result>&)>;
  explicit Body(Function function) : run(std::move(function)) {}
  Function run;
};
/// An object of the caller's that no op takes. Errors give the name of its type.
struct Foreign {
  std::string type;
};

struct Argument : std::variant<None, bool, int64_t, double, std::string, Value, List, Graph, Range,
                               Ellipsis, Arguments, Body, Foreign> {
  using variant::variant;
};

/// An argument is of a kind that its parameter does not take.
struct KindError : ArgumentError {
  using ArgumentError::ArgumentError;
};

/// Calls the op of that name, with every argument given in order. Each is converted to the type of
/// its parameter:
///
/// - A Value may be a number. An integer or a bool may be a Value, which is then guarded.
/// - A vector is a list, its only item, or None for no items. An optional or a bool may be None.
/// - A DType is its name. In a subscript, None is a new axis.
///
/// Throws std::out_of_range for an unknown name, and InternalError for a wrong number of arguments.
Result apply(std::string_view name, const Arguments& arguments);

/// The names of all ops, in alphabetical order.
std::vector<std::string_view> names();

}  // namespace detfuse::table
