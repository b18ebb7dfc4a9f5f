#pragma once

#include <string>

#include "python/bindings/bindings.h"

namespace detfuse::python {

/// Calls the function of that name in csrc/, with every argument given in order. Each is converted
/// to the parameter's type, and one that does not fit raises a TypeError that names the op.
///
/// - A Value may be a Python number, and an integer or a bool may be a Value, which is then
/// guarded.
/// - A vector is a list, or its only item. An optional may be None. A DType is its name.
/// - A result that is a struct comes back as a list of its members.
/// - A body is a callable, whose arguments and result are converted likewise.
nb::object apply_op(const std::string& name, const nb::list& arguments);

}  // namespace detfuse::python
