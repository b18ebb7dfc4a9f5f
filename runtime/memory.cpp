#include "runtime/memory.h"

#include "runtime/backends.h"
#include "runtime/memory/caching_allocator.h"

namespace detfuse {

MemoryStats memory_stats(Device device) { return runtime::backend_for(device).allocator().stats(); }

void reset_peak_memory(Device device) { runtime::backend_for(device).allocator().reset_peak(); }

void set_cache_limit(size_t bytes, Device device) {
  runtime::backend_for(device).allocator().set_cache_limit(bytes);
}

void empty_cache() {
  for (runtime::Backend* backend : runtime::backends_in_use()) backend->trim();
}

}  // namespace detfuse
