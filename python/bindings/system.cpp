#include "runtime/system.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/support/bindings.h"
#include "python/bindings/support/gil.h"
#include "runtime/backends.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/cuda/backend.h"
#include "runtime/cuda/compiler.h"
#include "runtime/deferred.h"
#include "runtime/memory.h"
#include "runtime/pipeline.h"
#include "runtime/support/format.h"
#include "runtime/support/interrupt.h"

namespace detfuse::python {
namespace {

using WithoutGil = nb::call_guard<Unlocked>;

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
  module.def("current_cuda_device", [] { return Device::cuda().index; });
  module.def(
      "synchronize_device",
      [](int device) { runtime::backend_for(device_numbered(device)).synchronize_device(); },
      WithoutGil());
  module.def(
      "synchronize_all",
      [] {
        for (runtime::Backend* backend : runtime::cuda::backends_in_use()) backend->synchronize({});
        raise_deferred();
      },
      WithoutGil());
  nb::class_<CheckScope>(module, "CheckScope", "See runtime/deferred.h.")
      .def(nb::init<>())
      .def("finish", &CheckScope::finish, WithoutGil())
      .def("abandon", &CheckScope::abandon);
  module.def(
      "call_as_guest",
      [](const nb::callable& function) {
        const ScopeGuest guest;
        return function();
      },
      "Open scopes answer for the checks that `function` defers, whichever thread calls it.");
  module.def("print_deferred", print_deferred, WithoutGil());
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

/// Python runs signal handlers on its main thread, and only when asked to.
void let_signals_interrupt() {
  const nb::object main_thread = nb::module_::import_("threading").attr("main_thread")();
  runtime::set_interrupt_check(nb::cast<pthread_t>(main_thread.attr("ident")), [] {
    const Locked locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

}  // namespace

void bind_system(nb::module_& module) {
  let_signals_interrupt();
  bind_statistics(module);
  bind_cuda(module);
  using runtime::DiskCache;
  module.def("cpu_info", [] {
    const runtime::CpuInfo cpu = runtime::cpu_info();
    return nb::make_tuple(cpu.name, cpu.features, cpu.llvm_version, cpu.vector_bytes, cpu.threads);
  });
  module.def("driver_info", [] {
    const runtime::DriverInfo driver = runtime::driver_info();
    nb::list devices;
    for (const auto& [name, sm, bytes] : driver.devices)
      devices.append(nb::make_tuple(name, sm, bytes));
    return nb::make_tuple(driver.major, driver.minor, devices);
  });
  module.attr("NEWEST_CUDA") = runtime::newest_cuda();
  module.def("format_bytes", &runtime::format_bytes);
  module.def("nvrtc_info", [](int driver_major, int sm) {
    const runtime::NvrtcInfo nvrtc = runtime::nvrtc_info(driver_major, sm);
    return nb::make_tuple(nvrtc.version, nvrtc.file, nvrtc.architectures);
  });
  module.def("disk_cache_info", [] {
    const DiskCache cache = DiskCache::from_environment();
    const auto [entries, bytes] = cache.usage();
    return nb::make_tuple(cache.folder(), cache.limit(), entries, bytes);
  });
  module.def("clear_disk_cache", [] { DiskCache::from_environment().clear(); });
}

}  // namespace detfuse::python
