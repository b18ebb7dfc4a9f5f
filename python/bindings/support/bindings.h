#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "ir/support/dtype.h"
#include "ir/support/origin.h"
#include "runtime/device/device.h"

/// The extension module `detfuse._core`. `_core.pyi` describes it to Python's type checkers.
namespace detfuse::python {

namespace nb = nanobind;

/// Element types cross to Python as their names.
DType dtype_named(std::string_view name);

/// Devices cross as numbers: -1 for the CPU, else the CUDA ordinal.
inline int number_of(Device device) { return device.is_cuda() ? device.index : -1; }
inline Device device_numbered(int number) {
  return number < 0 ? Device::cpu() : Device::cuda(number);
}

inline nb::object interned(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

/// The tuple of `make(0)` to `make(size - 1)`, which are made in that order.
template <class Make>
nb::tuple tuple_of(size_t size, Make make) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(size)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (size_t i = 0; i < size; ++i) {
    nb::object item = make(i);
    PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(i), item.release().ptr());
  }
  return tuple;
}

/// To and from `detfuse.SourceLine`s.
nb::tuple to_python(const std::vector<SourceLine>& lines);
std::vector<SourceLine> lines_from(nb::handle sequence);

void bind_buffer(nb::module_& module);
void bind_call(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_guard(nb::module_& module);
void bind_plan(nb::module_& module);
void bind_saved(nb::module_& module);
void bind_system(nb::module_& module);
void bind_torch_memory(nb::module_& module);

}  // namespace detfuse::python
