#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "ir/error.h"
#include "python/bindings/gil.h"
#include "python/bindings/guard.h"
#include "python/bindings/interop.h"
#include "python/bindings/torch_memory.h"
#include "runtime/allocation.h"
#include "runtime/pipeline.h"
#include "runtime/signature.h"

namespace detfuse::python {
namespace {

/// Arguments may nest this deep, which also stops at a list that holds itself.
constexpr int kMaxNesting = 32;

struct Check {
  std::function<void()> run;
};

/// The arguments of one call from Python, taken apart into leaves, which a pipeline receives, and
/// a key that holds all else that a trace may depend on.
///
/// The key lists the arguments in prefix order. A container is its type, then its length or its
/// keys. A static value is the pair of its type and itself. A leaf is an int that encodes its
/// dtype, rank, device and library. A subclass of list or dict comes after None and the dict of its
/// attributes.
class Call {
 public:
  Call(const nb::tuple& args, const nb::dict& kwargs) {
    tokens_.reserve(8);
    leaves_.reserve(args.size());
    objects_.reserve(args.size());
    add_items(args, 0);
    if (!kwargs.empty()) add(kwargs, 0);
  }

  nb::object key() const {
    nb::object key = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(tokens_.size())));
    if (!key) throw nb::python_error();
    Py_ssize_t position = 0;
    for (const nb::object& token : tokens_) {
      PyTuple_SetItem(key.ptr(), position++, token.inc_ref().ptr());
    }
    return key;
  }

  /// Each as a Buffer, a list of them, an int or a float.
  nb::list leaves() const {
    nb::list result;
    for (const Argument& leaf : leaves_) {
      std::visit([&](const auto& value) { result.append(to_python(value)); }, leaf);
    }
    return result;
  }

  std::optional<int> device() const {
    return device_ ? std::optional(number_of(*device_)) : std::nullopt;
  }

  /// Whether autograd is to follow an argument, or an array that `bind` last added.
  bool needs_gradient() const { return argument_needs_gradient_ || captured_needs_gradient_; }

  bool gives_tensors() const { return result_kind_ == Kind::Torch; }

  /// The library that results are to be of.
  Kind result_kind() const { return result_kind_; }

  /// What the caller gave for a leaf: an array, a list of them, a number or another object.
  nb::object given(size_t leaf) const {
    for (const auto& [position, object] : other_objects_) {
      if (position == leaf) return object;
    }
    size_t next = 0;
    for (size_t i = 0; i < leaf; ++i) next += runtime::arrays_of(leaves_[i]).size();
    return as_given(leaves_.at(leaf), [&] { return objects_[next++]; });
  }

  /// See `Guard::run`.
  nb::object test(const Guard& guard, nb::handle function) const {
    return guard.run(function, [this](size_t leaf) { return given(leaf); });
  }

  /// An array of any library, as a result of this call.
  nb::object as_result(const Buffer& buffer) const {
    return export_array(buffer.array, result_kind_);
  }

  /// What the caller gave for each of the pipeline's parameters: an array, a list of them or a
  /// number. `captured` is what `bind` last got.
  nb::list parameters(const nb::tuple& captured) const {
    size_t next = 0;
    nb::list result;
    const std::span<const Argument> all = arguments();
    for (const Argument& argument : all.first(all.size() - captured.size())) {
      result.append(as_given(argument, [&] { return objects_[next++]; }));
    }
    result.extend(captured);
    return result;
  }

  /// Arranges the arguments as a trace takes them, and says whether its pipeline accepts them.
  /// `lengths` has an entry for each leaf, or none at all: a list of arrays with an entry other
  /// than 0 must have that length, and is passed item by item. `captured` arrays and numbers
  /// come last, and arrays on the host are copied to `device`, where the call runs.
  bool bind(const Pipeline& pipeline, const nb::tuple& lengths, const nb::tuple& captured,
            int device_number) {
    const Device device = device_numbered(device_number);
    options_.device = device;
    captured_needs_gradient_ = false;
    rearranged_ = !lengths.empty() || !captured.empty();
    if (rearranged_) {
      if (!spread(lengths)) return false;
      const size_t first = arguments_.size();
      for (nb::handle object : captured) arguments_.push_back(take_captured(object));
      for (Argument& argument : std::span(arguments_).subspan(first)) {
        if (auto* array = std::get_if<Array>(&argument); array && !array->device().is_cuda()) {
          *array = runtime::array_on(*array, device, options_.stream, options_.allocator);
        }
      }
    }
    return pipeline.accepts(arguments());
  }

