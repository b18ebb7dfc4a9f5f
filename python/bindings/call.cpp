#include "python/bindings/call.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "python/bindings/cuda/upload.h"
#include "python/bindings/support/gil.h"
#include "runtime/compile/signature.h"

namespace detfuse::python {
namespace {

nb::object as_python(const Array& array) { return nb::cast(Buffer{array}); }
nb::object as_python(int64_t value) { return nb::int_(value); }
nb::object as_python(double value) { return nb::float_(value); }
nb::object as_python(const std::vector<Array>& arrays) {
  nb::list items;
  for (const Array& array : arrays) items.append(as_python(array));
  return items;
}

/// `next_object` gives the caller's object for each of the argument's arrays in turn.
nb::object as_given(const Argument& argument, llvm::function_ref<nb::object()> next_object) {
  if (std::holds_alternative<Array>(argument)) return next_object();
  const auto* arrays = std::get_if<std::vector<Array>>(&argument);
  if (!arrays) return std::visit([](const auto& value) { return as_python(value); }, argument);
  nb::list items;
  for (size_t i = 0; i < arrays->size(); ++i) items.append(next_object());
  return items;
}

/// `link` of `detfuse.torch._autograd`, which is never freed.
nb::handle autograd_link() {
  // The GIL guards this. A static initialiser's lock could deadlock with it.
  static nb::handle link;
  if (!link)
    link = nb::object(nb::module_::import_("detfuse.torch._autograd").attr("link")).release();
  return link;
}

/// The outputs of a call that is bound to `pipeline`, with gradients if it needs any. That uses the
/// call up.
nb::object finish(Call& call, nb::handle pipeline, bool defer_checks) {
  nb::tuple outputs = call.run(nb::cast<const Pipeline&>(pipeline), defer_checks);
  if (!call.needs_gradient()) return outputs;
  return autograd_link()(nb::cast(std::move(call)), pipeline, outputs);
}

/// The usual call in one step from Python, since each further one would add 2% to a small call.
/// Gives its result, or else the Call, for `Fused` to go on with. `traces` is as there. For a
/// padded function, `run_padded` takes over once the call is bound to a trace.
nb::object run_known(nb::handle function, const nb::tuple& args, const nb::dict& kwargs,
                     const nb::dict& traces, bool defer_checks, nb::handle run_padded) {
  Call call(args, kwargs);
  const nb::object known = traces.get(call.key(), nb::none());
  if (known.is_none()) return nb::cast(std::move(call));
  for (const nb::handle trace : nb::borrow<nb::tuple>(known)) {
    const auto field = [&](Py_ssize_t position) {
      return nb::handle(PyTuple_GetItem(trace.ptr(), position));
    };
    enum : uint8_t { kPipeline, kLengths, kGuard, kDevice, kAssemble, kParts };
    const nb::object captured = call.test(nb::cast<const Guard&>(field(kGuard)), function);
    if (!PyTuple_Check(captured.ptr())) continue;
    if (!field(kParts).is_none()) break;
    if (call.bind(nb::cast<const Pipeline&>(field(kPipeline)),
                  nb::borrow<nb::tuple>(field(kLengths)), nb::borrow<nb::tuple>(captured),
                  nb::cast<int>(field(kDevice)))) {
      if (!run_padded.is_none()) return run_padded(nb::cast(std::move(call)), trace);
      return field(kAssemble)(finish(call, field(kPipeline), defer_checks));
    }
  }
  return nb::cast(std::move(call));
}

/// Runs `pipeline`, which is that of `backward`. Autograd may follow it in turn.
nb::object run_backward(const Backward& backward, nb::handle pipeline, const Kept& kept,
                        const nb::tuple& saved, const nb::list& grads) {
  Call call(backward, kept, saved, grads);
  return finish(call, pipeline, false);
}

}  // namespace

nb::tuple Call::key() const {
  return tuple_of(tokens_.size(), [&](size_t i) { return tokens_[i]; });
}

nb::list Call::leaves() const {
  nb::list result;
  for (const Argument& leaf : std::span(leaves_).first(leaf_count_)) {
    std::visit([&](const auto& value) { result.append(as_python(value)); }, leaf);
  }
  return result;
}

nb::object Call::given(size_t leaf) const {
  for (const auto& [position, object] : other_objects_) {
    if (position == leaf) return object;
  }
  if (leaf >= leaf_count_) throw nb::index_error();
  size_t next = 0;
  for (size_t i = 0; i < leaf; ++i) next += runtime::arrays_of(leaves_[i]).size();
  return as_given(leaves_[leaf], [&] { return arrays_[next++].object; });
}

nb::list Call::parameters(const nb::tuple& captured) const {
  size_t next = 0;
  nb::list result;
  const std::span<const Argument> all = arguments();
  for (const Argument& argument : all.first(all.size() - captured.size())) {
    result.append(as_given(argument, [&] { return arrays_[next++].object; }));
  }
  result.extend(captured);
  return result;
}

bool Call::bind(const Pipeline& pipeline, const nb::tuple& lengths, const nb::tuple& captured,
                int device_number) {
  const Device device = device_numbered(device_number);
  options_.device = device;
  leaves_.resize(leaf_count_);
  arrays_.resize(array_count_);
  is_spread_ = !lengths.empty();
  if (is_spread_ && !spread(lengths)) return false;
  std::vector<Argument>& all = is_spread_ ? spread_ : leaves_;
  const size_t first = all.size();
  all.reserve(first + captured.size());
  for (const nb::handle object : captured) all.push_back(take_captured(object));
  Given* next = arrays_.data() + array_count_;
  for (Argument& argument : std::span(all).subspan(first)) {
    auto* const array = std::get_if<Array>(&argument);
    if (array == nullptr) continue;
    if (upload_if_on_host(*array, device, options_)) next->is_foreign = true;
    ++next;
  }
  return pipeline.accepts(all);
}

bool Call::spread(const nb::tuple& lengths) {
  spread_.clear();
  spread_.reserve(leaf_count_ + array_count_);
  for (size_t leaf = 0; leaf < leaf_count_; ++leaf) {
    const auto length = nb::cast<size_t>(lengths[leaf]);
    if (length == 0) {
      spread_.push_back(leaves_[leaf]);
      continue;
    }
    const auto& items = std::get<std::vector<Array>>(leaves_[leaf]);
    if (items.size() != length) return false;
    spread_.insert(spread_.end(), items.begin(), items.end());
  }
  return true;
}

nb::tuple Call::run(const Pipeline& pipeline, bool defer_checks) {
  options_.defer_checks = defer_checks;
  std::vector<Array> outputs;
  {
    const Unlocked unlocked;
    outputs = pipeline.run(arguments(), options_);
  }
  return export_all(std::move(outputs));
}

nb::object Call::run_padded(const Pipeline& pipeline) const {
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

Plan Call::explain(const Pipeline& pipeline, std::string_view target, bool padded) const {
  const Unlocked unlocked;
  return pipeline.explain(arguments(), target, padded);
}

nb::tuple Call::export_all(std::vector<Array> arrays) const {
  return tuple_of(arrays.size(),
                  [&](size_t i) { return export_array(std::move(arrays[i]), result_kind_); });
}

void bind_call(nb::module_& module) {
  bind_guard(module);
  nb::class_<Backward>(module, "Backward", "See runtime/pipeline.h.")
      .def_ro("pipeline", &Backward::pipeline, nb::rv_policy::copy)
      .def_ro("outputs", &Backward::outputs)
      .def_ro("parameters", &Backward::parameters)
      .def_ro("reads", &Backward::reads);
  nb::class_<Pipeline>(module, "Pipeline", "A compiled graph, which Call runs.", nb::dynamic_attr(),
                       nb::is_weak_referenceable())
      .def("backward", [](const Pipeline& self, const std::vector<size_t>& outputs,
                          const std::vector<size_t>& parameters) {
        return self.backward(outputs, parameters);
      });
  nb::class_<Check>(module, "Check")
      .def(
          "__call__", [](const Check& self) { self.run(); }, nb::call_guard<Unlocked>());
  const nb::class_<Kept> kept(module, "Kept");
  module.def("run_known", run_known, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  module.def("run_backward", run_backward);
  nb::class_<Call>(module, "Call")
      .def(nb::init<const nb::tuple&, const nb::dict&>())
      .def("key", &Call::key)
      .def("leaves", &Call::leaves)
      .def("device", &Call::device)
      .def_prop_ro("gives_tensors", &Call::gives_tensors)
      .def_prop_ro("result_kind", &Call::result_kind)
      .def("given", &Call::given)
      .def("test", &Call::test)
      .def("as_result", &Call::as_result)
      .def("parameters", &Call::parameters)
      .def("bind", &Call::bind)
      .def("run", &Call::run)
      .def("run_padded", &Call::run_padded)
      .def("explain", &Call::explain)
      .def_prop_ro("needs_gradient", &Call::needs_gradient)
      .def("followed", &Call::followed)
      .def("keep", &Call::keep, nb::arg().none())
      .def("device_if_mixed", &Call::device_if_mixed);
}

}  // namespace detfuse::python
