#pragma once

#include <map>

#include "csrc/saved/record.h"
#include "csrc/table/table.h"

namespace detfuse::saved {

/// Adds a parameter like `example` to `graph`.
table::Argument declare(Graph& graph, const std::string& name, const Argument& example);

struct Replayed {
  std::vector<Value> results;
  /// By their numbers in the record: the inputs, and all that the steps made.
  std::map<int64_t, table::Argument> values;
};

/// Makes a record's calls of ops on `graph`, so broadcasting and the like are decided anew. It
/// throws ShapeError or DTypeError if anything differs that Python saw.
///
/// There is one of `inputs` for each parameter: a Value, or for a list, a List or several Values.
Replayed replay(const Record& record, Graph& graph, const table::Arguments& inputs);

}  // namespace detfuse::saved
