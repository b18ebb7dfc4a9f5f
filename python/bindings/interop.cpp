#include "python/bindings/interop.h"

#include <utility>

#include "ir/error.h"
#include "python/bindings/dlpack.h"
#include "python/bindings/torch_memory.h"
#include "runtime/borrowed.h"

namespace detfuse::python {
namespace {

nb::object interned(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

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
  nb::object requires_grad = interned("requires_grad");
  nb::object is_neg = interned("is_neg");
  nb::object version_keyword = nb::make_tuple(interned("max_version"));
  nb::object version = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION);
};
Interop* interop = nullptr;

const DLPackExchangeAPI* exchange_api(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  auto* header = static_cast<DLPackExchangeAPIHeader*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) {
    header = header->prev_api;
  }
  return reinterpret_cast<const DLPackExchangeAPI*>(header);
}

/// PyTorch's objects that a call on a tensor needs. Like `Interop`'s, they are never freed.
struct Torch {
  nb::object module = nb::module_::import_("torch");
  nb::object tensor_type = module.attr("Tensor");
  nb::object parameter_type = module.attr("nn").attr("Parameter");
  nb::object is_grad_enabled = module.attr("is_grad_enabled");
  nb::object is_tracing = module.attr("_C").attr("_is_tracing");
  nb::object dispatch_modes = module.attr("_C").attr("_len_torch_dispatch_stack");
  nb::object forward_ad = nb::module_::import_("torch.autograd.forward_ad");
  nb::object level = interned("_current_level");
  /// PyTorch's table of DLPack functions. Null in a PyTorch too old.
  const DLPackExchangeAPI* api = exchange_api(tensor_type);
};

const Torch& torch() {
  // The GIL guards this. A static initialiser's lock could deadlock with it.
  static const Torch* loaded = nullptr;
  if (loaded == nullptr) loaded = new Torch;
  return *loaded;
}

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

Buffer import_torch(nb::handle object, bool watched) {
  const DLPackExchangeAPI* api = torch().api;
  const nb::handle type = object.type();
  // The table would take a subclass that has no data, or drop a lazy negation, without a word.
  if (api == nullptr || watched ||
      !(type.is(torch().tensor_type) || type.is(torch().parameter_type)) ||
      object.attr(interop->is_neg)().is(Py_True)) {
    return import_with("torch_capsule", object);
  }
  DLManagedTensorVersioned* tensor = nullptr;
  if (api->managed_tensor_from_py_object_no_sync(object.ptr(), &tensor) != 0) {
    PyErr_Clear();
    return import_with("torch_capsule", object);  // It says why, and with no C++ backtrace.
  }
  Stream stream;
  const DLDevice device = tensor->dl_tensor.device;
  if (device.device_type == kDLCUDA &&
      api->current_work_stream(kDLCUDA, device.device_id, &stream.handle) != 0) {
    const nb::python_error error;
    tensor->deleter(tensor);
    throw error;
  }
  try {
    return adopt(tensor, stream);
  } catch (const ArgumentError&) {
    return import_with("torch_capsule", object);  // Such as a tensor of zeros that has no memory.
  }
}

nb::object export_torch(Buffer buffer) {
  if (nb::object own = as_own_tensor(buffer.array)) return own;
  if (torch().api == nullptr) {
    return interop->module.attr("torch_tensor")(share_capsule(std::move(buffer), false));
  }
  void* tensor = nullptr;
  if (torch().api->managed_tensor_to_py_object_no_sync(share(std::move(buffer)), &tensor) != 0) {
    throw nb::python_error();
  }
  return nb::steal(static_cast<PyObject*>(tensor));
}

}  // namespace

void set_interop(nb::handle module) { interop = new Interop{nb::borrow(module)}; }

Kind kind_of(nb::handle object) {
  return static_cast<Kind>(PyLong_AsLong(nb::object(interop->kinds[object.type()]).ptr()));
}

bool is_local_function(nb::handle object) {
  if (!object.type().is(interop->function_type)) return false;
  const nb::str name(nb::getattr(object, interop->qualified_name));
  return std::string_view(name.c_str()).find('<') != std::string_view::npos;
}

nb::object attributes_of(nb::handle container) {
  return interop->module.attr("attributes_of")(container);
}

bool torch_is_watching() {
  const Torch& t = torch();
  return t.is_tracing().is(Py_True) || PyLong_AsLong(t.dispatch_modes().ptr()) > 0 ||
         PyLong_AsLong(nb::getattr(t.forward_ad, t.level).ptr()) >= 0;
}

bool needs_gradient(nb::handle tensor) {
  return nb::getattr(tensor, interop->requires_grad).is(Py_True) &&
         torch().is_grad_enabled().is(Py_True);
}

Buffer import_array(nb::handle object, Kind kind, bool watched) {
  if (kind == Kind::NumPy) return import_numpy(object);
  if (kind == Kind::Torch) return import_torch(object, watched);
  if (kind == Kind::Own) return nb::cast<const Buffer&>(nb::getattr(object, interop->buffer));
  Buffer buffer = import_with(kind == Kind::CuPy ? "cupy_capsule" : "foreign_capsule", object);
  buffer.array = borrowed(buffer.array);
  // JAX's arrays are immutable, which its capsules do not say.
  buffer.read_only = buffer.read_only || kind == Kind::Jax;
  return buffer;
}

nb::object export_array(Array array, Kind kind) {
  if (kind == Kind::Torch) return export_torch({std::move(array)});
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
