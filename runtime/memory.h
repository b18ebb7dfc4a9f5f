#pragma once

#include <cstddef>

#include "runtime/device/device.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/stats.h"

/// The public controls of each device's caching allocator.
namespace detfuse {

MemoryStats memory_stats(Device device = {});
void reset_peak_memory(Device device = {});
void set_cache_limit(size_t bytes, Device device = {});

/// Gives the cached memory of every device in use back to the system.
void empty_cache();

}  // namespace detfuse