  nb::list run(const Pipeline& pipeline, bool defer_checks) {
    options_.defer_checks = defer_checks;
    std::vector<Array> outputs;
    {
      const Unlocked unlocked;
      outputs = pipeline.run(arguments(), options_);
    }
    return export_all(std::move(outputs));
  }

  /// The members of `Padded`. Each length is its output's position, its axis and its value.
  nb::object run_padded(const Pipeline& pipeline) const {
    Padded padded = [&] {
      const Unlocked unlocked;
      return pipeline.run_padded(arguments(), options_);
    }();
    nb::list lengths;
    for (Padded::Length& length : padded.lengths) {
      lengths.append(nb::make_tuple(length.output, length.axis,
                                    export_array(std::move(length.value), result_kind_)));
    }
    return nb::make_tuple(export_all(std::move(padded.outputs)), lengths,
                          export_array(std::move(padded.status), result_kind_),
                          Check{std::move(padded.check)});
  }

  Plan explain(const Pipeline& pipeline, std::string_view target, bool padded) const {
    const Unlocked unlocked;
    return pipeline.explain(arguments(), target, padded);
  }

 private:
  nb::list export_all(std::vector<Array> arrays) const {
    nb::list results;
    for (Array& array : arrays) results.append(export_array(std::move(array), result_kind_));
    return results;
  }

  static nb::object to_python(const Array& array) { return nb::cast(Buffer{array}); }
  static nb::object to_python(int64_t value) { return nb::int_(value); }
  static nb::object to_python(double value) { return nb::float_(value); }
  static nb::object to_python(const std::vector<Array>& arrays) {
    nb::list items;
    for (const Array& array : arrays) items.append(to_python(array));
    return items;
  }

  /// `next_object` gives the caller's object for each of the argument's arrays in turn.
  static nb::object as_given(const Argument& argument,
                             llvm::function_ref<nb::object()> next_object) {
    if (std::holds_alternative<Array>(argument)) return next_object();
    const auto* arrays = std::get_if<std::vector<Array>>(&argument);
    if (!arrays) return std::visit([](const auto& value) { return to_python(value); }, argument);
    nb::list items;
    for (size_t i = 0; i < arrays->size(); ++i) items.append(next_object());
    return items;
  }

  static constexpr int64_t kIntCode = -1;
  static constexpr int64_t kFloatCode = -2;
  static constexpr int64_t kObjectCode = -3;
  /// Added to a number's code if it is not Python's own, but one of NumPy's scalars, say.
  static constexpr int64_t kOtherTypeCode = -4;
  /// The library is that of the results so far, which is as telling as the array's own.
  int64_t code_of(const Array& array, bool in_list) const {
    const int64_t device = number_of(array.device()) + 1;
    return device << 40 | static_cast<int64_t>(array.rank()) << 10 |
           static_cast<int64_t>(result_kind_) << 5 | static_cast<int64_t>(array.dtype()) << 1 |
           (in_list ? 1 : 0);
  }

  std::span<const Argument> arguments() const { return rearranged_ ? arguments_ : leaves_; }

  bool spread(const nb::tuple& lengths) {
    arguments_.clear();
    for (size_t leaf = 0; leaf < leaves_.size(); ++leaf) {
      const size_t length = lengths.empty() ? 0 : nb::cast<size_t>(lengths[leaf]);
      if (length == 0) {
        arguments_.push_back(leaves_[leaf]);
        continue;
      }
      const auto& items = std::get<std::vector<Array>>(leaves_[leaf]);
      if (items.size() != length) return false;
      arguments_.insert(arguments_.end(), items.begin(), items.end());
    }
    return true;
  }

  static bool is_followed(nb::handle object, Kind kind) {
    return kind == Kind::Torch && python::needs_gradient(object);
  }

