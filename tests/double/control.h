// What tests can ask of the driver double, besides the driver API. It is plain C, so that ctypes
// can call it too. The double's libcuda.so.1 exports these symbols, and NVIDIA's does not.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

/// Counts for the process, over all devices, since `cudouble_reset_counters`.
struct CudoubleCounters {
  uint64_t launches;
  /// Calls that block the host until queued work is done, whether or not there was any. Polling a
  /// stream counts once.
  uint64_t host_waits;
  uint64_t copies;
  /// What copies to the host have read of device memory that nothing had written, as
  /// compute-sanitizer's initcheck reports. A fill with 0xFF, detfuse's poison, undoes all writes.
  uint64_t unwritten_bytes_read;
  uint64_t device_allocations;
  uint64_t pinned_allocations;
  uint64_t module_loads;
  /// Calls that reported CUDA_ERROR_OUT_OF_MEMORY.
  uint64_t out_of_memory_reports;
  /// Spent on compiling kernels for the host and running them there, which no GPU would need.
  uint64_t emulation_nanoseconds;
  /// What exists now. A reset leaves these alone.
  uint64_t live_device_bytes;
  uint64_t live_pinned_bytes;
  uint64_t live_modules;
  uint64_t live_events;
  /// Of any kind, since the last reset.
  uint64_t driver_calls;
};

/// One launch. Its accesses are to global memory, and an atomic counts as a store. A request is
/// what one instruction asks for on behalf of a warp, and a sector is an aligned run of 32 bytes.
struct CudoubleProfile {
  char name[128];
  uint64_t blocks;
  uint64_t threads_per_block;
  /// Threads' accesses of 1, 2, 4, 8 and 16 bytes.
  uint64_t loads_by_width[5];
  uint64_t stores_by_width[5];
  /// The bytes that those move. What several threads of one request share counts once.
  uint64_t load_bytes_by_width[5];
  uint64_t store_bytes_by_width[5];
  /// The sectors that each request touches, summed over requests.
  uint64_t load_sectors;
  uint64_t store_sectors;
  /// The fewest that the same requests could touch: the sum of ceil(distinct bytes / 32).
  uint64_t ideal_load_sectors;
  uint64_t ideal_store_sectors;
  /// The sectors that the launch touches at all.
  uint64_t distinct_load_sectors;
  uint64_t distinct_store_sectors;
  /// Loads and stores by all threads, and by the thread that made the most.
  uint64_t accesses;
  uint64_t busiest_thread_accesses;
  /// Those of shared memory, which no other field counts.
  uint64_t shared_accesses;
  uint64_t requests;
  /// A step is a request, or a basic block of the host's code that a warp runs. These count the
  /// steps of all warps, of the block with the most, and of the warp with the most.
  uint64_t steps;
  uint64_t busiest_block_steps;
  uint64_t busiest_warp_steps;
  /// The barriers that all blocks pass.
  uint64_t barriers;
  /// By line number, how often a warp entered the braces that an `if`, `else` or `for` opens at the
  /// end of that line. Later lines than these are not counted.
  uint64_t warp_entries[8192];
};

/// The calls that can be made to report CUDA_ERROR_OUT_OF_MEMORY.
enum CudoubleSite {
  kCudoubleDeviceAllocation,
  kCudoublePinnedAllocation,
  kCudoubleModuleLoad,
  kCudoubleLaunch,
  kCudoubleContextRetain,
  /// Every call but those that undo another: frees, unloads, destructions, pops and changes of the
  /// capture mode. A wait fails after it has waited, and any other call has no effect.
  kCudoubleAnyCall,
};

void cudouble_counters(CudoubleCounters* counters);
void cudouble_reset_counters();

/// Profiles the launches made from now on, and forgets earlier profiles; or stops with 0.
void cudouble_set_profiling(int enabled);
/// Runs all queued work, which is not counted as a wait, and returns the number of profiles.
uint64_t cudouble_profile_count();
/// In the order of launch. Returns 0 if there is no such profile.
int cudouble_profile(uint64_t index, CudoubleProfile* profile);

/// Seeds the order in which blocks and warps run.
void cudouble_set_seed(uint64_t seed);

/// For that long no queued work finishes, as if a slow kernel were ahead of it; 0 ends the stall.
void cudouble_stall(uint64_t milliseconds);

/// Lets `skip` more calls at `site` succeed, then fails the next `count`.
void cudouble_fail(CudoubleSite site, uint64_t skip, uint64_t count);
/// Limits each device's memory to `bytes` beyond what the driver itself holds now; 0 lifts the
/// limit. The driver takes 64 KiB for each module, and keeps local memory for 2,048 threads of the
/// kernel with the largest frame that it has launched.
void cudouble_set_memory_limit(uint64_t bytes);

/// Runs all queued work, and says what fault there has been, or "". The text is valid until this
/// thread's next call.
const char* cudouble_fault();
/// Runs all queued work, then forgets any fault, which on a GPU takes a new process.
void cudouble_clear_fault();

}  // extern "C"
#pragma GCC visibility pop
