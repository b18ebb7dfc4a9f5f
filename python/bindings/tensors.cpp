#include "python/bindings/tensors.h"

#include "csrc/dlpack.h"
#include "ir/support/error.h"
#include "python/bindings/cuda/torch_memory.h"
#include "python/bindings/dlpack.h"
#include "python/bindings/interop.h"

namespace detfuse::python {
namespace {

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

/// PyTorch's objects that a call on a tensor needs. They are never freed, since a static destructor
/// would run after the interpreter has gone.
struct Torch {
  nb::object module = nb::module_::import_("torch");
  nb::object compat = nb::module_::import_("detfuse.torch._compat");
  nb::object tensor_type = module.attr("Tensor");
  nb::object parameter_type = module.attr("nn").attr("Parameter");
  nb::object is_neg = tensor_type.attr("is_neg");
  nb::object requires_grad = interned("requires_grad");
  nb::object is_grad_enabled = module.attr("is_grad_enabled");
  nb::object is_tracing = compat.attr("is_jit_tracing");
  nb::object dispatch_modes = compat.attr("dispatch_mode_count");
  nb::object forward_ad = compat.attr("forward_ad");
  nb::object level = compat.attr("FORWARD_AD_LEVEL");
  /// PyTorch's table of DLPack functions. Before 2.10 it is null, and those below serve instead.
  const DLPackExchangeAPI* api = exchange_api(tensor_type);
  nb::object to_capsule = compat.attr("to_dlpack");
  nb::object from_capsule = compat.attr("from_dlpack_capsule");
  nb::object current_stream = compat.attr("current_raw_stream");
};

const Torch& torch() {
  // The GIL guards this. A static initialiser's lock could deadlock with it.
  static const Torch* loaded = nullptr;
  if (loaded == nullptr) loaded = new Torch;
  return *loaded;
}

bool torch_is_watching() {
  const Torch& t = torch();
  return t.is_tracing().is(Py_True) || PyLong_AsLong(t.dispatch_modes().ptr()) > 0 ||
         PyLong_AsLong(nb::getattr(t.forward_ad, t.level).ptr()) >= 0;
}

/// What `tensor` looks like, or false with a Python error set. `capsule` may hold its sizes.
bool describe(nb::handle tensor, DLTensor& description, nb::object& capsule) {
  const Torch& t = torch();
  if (t.api != nullptr && t.api->dltensor_from_py_object_no_sync != nullptr) {
    return t.api->dltensor_from_py_object_no_sync(tensor.ptr(), &description) == 0;
  }
  capsule = nb::steal(PyObject_CallFunctionObjArgs(t.to_capsule.ptr(), tensor.ptr(), nullptr));
  const void* const managed = capsule ? PyCapsule_GetPointer(capsule.ptr(), "dltensor") : nullptr;
  if (managed != nullptr) description = static_cast<const DLManagedTensor*>(managed)->dl_tensor;
  return managed != nullptr;
}

}  // namespace

Array TensorReader::view(nb::handle tensor) {
  if (std::optional<Array> array = plain_view(tensor)) return std::move(*array);
  return import_array(tensor, Kind::Torch).array;
}

std::optional<Array> TensorReader::plain_view(nb::handle tensor) {
  const Torch& t = torch();
  if (!is_watched_.has_value()) is_watched_ = torch_is_watching();
  // DLPack would take a subclass that has no data, or drop a lazy negation, without a word.
  if (*is_watched_ || !(tensor.type().is(t.tensor_type) || tensor.type().is(t.parameter_type)) ||
      t.is_neg(tensor).is(Py_True)) {
    return std::nullopt;
  }
  DLTensor description{};
  nb::object capsule;
  if (!describe(tensor, description, capsule)) {
    PyErr_Clear();  // The closer look says why, and with no C++ backtrace.
    return std::nullopt;
  }
  try {
    return from_dlpack(description, nullptr,
                       stream_.on(description.device, t.api, t.current_stream));
  } catch (const ArgumentError&) {
    return std::nullopt;  // Such as a tensor of zeros that has no memory.
  }
}

bool TensorReader::needs_gradient(nb::handle tensor) {
  const Torch& t = torch();
  if (!has_gradients_.has_value()) has_gradients_ = t.is_grad_enabled().is(Py_True);
  return *has_gradients_ && nb::getattr(tensor, t.requires_grad).is(Py_True);
}

nb::object export_tensor(Array array) {
  if (nb::object own = as_own_tensor(array)) return own;
  const Torch& t = torch();
  if (t.api == nullptr) return t.from_capsule(share_capsule({std::move(array)}, false));
  void* tensor = nullptr;
  if (t.api->managed_tensor_to_py_object_no_sync(share({std::move(array)}), &tensor) != 0) {
    throw nb::python_error();
  }
  return nb::steal(static_cast<PyObject*>(tensor));
}

}  // namespace detfuse::python
