#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "csrc/saved/file.h"
#include "csrc/saved/replay.h"
#include "csrc/saved/state.h"
#include "python/bindings/buffer.h"
#include "python/bindings/ops.h"
#include "python/bindings/support/gil.h"

namespace detfuse::python {
namespace {

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes bytes_of(std::string_view view) { return nb::bytes(view.data(), view.size()); }

template <class Work>
auto unlocked(Work work) {
  const Unlocked scope;
  return work();
}

std::vector<Array> arrays_in(const std::vector<Buffer>& buffers) {
  std::vector<Array> arrays;
  for (const Buffer& buffer : buffers) arrays.push_back(buffer.array);
  return arrays;
}

nb::list parameters_of(const Function& function) {
  nb::list parameters;
  for (const auto& [name, kind, rank, dtype] : function.parameters()) {
    parameters.append(nb::make_tuple(name, saved::kKindNames.at(static_cast<size_t>(kind)), rank));
  }
  return parameters;
}

std::vector<Buffer> captured_on(const Function& function, int device) {
  const Unlocked scope;
  std::vector<Buffer> buffers;
  for (const Array& array : function.state().captured_on(device_numbered(device), {})) {
    buffers.push_back({array, /*read_only=*/true});
  }
  return buffers;
}

/// `leaves` are as `Call::leaves` gives them.
Pipeline pipeline_for_leaves(const Function& function, const nb::list& leaves) {
  std::vector<Argument> arguments;
  for (const nb::handle leaf : leaves) {
    if (nb::isinstance<Buffer>(leaf)) {
      arguments.emplace_back(nb::cast<const Buffer&>(leaf).array);
    } else if (nb::isinstance<nb::list>(leaf)) {
      arguments.emplace_back(arrays_in(nb::cast<std::vector<Buffer>>(leaf)));
    } else if (nb::isinstance<nb::float_>(leaf)) {
      arguments.emplace_back(nb::cast<double>(leaf));
    } else {
      arguments.emplace_back(nb::cast<int64_t>(leaf));
    }
  }
  return unlocked([&] { return function.bind(arguments).pipeline; });
}

nb::dict replay_on(const Function& function, Graph& graph, const nb::list& inputs) {
  const table::Arguments arguments = op_arguments(function.name(), inputs);
  const saved::Replayed replayed =
      unlocked([&] { return saved::replay(*function.state().record, graph, arguments); });
  nb::dict values;
  for (const auto& [number, made] : replayed.values) {
    if (const auto* value = std::get_if<Value>(&made)) {
      values[nb::int_(number)] = nb::cast(*value, nb::rv_policy::copy);
    }
  }
  return values;
}

}  // namespace

void bind_saved(nb::module_& module) {
  nb::class_<Function> function(module, "Function");
  function.attr("HEADER_BYTES") = saved::kHeaderBytes;
  function
      .def_static("size_of_file",
                  [](const nb::bytes& header) { return saved::size_of_file(view_of(header)); })
      .def_static("from_record", &Function::from_record, nb::call_guard<Unlocked>())
      .def_static(
          "from_parts",
          [](std::string_view record, std::string_view description,
             const std::vector<Buffer>& captured) {
            const std::vector<Array> arrays = arrays_in(captured);
            return unlocked([&] { return saved::function_of(record, description, arrays); });
          })
      .def_static("from_bytes",
                  [](const nb::bytes& contents, bool trust_kernels) {
                    const std::string_view bytes = view_of(contents);
                    return unlocked([&] { return Function::from_bytes(bytes, {trust_kernels}); });
                  })
      .def_static(
          "load",
          [](const nb::bytes& path, bool trust_kernels) {
            const std::string_view name = view_of(path);
            return unlocked([&] { return load(std::filesystem::path(name), {trust_kernels}); });
          })
      .def_prop_ro("name", &Function::name)
      .def_prop_ro("defers_checks", &Function::defers_checks)
      .def_prop_ro("parameters", parameters_of)
      .def_prop_ro("result_count", [](const Function& self) { return self.results().size(); })
      .def("record_json",
           [](const Function& self) { return bytes_of(saved::json_of(self.state().record->text)); })
      .def("description",
           [](const Function& self) {
             return bytes_of(self.state().file.value_or(saved::Contents()).description);
           })
      .def("captured", captured_on)
      .def_prop_ro("example_pipeline", [](const Function& self) { return self.state().first; })
      .def("pipeline_for", pipeline_for_leaves)
      .def("replay", replay_on)
      .def("to_bytes",
           [](const Function& self, const std::vector<std::string>& targets) {
             return bytes_of(unlocked([&] { return self.to_bytes({targets}); }));
           })
      .def("save", [](const Function& self, const nb::bytes& path,
                      const std::vector<std::string>& targets) {
        const std::string_view name = view_of(path);
        unlocked([&] { self.save(name, {targets}); });
      });
}

}  // namespace detfuse::python
