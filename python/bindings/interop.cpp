#include "python/bindings/interop.h"

#include <utility>

#include "ir/support/error.h"
#include "python/bindings/dlpack.h"
#include "python/bindings/tensors.h"
#include "runtime/cuda/borrowed.h"

namespace detfuse::python {
namespace {

/// Python objects that every call needs. They are never freed, since a static destructor would
/// run after the interpreter has gone.
struct Interop {
  nb::object module;
  nb::object kinds = module.attr("KINDS");
  nb::object own_type = module.attr("Array");
  nb::object as_numpy = nb::module_::import_("numpy").attr("asarray");
  nb::object function_type = nb::module_::import_("types").attr("FunctionType");
  nb::object qualified_name = interned("__qualname__");
  nb::object buffer = interned("_buffer");
  nb::object dlpack = interned("__dlpack__");
  nb::object version_keyword = nb::make_tuple(interned("max_version"));
  nb::object version = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION);
};
Interop* interop = nullptr;

/// `function` is one of the module's, and returns a capsule and the handle of its stream.
Buffer import_with(const char* function, nb::handle object) {
  const nb::object result = interop->module.attr(function)(object);
  const Stream stream{reinterpret_cast<void*>(nb::cast<uintptr_t>(result[1]))};
  return adopt_capsule(result[0], stream);
}

Buffer import_numpy(nb::handle object) {
  PyObject* arguments[] = {object.ptr(), interop->version.ptr()};
  const nb::object capsule = nb::steal(PyObject_VectorcallMethod(
      interop->dlpack.ptr(), arguments, 1, interop->version_keyword.ptr()));
  try {
    if (capsule) return adopt_capsule(capsule, {});
    PyErr_Clear();
  } catch (const ArgumentError&) {
    // Misaligned. The slow path copies such an array, and one that DLPack cannot describe.
  }
  return import_with("numpy_capsule", object);
}

}  // namespace

void set_interop(nb::handle module) { interop = new Interop{nb::borrow(module)}; }

Kind kind_of(nb::handle object) {
  // A subscript of this subclass of dict is slower, but also classifies a new type.
  nb::object kind = nb::borrow(PyDict_GetItem(interop->kinds.ptr(), object.type().ptr()));
  if (!kind) kind = interop->kinds[object.type()];
  return static_cast<Kind>(PyLong_AsLong(kind.ptr()));
}

bool is_local_function(nb::handle object) {
  if (!object.type().is(interop->function_type)) return false;
  const nb::str name(nb::getattr(object, interop->qualified_name));
  return std::string_view(name.c_str()).find('<') != std::string_view::npos;
}

nb::object attributes_of(nb::handle container) {
  return interop->module.attr("attributes_of")(container);
}

Buffer import_array(nb::handle object, Kind kind) {
  if (kind == Kind::NumPy) return import_numpy(object);
  if (kind == Kind::Torch) return import_with("torch_capsule", object);
  if (kind == Kind::Own) return nb::cast<const Buffer&>(nb::getattr(object, interop->buffer));
  Buffer buffer = import_with(kind == Kind::CuPy ? "cupy_capsule" : "foreign_capsule", object);
  buffer.array = borrowed(buffer.array);
  // JAX's arrays are immutable, which its capsules do not say.
  buffer.read_only = buffer.read_only || kind == Kind::Jax;
  return buffer;
}

nb::object export_array(Array array, Kind kind) {
  if (kind == Kind::Torch) return export_tensor(std::move(array));
  const bool numpy = kind == Kind::NumPy && !array.device().is_cuda();
  if (numpy && array.dtype() == DType::BFloat16) {
    throw DTypeError(
        "NumPy has no bfloat16: cast the result, or pass the arguments through detfuse.asarray");
  }
  const nb::object buffer = nb::cast(Buffer{std::move(array)});
  if (numpy) return interop->as_numpy(buffer);
  const nb::object own = interop->own_type(buffer);
  if (kind == Kind::CuPy) return interop->module.attr("cupy_array")(own);
  if (kind == Kind::Jax) return interop->module.attr("jax_array")(own);
  return kind == Kind::Paddle ? interop->module.attr("paddle_tensor")(own) : own;
}

}  // namespace detfuse::python
