#pragma once

#include <string_view>

#include "csrc/table/table.h"
#include "python/bindings/support/bindings.h"

namespace detfuse::python {

/// `op` is for messages.
table::Arguments op_arguments(std::string_view op, const nb::list& objects);

/// `table::apply` for Python's objects. An argument of the wrong kind raises a TypeError.
nb::object apply_op(std::string_view name, const nb::list& arguments);

}  // namespace detfuse::python
