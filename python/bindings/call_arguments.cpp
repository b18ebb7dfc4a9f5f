// How a `Call` takes Python's arguments apart.

#include <algorithm>
#include <string>

#include "ir/support/error.h"
#include "python/bindings/call.h"
#include "python/bindings/cuda/torch_memory.h"

namespace detfuse::python {
namespace {

/// Arguments may nest this deep, which also stops at a list that holds itself.
constexpr int kMaxNesting = 32;

constexpr int64_t kIntCode = -1;
constexpr int64_t kFloatCode = -2;
constexpr int64_t kObjectCode = -3;
/// Added to a number's code if it is not Python's own, but one of NumPy's scalars, say.
constexpr int64_t kOtherTypeCode = -4;

}  // namespace

Call::Call(const nb::tuple& args, const nb::dict& kwargs) {
  leaves_.reserve(args.size() + kwargs.size());
  add_items(args, 0);
  if (!kwargs.empty()) add(kwargs, 0);
  leaf_count_ = leaves_.size();
  array_count_ = arrays_.size();
}

/// The library is that of the results so far, which is as telling as the array's own.
int64_t Call::code_of(const Array& array, bool in_list) const {
  const int64_t device = number_of(array.device()) + 1;
  return device << 40 | static_cast<int64_t>(array.rank()) << 10 |
         static_cast<int64_t>(result_kind_) << 5 | static_cast<int64_t>(array.dtype()) << 1 |
         (in_list ? 1 : 0);
}

void Call::remember(nb::handle object, Kind kind) {
  const bool is_tensor = kind == Kind::Torch;
  arrays_.push_back({nb::borrow(object), is_tensor && tensors_.needs_gradient(object), !is_tensor});
}

/// The call runs on the stream of the array that its results take after. PyTorch's allocator needs
/// PyTorch's stream, so a tensor that it serves overrides an earlier one.
Array Call::take(nb::handle object, Kind kind) {
  Array array = kind == Kind::Torch ? tensors_.view(object) : import_array(object, kind).array;
  if (kind > result_kind_ || (kind == Kind::Torch && torch_allocator(array.device()) != nullptr)) {
    result_kind_ = kind;
    options_.stream = array.stream();
    if (kind == Kind::Torch) options_.allocator = torch_allocator(array.device());
  }
  return array;
}

Array Call::take_argument(nb::handle object, Kind kind) {
  Array array = take(object, kind);
  if (!device_) device_ = array.device();
  remember(object, kind);
  return array;
}

Argument Call::take_captured(nb::handle object) {
  const Kind kind = kind_of(object);
  if (kind == Kind::Int) return nb::cast<int64_t>(object);
  if (kind == Kind::Float) return nb::cast<double>(object);
  Array array;
  if (!device_) {
    // It decides what the results are only in a call that has no array of its own.
    array = take(object, kind);
  } else if (kind == Kind::Torch && gives_tensors()) {
    array = tensors_.view(object);
  } else {
    array = import_array(object, kind).array;
  }
  remember(object, kind);
  return array;
}

void Call::add_leaf(int64_t code, Argument leaf) {
  tokens_.push_back(nb::int_(code));
  leaves_.push_back(std::move(leaf));
}

void Call::add_array(Array array) {
  const int64_t code = code_of(array, false);
  add_leaf(code, std::move(array));
}

void Call::add_container(nb::handle container, nb::object contents) {
  tokens_.push_back(nb::borrow(container.type()));
  tokens_.push_back(std::move(contents));
}

void Call::add_items(const nb::tuple& items, int depth) {
  add_container(items, nb::int_(items.size()));
  for (nb::handle item : items) add(item, depth + 1);
}

void Call::add_list(nb::handle list, int depth) {
  add_attributes(list, depth);
  const nb::tuple items = nb::steal<nb::tuple>(PyList_AsTuple(list.ptr()));
  if (!items.is_valid()) throw nb::python_error();
  bool all_arrays = !items.empty() && PyList_CheckExact(list.ptr());
  for (nb::handle item : items) all_arrays = all_arrays && is_array(kind_of(item));
  if (!all_arrays) {
    add_container(list, nb::int_(items.size()));
    for (nb::handle item : items) add(item, depth + 1);
    return;
  }
  // A table has no gradient, so items that need one are passed one by one.
  std::vector<Array> arrays;
  arrays.reserve(items.size());
  for (nb::handle item : items) arrays.push_back(take_argument(item, kind_of(item)));
  const bool followed =
      std::ranges::any_of(std::span(arrays_).last(arrays.size()), &Given::is_followed);
  const int64_t code = code_of(arrays[0], true);
  if (!followed &&
      std::ranges::all_of(arrays, [&](const Array& a) { return code_of(a, true) == code; })) {
    add_leaf(code, std::move(arrays));
    return;
  }
  add_container(list, nb::int_(items.size()));
  for (Array& array : arrays) add_array(std::move(array));
}

void Call::add_int(nb::handle object) {
  const nb::int_ integer(object);
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow != 0) throw ArgumentError("an integer argument does not fit in 64 bits");
  add_number(object, kIntCode, value);
}

