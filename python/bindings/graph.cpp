#include "csrc/core/graph.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "csrc/c_api/torch_ops.h"
#include "csrc/table/registered.h"
#include "python/bindings/buffer.h"
#include "python/bindings/ops.h"
#include "python/bindings/sizes.h"

namespace detfuse::python {

void bind_graph(nb::module_& module) {
  nb::class_<Value>(module, "Value")
      .def_prop_ro("dtype", [](const Value& self) { return name_of(self.dtype()); })
      .def_prop_ro("rank", &Value::rank)
      .def_prop_ro("is_weak", &Value::is_weak)
      .def_prop_ro("is_uniform", &Value::is_uniform)
      .def_prop_ro("is_counted", &Value::is_counted)
      .def_prop_ro("is_tensor", &Value::is_tensor)
      .def("example", example_of, nb::arg("unknown").none() = nb::none())
      .def("range", range_of)
      .def("symbols", symbols_of)
      .def("constant_integer", &Value::constant_integer)
      .def("constant_real", &Value::constant_real)
      .def("guard", guard)
      .def("specialize", specialize)
      .def("specialize_real", specialize_real);

  nb::class_<List>(module, "List").def_prop_ro("item_rank", &List::item_rank);

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<std::string>())
      .def("input",
           [](Graph& self, std::string name, const Buffer& example) {
             return self.input_like(std::move(name), example.array);
           })
      .def("input_sized", input_sized)
      .def("input_list",
           [](Graph& self, std::string name, const std::vector<Buffer>& example) {
             std::vector<Array> arrays;
             for (const Buffer& item : example) arrays.push_back(item.array);
             return self.input_list_like(std::move(name), arrays);
           })
      .def("integer", &Graph::integer, nb::arg(), nb::arg().none())
      .def("real", &Graph::real, nb::arg(), nb::arg().none())
      .def("sizes", describe_sizes)
      .def("require", &Graph::require)
      .def("set_origin", [](Graph& self, nb::handle calls) { self.set_origin(lines_from(calls)); })
      .def("compile", &Graph::compile);

  module.def("apply", apply_op);
  module.def("op_names", table::names);
  module.def("torch_schemas", [] {
    std::vector<std::string_view> schemas{table::kFusedSchema, table::kFusedBackwardSchema};
    for (const table::NamedOp& op : table::kNamedOps) schemas.emplace_back(op.schema);
    return schemas;
  });
  module.def("claim_torch_ops", detfuse_claim_torch_ops);
}

}  // namespace detfuse::python