  Array view(nb::handle object, Kind kind) {
    if (kind == Kind::Torch && !watched_.has_value()) watched_ = torch_is_watching();
    return import_array(object, kind, watched_.value_or(false)).array;
  }

  /// The call runs on the stream of the array that its results take after.
  Array take(nb::handle object, Kind kind) {
    Array array = view(object, kind);
    if (kind > result_kind_ || (kind == Kind::Torch && array.device().is_cuda())) {
      result_kind_ = kind;
      options_.stream = array.stream();
      if (kind == Kind::Torch) options_.allocator = torch_allocator(array.device());
    }
    return array;
  }

  Argument take_captured(nb::handle object) {
    const Kind kind = kind_of(object);
    if (kind == Kind::Int) return nb::cast<int64_t>(object);
    if (kind == Kind::Float) return nb::cast<double>(object);
    captured_needs_gradient_ = captured_needs_gradient_ || is_followed(object, kind);
    // It decides what the results are only in a call that has no array of its own.
    return device_ ? view(object, kind) : take(object, kind);
  }

  Array take_argument(nb::handle object, Kind kind) {
    Array array = take(object, kind);
    if (!device_) device_ = array.device();
    objects_.push_back(nb::borrow(object));
    argument_needs_gradient_ = argument_needs_gradient_ || is_followed(object, kind);
    return array;
  }

  void add_leaf(int64_t code, Argument leaf) {
    tokens_.push_back(nb::int_(code));
    leaves_.push_back(std::move(leaf));
  }

  void add_array(Array array) {
    const int64_t code = code_of(array, false);
    add_leaf(code, std::move(array));
  }

  void add_container(nb::handle container, nb::object contents) {
    tokens_.push_back(nb::borrow(container.type()));
    tokens_.push_back(std::move(contents));
  }

  void add_items(const nb::tuple& items, int depth) {
    add_container(items, nb::int_(items.size()));
    for (nb::handle item : items) add(item, depth + 1);
  }

  void add_list(nb::handle list, int depth) {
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
    const bool needed_before = std::exchange(argument_needs_gradient_, false);
    std::vector<Array> arrays;
    for (nb::handle item : items) arrays.push_back(take_argument(item, kind_of(item)));
    const bool followed = argument_needs_gradient_;
    argument_needs_gradient_ = needed_before || followed;
    const int64_t code = code_of(arrays[0], true);
    if (!followed &&
        std::ranges::all_of(arrays, [&](const Array& a) { return code_of(a, true) == code; })) {
      add_leaf(code, std::move(arrays));
      return;
    }
    add_container(list, nb::int_(items.size()));
    for (Array& array : arrays) add_array(std::move(array));
  }

  void add_int(nb::handle object) {
    const nb::int_ integer(object);
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
    if (overflow != 0) throw ArgumentError("an integer argument does not fit in 64 bits");
    add_number(object, kIntCode, value);
  }

  void add_number(nb::handle object, int64_t code, Argument value) {
    if (!PyLong_CheckExact(object.ptr()) && !PyFloat_CheckExact(object.ptr())) {
      other_objects_.emplace_back(leaves_.size(), nb::borrow(object));
      code += kOtherTypeCode;
    }
    add_leaf(code, std::move(value));
  }

  /// The pipeline gets a 0 that it never reads, so that each leaf is a parameter.
  void add_object(nb::handle object) {
    other_objects_.emplace_back(leaves_.size(), nb::borrow(object));
    add_leaf(kObjectCode, int64_t{0});
  }

  /// Those of an instance of a subclass of list or dict, just before the container itself.
  void add_attributes(nb::handle container, int depth) {
    if (PyList_CheckExact(container.ptr()) || PyDict_CheckExact(container.ptr())) return;
    tokens_.push_back(nb::none());
    add(attributes_of(container), depth + 1);
  }

  void add_dict(nb::handle dict, int depth) {
    add_attributes(dict, depth);
    const nb::tuple keys(dict);
    add_container(dict, keys);
    for (nb::handle key : keys) {
      // What it stores, since the trace's copy has a subclass's `__getitem__` too.
      const nb::object stored = nb::borrow(PyDict_GetItem(dict.ptr(), key.ptr()));
      add(stored ? stored : nb::object(dict[key]), depth + 1);
    }
  }

