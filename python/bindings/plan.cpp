#include "runtime/explain/plan.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/support/bindings.h"

namespace detfuse::python {
namespace {

const char* name_of(Plan::Buffer::Kind kind) {
  switch (kind) {
    case Plan::Buffer::Kind::Input: return "input";
    case Plan::Buffer::Kind::Output: return "output";
    case Plan::Buffer::Kind::Scratch: return "scratch";
    case Plan::Buffer::Kind::Report: return "report";
  }
  return "";
}

/// Graphviz is run from Python.
nb::object drawing(const char* function) {
  return nb::module_::import_("detfuse._drawing").attr(function);
}

void bind_parts(nb::handle plan) {
  nb::class_<Plan::Buffer>(plan, "Buffer", "An array in the device's memory.")
      .def_ro("name", &Plan::Buffer::name, "No two buffers of a plan have the same.")
      .def_prop_ro(
          "kind", [](const Plan::Buffer& self) { return name_of(self.kind); },
          "'input', 'output', 'scratch', or 'report' for a size from data or a check's outcome.")
      .def_prop_ro(
          "dtype", [](const Plan::Buffer& self) { return detfuse::name_of(self.dtype); },
          "The name of its element type.")
      .def_prop_ro(
          "shape", [](const Plan::Buffer& self) { return nb::tuple(nb::cast(self.shape)); },
          "For a list: its length, and then the largest size of each axis among its items.")
      .def_ro("bytes", &Plan::Buffer::bytes, "Its whole size.")
      .def("__repr__", [](const Plan::Buffer& self) { return "<Buffer " + self.name + ">"; });
  nb::class_<Plan::LibraryCall>(plan, "LibraryCall", "An op that PyTorch runs between kernels.")
      .def_ro("op", &Plan::LibraryCall::op, "PyTorch's name for it.")
      .def_ro("reason", &Plan::LibraryCall::reason, "Why it is not fused.")
      .def_prop_ro(
          "lines", [](const Plan::LibraryCall& self) { return to_python(self.lines); },
          "The line of Python that it is on.")
      .def_ro("position", &Plan::LibraryCall::position, "How many kernels run before it.")
      .def("__repr__", [](const Plan::LibraryCall& self) { return "<call of " + self.op + ">"; });
  nb::class_<Plan::Access>(plan, "Access", "A kernel's reads or writes of one buffer.")
      .def_ro("buffer", &Plan::Access::buffer, "The buffer's name.")
      .def_ro("writes", &Plan::Access::writes, "False for reads.")
      .def_ro("guarded", &Plan::Access::guarded,
              "Whether the kernel tests each index. If not, they are proved to be in range.")
      .def("__repr__", [](const Plan::Access& self) {
        return std::string(self.guarded ? "<guarded " : "<proved ") +
               (self.writes ? "write of " : "read of ") + self.buffer + ">";
      });
}

/// Each of `parts` is a Plan, or the op, the reason and the lines of a library call.
Plan joined(std::string name, const nb::list& parts) {
  Plan whole{.name = std::move(name)};
  for (const nb::handle part : parts) {
    if (nb::isinstance<Plan>(part)) {
      whole.append(nb::cast<const Plan&>(part));
    } else {
      whole.library_calls.push_back({nb::cast<std::string>(part[0]), nb::cast<std::string>(part[1]),
                                     lines_from(part[2]), whole.kernels.size()});
    }
  }
  return whole;
}

}  // namespace

std::vector<SourceLine> lines_from(nb::handle sequence) {
  std::vector<SourceLine> lines;
  for (const nb::handle line : sequence) {
    lines.push_back(
        {nb::cast<std::string>(line[0]), nb::cast<int>(line[1]), nb::cast<std::string>(line[2])});
  }
  return lines;
}

nb::tuple to_python(const std::vector<SourceLine>& lines) {
  const nb::object cls = nb::module_::import_("detfuse.errors").attr("SourceLine");
  nb::list result;
  for (const SourceLine& line : lines) result.append(cls(line.file, line.line, line.function));
  return nb::tuple(result);
}

void bind_plan(nb::module_& module) {
  nb::class_<Plan::Kernel>(module, "Kernel", "One launch of a plan.")
      .def_ro("name", &Plan::Kernel::name, "As profilers show it.")
      .def_ro("source", &Plan::Kernel::source, "Self-contained CUDA C++ or LLVM IR.")
      .def_ro("ops", &Plan::Kernel::ops, "The ops that are fused into it.")
      .def_prop_ro(
          "lines", [](const Plan::Kernel& self) { return to_python(self.lines); },
          "The lines of Python that those ops are on.")
      .def_ro("reason", &Plan::Kernel::reason, "Why it ends where it does.")
      .def_ro("schedule", &Plan::Kernel::schedule, "Its loops, tiles and vector width, in words.")
      .def_ro("blocks", &Plan::Kernel::blocks, "The size of its grid.")
      .def_ro("threads", &Plan::Kernel::threads, "In each block.")
      .def_ro("accesses", &Plan::Kernel::accesses, "Reads come first.")
      .def_ro("input_bytes", &Plan::Kernel::input_bytes, "Of the buffers that it only reads.")
      .def_ro("output_bytes", &Plan::Kernel::output_bytes, "Of the buffers that it writes.")
      .def_ro("local_bytes", &Plan::Kernel::local_bytes,
              "What each block has to itself: shared memory on CUDA, and stack on the CPU.")
      .def("__repr__", [](const Plan::Kernel& self) { return "<Kernel " + self.name + ">"; });

  nb::class_<Plan> plan(module, "Plan", "What a fused function would do for given arguments.");
  bind_parts(plan);
  plan.def_ro("name", &Plan::name, "The function's.")
      .def_ro("target", &Plan::target, "'cpu' or 'sm_NN'.")
      .def_ro("kernels", &Plan::kernels, "One for each launch, in order.")
      .def_ro("library_calls", &Plan::library_calls, "The ops that PyTorch runs, in order.")
      .def_ro("buffers", &Plan::buffers, "Those that the kernels use, in order of first use.")
      .def_ro("checks", &Plan::checks, "The bounds checks that are made at run time.")
      .def_ro("lengths", &Plan::lengths, "The sizes that come from data, and when each is read.")
      .def_ro("scratch_bytes", &Plan::scratch_bytes, "Needed besides inputs and outputs.")
      .def_ro("output_bytes", &Plan::output_bytes, "What a call allocates for its results.")
      .def_ro("index_bits", &Plan::index_bits, "32 where the sizes prove that enough, else 64.")
      .def("to_dot", &Plan::to_dot, "The kernels and their buffers, in Graphviz's language.")
      .def("to_html", &Plan::to_html, "A table, as a fragment of a page.")
      .def(
          "draw", [](nb::handle self, nb::handle path) { drawing("draw")(self, path); },
          nb::arg("path"),
          "Saves a picture as .svg, .png or .pdf, which needs Graphviz; or its source as .dot.")
      .def("_repr_html_", [](nb::handle self) { return drawing("for_notebook")(self); })
      .def("__repr__", &Plan::to_string);
  module.def("join_plans", joined);
}

}  // namespace detfuse::python
