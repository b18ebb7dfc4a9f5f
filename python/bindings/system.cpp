#include "runtime/system.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/bindings.h"
#include "runtime/allocator.h"
#include "runtime/disk_cache.h"

namespace detfuse::python {

void bind_system(nb::module_& module) {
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
  module.def("nvrtc_info", [](int driver_major) {
    const runtime::NvrtcInfo nvrtc = runtime::nvrtc_info(driver_major);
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