  void add(nb::handle object, int depth) {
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

  std::vector<nb::object> tokens_;
  std::vector<Argument> leaves_;
  /// The arrays among the arguments, in order.
  std::vector<nb::object> objects_;
  /// Those of `add_object`, and numbers of other types than Python's own, each with its leaf.
  std::vector<std::pair<size_t, nb::object>> other_objects_;
  /// Unknown until a tensor is seen.
  std::optional<bool> watched_;
  bool argument_needs_gradient_ = false;
  bool captured_needs_gradient_ = false;
  /// That of the first array.
  std::optional<Device> device_;
  Kind result_kind_ = Kind::NumPy;
  CallOptions options_;
  /// Whether the pipeline takes `arguments_` rather than `leaves_`.
  bool rearranged_ = false;
  std::vector<Argument> arguments_;
};

/// The usual call in one step from Python, since each further one would add 2% to a small call.
/// Gives its result, or else the Call, for `Fused` to go on with. `traces` is as there.
nb::object run_known(nb::handle function, const nb::tuple& args, const nb::dict& kwargs,
                     const nb::dict& traces, bool defer_checks) {
  Call call(args, kwargs);
  const nb::object known = traces.get(call.key(), nb::none());
  if (known.is_none() || call.needs_gradient()) return nb::cast(std::move(call));
  for (const nb::handle trace : nb::borrow<nb::tuple>(known)) {
    const auto field = [&](Py_ssize_t position) { return PyTuple_GetItem(trace.ptr(), position); };
    enum : uint8_t { kPipeline, kLengths, kGuard, kDevice, kAssemble, kParts };
    const nb::object captured =
        call.test(nb::cast<const Guard&>(nb::handle(field(kGuard))), function);
    if (!PyTuple_Check(captured.ptr())) continue;
    if (field(kParts) != Py_None) break;
    const auto& pipeline = nb::cast<const Pipeline&>(nb::handle(field(kPipeline)));
    if (call.bind(pipeline, nb::borrow<nb::tuple>(field(kLengths)), nb::borrow<nb::tuple>(captured),
                  nb::cast<int>(nb::handle(field(kDevice))))) {
      if (call.needs_gradient()) break;
      return nb::handle(field(kAssemble))(call.run(pipeline, defer_checks));
    }
  }
  return nb::cast(std::move(call));
}

}  // namespace

void bind_call(nb::module_& module) {
  bind_guard(module);
  nb::class_<Backward>(module, "Backward", "See runtime/pipeline.h.")
      .def_ro("pipeline", &Backward::pipeline, nb::rv_policy::copy)
      .def_ro("outputs", &Backward::outputs)
      .def_ro("parameters", &Backward::parameters)
      .def_ro("reads", &Backward::reads);
  nb::class_<Pipeline>(module, "Pipeline", "A compiled graph, which Call runs.",
                       nb::is_weak_referenceable())
      .def("backward", [](const Pipeline& self, const std::vector<size_t>& outputs,
                          const std::vector<size_t>& parameters) {
        return self.backward(outputs, parameters);
      });
  nb::class_<Check>(module, "Check")
      .def(
          "__call__", [](const Check& self) { self.run(); }, nb::call_guard<Unlocked>());
  module.def("run_known", run_known);
  nb::class_<Call>(module, "Call")
      .def(nb::init<const nb::tuple&, const nb::dict&>())
      .def("key", &Call::key)
      .def("leaves", &Call::leaves)
      .def("device", &Call::device)
      .def_prop_ro("needs_gradient", &Call::needs_gradient)
      .def_prop_ro("gives_tensors", &Call::gives_tensors)
      .def_prop_ro("result_kind", &Call::result_kind)
      .def("given", &Call::given)
      .def("test", &Call::test)
      .def("as_result", &Call::as_result)
      .def("parameters", &Call::parameters)
      .def("bind", &Call::bind)
      .def("run", &Call::run)
      .def("run_padded", &Call::run_padded)
      .def("explain", &Call::explain);
}

}  // namespace detfuse::python
