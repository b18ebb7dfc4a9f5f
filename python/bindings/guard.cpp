#include "python/bindings/guard.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <string_view>
#include <utility>

namespace detfuse::python {
namespace {

/// An object that cannot be reached or compared fails its test. Ctrl-C and the like go on.
void drop_error() {
  if (PyErr_Occurred() == nullptr) return;
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
}

bool equals(nb::handle a, nb::handle b) {
  if (a.is(b)) return true;
  if (!a.type().is(b.type())) return false;
  if (PyFloat_Check(a.ptr())) {
    return std::bit_cast<int64_t>(PyFloat_AsDouble(a.ptr())) ==
           std::bit_cast<int64_t>(PyFloat_AsDouble(b.ptr()));
  }
  return PyObject_RichCompareBool(a.ptr(), b.ptr(), Py_EQ) == 1;
}

bool has_items(nb::handle container, nb::handle expected) {
  const nb::object items = nb::steal(PyObject_GetIter(container.ptr()));
  if (!items) return false;
  for (const nb::handle wanted : nb::borrow<nb::tuple>(expected)) {
    const nb::object item = nb::steal(PyIter_Next(items.ptr()));
    if (!item || !equals(item, wanted)) return false;
  }
  return !nb::steal(PyIter_Next(items.ptr()));
}

bool has_bytes(nb::handle exporter, nb::handle expected) {
  Py_buffer view;
  if (PyObject_GetBuffer(exporter.ptr(), &view, PyBUF_SIMPLE) != 0) return false;
  const auto bytes = nb::borrow<nb::bytes>(expected);
  const bool same = std::string_view(static_cast<const char*>(view.buf), view.len) ==
                    std::string_view(bytes.c_str(), bytes.size());
  PyBuffer_Release(&view);
  return same;
}

/// Unlike a subscript, this runs no code of a subclass: a `defaultdict` would grow.
nb::object item_of(nb::handle container, nb::handle key) {
  if (PyDict_Check(container.ptr())) {
    return nb::borrow(PyDict_GetItemWithError(container.ptr(), key.ptr()));
  }
  return nb::steal(PyObject_GetItem(container.ptr(), key.ptr()));
}

int traverse_guard(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<Guard>(self)->traverse(visit, arg) : 0;
}

int clear_guard(PyObject* self) {
  nb::inst_ptr<Guard>(self)->clear();
  return 0;
}

const PyType_Slot kGuardSlots[] = {
    {Py_tp_traverse, reinterpret_cast<void*>(traverse_guard)},
    {Py_tp_clear, reinterpret_cast<void*>(clear_guard)},
    {0, nullptr},
};

}  // namespace

Guard::Guard(const nb::list& steps, std::vector<size_t> inputs) : inputs_(std::move(inputs)) {
  for (const nb::handle step : steps) {
    steps_.push_back({nb::cast<size_t>(step[0]), nb::cast<Reach>(step[1]), step[2],
                      nb::cast<Test>(step[3]), step[4]});
  }
}

nb::object Guard::run(nb::handle function, Arguments arguments) const {
  llvm::SmallVector<nb::object, 32> reached;
  llvm::SmallVector<PyObject*, 8> distinct;
  const auto reach = [&](const Step& step) -> nb::object {
    PyObject* const key = step.key.ptr();
    switch (step.reach) {
      case Reach::Constant: return step.key;
      case Reach::Function: return nb::borrow(function);
      case Reach::Argument: return arguments(nb::cast<size_t>(step.key));
      case Reach::Attribute: return nb::steal(PyObject_GetAttr(reached[step.parent].ptr(), key));
      case Reach::Item: return item_of(reached[step.parent], key);
      case Reach::Result:
        return nb::steal(PyObject_CallFunctionObjArgs(key, reached[step.parent].ptr(), nullptr));
      case Reach::Setting: return nb::steal(PyObject_CallNoArgs(key));
      case Reach::Parent: return reached[step.parent];
    }
    return {};
  };
  const auto passes = [&](const Step& step, nb::handle found) {
    if (!found) return step.test == Test::Absent;
    switch (step.test) {
      case Test::Present: return true;
      case Test::Absent: return false;
      case Test::Is: return found.is(step.expected);
      case Test::HasType: return found.type().is(step.expected);
      case Test::Equals: return equals(found, step.expected);
      case Test::HasLength: return PyObject_Size(found.ptr()) == nb::cast<ssize_t>(step.expected);
      case Test::HasItems: return has_items(found, step.expected);
      case Test::HasBytes: return has_bytes(found, step.expected);
      case Test::IsStep: return found.is(reached[nb::cast<size_t>(step.expected)]);
      case Test::IsDistinct:
        distinct.push_back(found.ptr());
        return llvm::count(distinct, found.ptr()) == 1;
    }
    return false;
  };

  for (const Step& step : steps_) {
    reached.push_back(reach(step));
    const bool passed = passes(step, reached.back());
    if (!passed || !reached.back()) drop_error();
    if (!passed) return nb::int_(reached.size() - 1);
  }
  nb::object inputs = nb::steal(PyTuple_New(std::ssize(inputs_)));
  if (!inputs) throw nb::python_error();
  for (Py_ssize_t i = 0; i < std::ssize(inputs_); ++i) {
    PyTuple_SetItem(inputs.ptr(), i, reached[inputs_[i]].inc_ref().ptr());
  }
  return inputs;
}

int Guard::traverse(visitproc visit, void* state) const {
  for (const Step& step : steps_) {
    if (const int stop = visit(step.key.ptr(), state)) return stop;
    if (const int stop = visit(step.expected.ptr(), state)) return stop;
  }
  return 0;
}

void bind_guard(nb::module_& module) {
  nb::class_<Guard>(module, "Guard", nb::type_slots(kGuardSlots))
      .def(nb::init<const nb::list&, std::vector<size_t>>());
  nb::enum_<Guard::Reach>(module, "Reach")
      .value("CONSTANT", Guard::Reach::Constant)
      .value("FUNCTION", Guard::Reach::Function)
      .value("ARGUMENT", Guard::Reach::Argument)
      .value("ATTRIBUTE", Guard::Reach::Attribute)
      .value("ITEM", Guard::Reach::Item)
      .value("RESULT", Guard::Reach::Result)
      .value("SETTING", Guard::Reach::Setting)
      .value("PARENT", Guard::Reach::Parent);
  nb::enum_<Guard::Test>(module, "Test")
      .value("PRESENT", Guard::Test::Present)
      .value("ABSENT", Guard::Test::Absent)
      .value("IS", Guard::Test::Is)
      .value("HAS_TYPE", Guard::Test::HasType)
      .value("EQUALS", Guard::Test::Equals)
      .value("HAS_LENGTH", Guard::Test::HasLength)
      .value("HAS_ITEMS", Guard::Test::HasItems)
      .value("HAS_BYTES", Guard::Test::HasBytes)
      .value("IS_STEP", Guard::Test::IsStep)
      .value("IS_DISTINCT", Guard::Test::IsDistinct);
}

}  // namespace detfuse::python
