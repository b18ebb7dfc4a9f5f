#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "ir/error.h"
#include "python/bindings/bindings.h"
#include "python/bindings/gil.h"
#include "runtime/backend.h"
#include "runtime/cuda/backend.h"
#include "runtime/cuda_compiler.h"
#include "runtime/deferred.h"
#include "runtime/memory.h"
#include "runtime/pipeline.h"

namespace detfuse::python {
namespace {

using WithoutGil = nb::call_guard<Unlocked>;

/// Raises the class of that name in the module `errors`.
void raise(nb::handle errors, const char* name, const Error& error) {
  // A message may quote a path or a compiler's log, which need not be UTF-8.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
  const nb::object exception = errors.attr(name)(message);
  if (error.origin) {
    nb::module_::import_("detfuse._origin")
        .attr("point_at_origin")(exception, to_python(*error.origin));
  }
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

void translate(const std::exception_ptr& exception, void* payload) {
  const nb::handle errors(static_cast<PyObject*>(payload));
  try {
    std::rethrow_exception(exception);
  } catch (const BoundsError& error) {
    raise(errors, "BoundsError", error);
  } catch (const ShapeError& error) {
    raise(errors, "ShapeError", error);
  } catch (const DTypeError& error) {
    raise(errors, "DTypeError", error);
  } catch (const ArgumentError& error) {
    raise(errors, "ArgumentError", error);
  } catch (const GradientError& error) {
    raise(errors, "GradientError", error);
  } catch (const OutOfMemoryError& error) {
    raise(errors, "OutOfMemoryError", error);
  } catch (const DeviceError& error) {
    raise(errors, "DeviceError", error);
  } catch (const Error& error) {
    raise(errors, "InternalError", error);
  }
}

void bind_statistics(nb::module_& module) {
  module.def("stats", [] {
    const Stats counts = stats();
    return nb::make_tuple(counts.compilations, counts.calls, counts.launches);
  });
  module.def("memory_stats", [](int device) {
    const MemoryStats memory = memory_stats(device_numbered(device));
    return nb::make_tuple(memory.bytes_in_use, memory.peak_bytes_in_use, memory.bytes_cached,
                          memory.cache_limit, memory.allocations, memory.cache_hits);
  });
  module.def("reset_peak_memory", [](int device) { reset_peak_memory(device_numbered(device)); });
  module.def(
      "set_cache_limit",
      [](size_t bytes, int device) { set_cache_limit(bytes, device_numbered(device)); },
      WithoutGil());
  module.def("empty_cache", empty_cache, WithoutGil());
}

void bind_cuda(nb::module_& module) {
  module.def("cuda_device_count", cuda_device_count, WithoutGil());
  module.def(
      "synchronize", [](int device) { synchronize(device_numbered(device)); }, WithoutGil());
  module.def(
      "synchronize_all",
      [] {
        for (runtime::Backend* backend : runtime::cuda::backends_in_use()) backend->synchronize({});
        raise_deferred();
      },
      WithoutGil());
  module.def("add_nvrtc_search_folder", [](const nb::bytes& folder) {
    add_nvrtc_search_folder({folder.c_str(), folder.size()});
  });
  module.def("nvrtc_version", nvrtc_version);
  module.def("compile_cuda", [](const std::string& source, const std::string& target) {
    const CompiledCuda result = [&] {
      const Unlocked unlocked;
      return compile_cuda(source, target);
    }();
    return nb::make_tuple(nb::bytes(result.cubin.data(), result.cubin.size()), result.ptx,
                          result.log, result.registers, result.stack_bytes,
                          result.spill_store_bytes + result.spill_load_bytes, result.shared_bytes);
  });
}

}  // namespace

DType dtype_named(std::string_view name) {
  for (auto type = DType::Bool; type <= DType::Float64;
       type = static_cast<DType>(static_cast<int>(type) + 1)) {
    if (name_of(type) == name) return type;
  }
  internal_error("no element type is named " + std::string(name));
}

}  // namespace detfuse::python

NB_MODULE(_core, module) {
  using namespace detfuse::python;
  // Traces live as long as their functions, which is often past the interpreter's last collection.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate,
                                    nb::module_::import_("detfuse.errors").release().ptr());
  module.attr("__version__") = DETFUSE_VERSION;
  bind_plan(module);
  bind_statistics(module);
  bind_cuda(module);
  bind_buffer(module);
  bind_call(module);
  bind_graph(module);
  bind_system(module);
  bind_torch_memory(module);
}
