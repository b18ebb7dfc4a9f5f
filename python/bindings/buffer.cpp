#include "python/bindings/buffer.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <new>

#include "python/bindings/dlpack.h"
#include "python/bindings/interop.h"
#include "python/bindings/support/gil.h"
#include "runtime/backends.h"
#include "runtime/cuda/borrowed.h"

namespace detfuse::python {
namespace {

/// The type's code in Python's buffer protocol; null if it has none.
const char* format_of(DType type) {
  switch (type) {
    case DType::Bool: return "?";
    case DType::UInt8: return "B";
    case DType::Int8: return "b";
    case DType::UInt16: return "H";
    case DType::Int16: return "h";
    case DType::Int32: return "i";
    case DType::Int64: return "l";
    case DType::Float16: return "e";
    case DType::BFloat16: return nullptr;
    case DType::Float32: return "f";
    case DType::Float64: return "d";
  }
  return nullptr;
}

/// NumPy takes results through the buffer protocol, since its `from_dlpack` makes them read-only
/// in most versions.
int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  const auto& [array, read_only] = *nb::inst_ptr<Buffer>(self);
  view->obj = nullptr;
  if (array.device().is_cuda() || format_of(array.dtype()) == nullptr ||
      (flags & PyBUF_STRIDES) != PyBUF_STRIDES || (read_only && (flags & PyBUF_WRITABLE) != 0)) {
    PyErr_SetString(PyExc_BufferError, "the array cannot be viewed in that way");
    return -1;
  }
  auto* strides = new (std::nothrow) Py_ssize_t[array.rank()];
  if (strides == nullptr) {
    PyErr_NoMemory();
    return -1;
  }
  const int item_size = size_of(array.dtype());
  for (size_t axis = 0; axis < array.rank(); ++axis) {
    strides[axis] = array.strides()[axis] * item_size;
  }
  *view = {
      .buf = array.data(),
      .obj = Py_NewRef(self),
      .len = array.numel() * item_size,
      .itemsize = item_size,
      .readonly = read_only ? 1 : 0,
      .ndim = static_cast<int>(array.rank()),
      .format = const_cast<char*>(format_of(array.dtype())),
      .shape = const_cast<Py_ssize_t*>(array.shape().data()),
      .strides = strides,
      .suboffsets = nullptr,
      .internal = nullptr,
  };
  return 0;
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) { delete[] view->strides; }

const PyType_Slot kSlots[] = {
    {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
    {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
    {0, nullptr},
};

/// `consumer` is the handle of the CUDA stream that is to wait for the data, if one is. The CPU's
/// back end ignores it.
nb::object capsule(const Buffer& buffer, std::optional<uintptr_t> consumer, bool versioned,
                   bool is_copy) {
  const Array& array = buffer.array;
  if (consumer) {
    const Stream stream{reinterpret_cast<void*>(*consumer)};
    if (stream != array.stream()) {
      runtime::Backend& backend = runtime::backend_for(array.device());
      backend.lend(array.data(), stream);
      backend.order(array.stream(), stream);
    }
  }
  return share_capsule(buffer, versioned, is_copy);
}

/// Later calls on it may run on any stream.
Buffer lasting_view(nb::handle array) {
  const Kind kind = kind_of(array);
  // CuPy may destroy its current stream, so the data is made ready on the legacy one.
  Buffer buffer = import_array(array, kind == Kind::CuPy ? Kind::Foreign : kind);
  if (kind == Kind::Torch) buffer.array = borrowed(buffer.array);
  return buffer;
}

Buffer moved_to(const Buffer& buffer, int number) {
  const Device device = device_numbered(number);
  const Array& array = buffer.array;
  if (array.device() == device) return buffer;
  const Unlocked unlocked;
  return {array.to(device)};
}

}  // namespace

void bind_buffer(nb::module_& module) {
  nb::class_<Buffer>(module, "Buffer", nb::type_slots(kSlots))
      .def_static("of", lasting_view)
      .def_prop_ro("dtype", [](const Buffer& self) { return name_of(self.array.dtype()); })
      .def_prop_ro("device", [](const Buffer& self) { return number_of(self.array.device()); })
      .def_prop_ro("shape", [](const Buffer& self) { return self.array.shape(); })
      .def_prop_ro("strides", [](const Buffer& self) { return self.array.strides(); })
      .def_prop_ro(
          "address",
          [](const Buffer& self) { return reinterpret_cast<uintptr_t>(self.array.data()); })
      .def_ro("read_only", &Buffer::read_only)
      .def("to", moved_to)
      .def("capsule", capsule, nb::arg("consumer").none(), nb::arg("versioned"),
           nb::arg("is_copy"));

  nb::enum_<Kind>(module, "Kind", nb::is_arithmetic())
      .value("STATIC", Kind::Static)
      .value("INT", Kind::Int)
      .value("FLOAT", Kind::Float)
      .value("LIST", Kind::List)
      .value("SEQUENCE", Kind::Sequence)
      .value("SLICE", Kind::Slice)
      .value("DICT", Kind::Dict)
      .value("OBJECT", Kind::Object)
      .value("NUMPY", Kind::NumPy)
      .value("FOREIGN", Kind::Foreign)
      .value("OWN", Kind::Own)
      .value("CUPY", Kind::CuPy)
      .value("JAX", Kind::Jax)
      .value("PADDLE", Kind::Paddle)
      .value("TORCH", Kind::Torch);
  module.def("set_interop", set_interop);
}

}  // namespace detfuse::python
