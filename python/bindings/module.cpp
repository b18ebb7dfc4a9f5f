#include <nanobind/stl/string.h>

#include <cstring>

#include "csrc/saved/function.h"
#include "ir/support/error.h"
#include "python/bindings/support/bindings.h"
#include "runtime/deferred.h"

namespace detfuse::python {
namespace {

/// Raises the class of that name in the module `errors`.
void raise(nb::handle errors, const char* name, const Error& error) {
  // A message may quote a path or a compiler's log, which need not be UTF-8.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
  const nb::object exception = errors.attr(name)(message);
  if (error.origin) {
    nb::module_::import_("detfuse._guards.origin")
        .attr("point_at_origin")(exception, to_python(*error.origin));
  }
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

void translate(const std::exception_ptr& exception, void* payload) {
  const nb::handle errors(static_cast<PyObject*>(payload));
  try {
    std::rethrow_exception(exception);
  } catch (const DeferredBoundsError& error) {
    raise(errors, "DeferredBoundsError", error);
  } catch (const BoundsError& error) {
    raise(errors, "BoundsError", error);
  } catch (const ShapeError& error) {
    raise(errors, "ShapeError", error);
  } catch (const DTypeError& error) {
    raise(errors, "DTypeError", error);
  } catch (const FileError& error) {
    // Python picks the subclass, such as FileNotFoundError.
    const nb::tuple arguments =
        nb::make_tuple(error.code, nb::steal(PyUnicode_DecodeFSDefault(error.what())));
    PyErr_SetObject(PyExc_OSError, arguments.ptr());
  } catch (const ArgumentError& error) {
    raise(errors, "ArgumentError", error);
  } catch (const GradientError& error) {
    raise(errors, "GradientError", error);
  } catch (const OutOfMemoryError& error) {
    raise(errors, "OutOfMemoryError", error);
  } catch (const DeviceError& error) {
    raise(errors, "DeviceError", error);
  } catch (const Error& error) {
    raise(errors, "InternalError", error);
  }
}

}  // namespace

DType dtype_named(std::string_view name) {
  for (const DType type : kDTypes) {
    if (name_of(type) == name) return type;
  }
  internal_error("no element type is named " + std::string(name));
}

}  // namespace detfuse::python

NB_MODULE(_core, module) {
  using namespace detfuse::python;
  // Traces live as long as their functions, which is often past the interpreter's last collection.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate,
                                    nb::module_::import_("detfuse.errors").release().ptr());
  module.attr("__version__") = DETFUSE_VERSION;
  bind_plan(module);
  bind_buffer(module);
  bind_call(module);
  bind_graph(module);
  bind_saved(module);
  bind_system(module);
  bind_torch_memory(module);
}