void Call::add_number(nb::handle object, int64_t code, Argument value) {
  if (!PyLong_CheckExact(object.ptr()) && !PyFloat_CheckExact(object.ptr())) {
    other_objects_.emplace_back(leaves_.size(), nb::borrow(object));
    code += kOtherTypeCode;
  }
  add_leaf(code, std::move(value));
}

/// The pipeline gets a 0 that it never reads, so that each leaf is a parameter.
void Call::add_object(nb::handle object) {
  other_objects_.emplace_back(leaves_.size(), nb::borrow(object));
  add_leaf(kObjectCode, int64_t{0});
}

/// Those of an instance of a subclass of list or dict, just before the container itself.
void Call::add_attributes(nb::handle container, int depth) {
  if (PyList_CheckExact(container.ptr()) || PyDict_CheckExact(container.ptr())) return;
  tokens_.push_back(nb::none());
  add(attributes_of(container), depth + 1);
}

void Call::add_dict(nb::handle dict, int depth) {
  add_attributes(dict, depth);
  const nb::tuple keys(dict);
  add_container(dict, keys);
  for (nb::handle key : keys) {
    // What it stores, since the trace's copy has a subclass's `__getitem__` too.
    const nb::object stored = nb::borrow(PyDict_GetItem(dict.ptr(), key.ptr()));
    add(stored ? stored : nb::object(dict[key]), depth + 1);
  }
}

void Call::add(nb::handle object, int depth) {
  if (depth > kMaxNesting) {
    throw ArgumentError("arguments may nest " + std::to_string(kMaxNesting) + " deep at most");
  }
  switch (const Kind kind = kind_of(object)) {
    case Kind::Static:
      if (is_local_function(object)) return add_object(object);
      tokens_.push_back(nb::make_tuple(object.type(), object));
      return;
    case Kind::Int: return add_int(object);
    case Kind::Float: return add_number(object, kFloatCode, nb::cast<double>(nb::float_(object)));
    case Kind::List: return add_list(object, depth);
    case Kind::Sequence: return add_items(nb::borrow<nb::tuple>(object), depth);
    case Kind::Slice:
      add_container(object, nb::int_(3));
      for (const char* part : {"start", "stop", "step"}) add(object.attr(part), depth + 1);
      return;
    case Kind::Dict: return add_dict(object, depth);
    case Kind::Object: return add_object(object);
    case Kind::NumPy:
    case Kind::Foreign:
    case Kind::Own:
    case Kind::CuPy:
    case Kind::Jax:
    case Kind::Paddle:
    case Kind::Torch: return add_array(take_argument(object, kind));
  }
}

}  // namespace detfuse::python
