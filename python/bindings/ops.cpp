#include "python/bindings/ops.h"

namespace detfuse::python {
namespace {

nb::object result_object(const table::Result& result) {
  if (const auto* value = std::get_if<Value>(&result)) return nb::cast(*value, nb::rv_policy::copy);
  nb::list values;
  for (const Value& value : std::get<std::vector<Value>>(result)) {
    values.append(nb::cast(value, nb::rv_policy::copy));
  }
  return values;
}

table::Argument op_argument(std::string_view op, nb::handle object) {
  if (nb::isinstance<Value>(object)) return nb::cast<const Value&>(object);
  if (object.is_none()) return table::None{};
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  if (PyFloat_Check(object.ptr())) return nb::cast<double>(object);
  if (PyLong_CheckExact(object.ptr())) {
    if (int64_t integer = 0; nb::try_cast(object, integer)) return integer;
    throw ArgumentError(std::string(op) + ": an integer does not fit in 64 bits");
  }
  if (nb::isinstance<nb::list>(object)) return op_arguments(op, nb::borrow<nb::list>(object));
  if (nb::isinstance<nb::str>(object)) {
    const char* text = nb::borrow<nb::str>(object).c_str();
    if (text == nullptr) throw nb::python_error();
    return std::string(text);
  }
  if (PySlice_Check(object.ptr())) {
    const auto part = [&](const char* name) { return op_argument(op, nb::getattr(object, name)); };
    return table::Range{{part("start"), part("stop"), part("step")}};
  }
  if (object.is(Py_Ellipsis)) return Ellipsis{};
  if (nb::isinstance<List>(object)) return nb::cast<const List&>(object);
  if (nb::isinstance<Graph>(object)) return nb::cast<const Graph&>(object);
  if (!PyCallable_Check(object.ptr())) return table::Foreign{nb::inst_name(object).c_str()};
  return table::Body([op, object](const std::vector<table::Result>& values) {
    nb::list parameters;
    for (const table::Result& value : values) parameters.append(result_object(value));
    return op_argument(op, object(*parameters));
  });
}

}  // namespace

table::Arguments op_arguments(std::string_view op, const nb::list& objects) {
  table::Arguments arguments;
  arguments.reserve(objects.size());
  for (const nb::handle object : objects) arguments.push_back(op_argument(op, object));
  return arguments;
}

nb::object apply_op(std::string_view name, const nb::list& arguments) {
  try {
    return result_object(table::apply(name, op_arguments(name, arguments)));
  } catch (const table::KindError& error) {
    throw nb::type_error(error.what());
  }
}

}  // namespace detfuse::python
