#include "tests/double/driver.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace cudouble {
namespace {

std::atomic<pid_t> initialised_in = 0;
std::atomic<bool> shut_down = false;

const char* variable(const char* name, const char* fallback) {
  const char* const value = std::getenv(name);
  return value ? value : fallback;
}

Driver& instance() {
  static Driver* const driver = [] {
    auto* const made = new Driver;
    for (int device = 0; device < settings().devices; ++device) made->contexts.emplace_back(device);
    made->seed = std::strtoull(variable("CUDOUBLE_SEED", "0"), nullptr, 10);
    return made;
  }();
  return *driver;
}

/// The driver, locked for the rest of a statement or scope.
struct Locked {
  Driver* operator->() const { return &instance(); }
  std::lock_guard<std::mutex> lock{instance().mutex};
};

}  // namespace

const Settings& settings() {
  static const auto* const values =
      new Settings{.driver_version = std::atoi(variable("CUDOUBLE_DRIVER_VERSION", "13000")),
                   .sm = std::atoi(variable("CUDOUBLE_SM", "90")),
                   .multiprocessors = std::atoi(variable("CUDOUBLE_MULTIPROCESSORS", "132")),
                   .devices = std::atoi(variable("CUDOUBLE_DEVICES", "2")),
                   .hidden_symbol = variable("CUDOUBLE_HIDE", "")};
  return *values;
}

// A key's value outlasts the thread's own objects and, on the main thread, the handlers of `exit`.
// They may all call a real driver.
ThreadState& this_thread() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, [](void* state) { delete static_cast<ThreadState*>(state); });
    return made;
  }();
  if (!pthread_getspecific(key)) pthread_setspecific(key, new ThreadState);
  return *static_cast<ThreadState*>(pthread_getspecific(key));
}

Context& Driver::context() {
  require(!this_thread().contexts.empty(), CUDA_ERROR_INVALID_CONTEXT,
          "this thread has no current context");
  Context& current = *this_thread().contexts.back();
  current.report_fault();
  return current;
}

Context& Driver::context_of_device(CUdevice device) {
  require(device >= 0 && device < std::ssize(contexts), CUDA_ERROR_INVALID_DEVICE,
          "no such device");
  return contexts[device];
}

Stream& Driver::stream(CUstream handle) {
  Context& current = context();
  if (!handle || handle == CU_STREAM_LEGACY) return *current.legacy;
  if (handle == CU_STREAM_PER_THREAD) {
    std::shared_ptr<Stream>& own = this_thread().default_streams[current.device];
    if (!own) own = current.make_stream(Stream::Kind::Blocking);
    return *own;
  }
  Stream& found = *streams.at(handle);
  require(&found.context == &current, CUDA_ERROR_INVALID_HANDLE, "a stream of another context");
  return found;
}

Event& Driver::event(CUevent handle) {
  Event& found = *events.at(handle);
  require(&found.context == &context(), CUDA_ERROR_INVALID_HANDLE, "an event of another context");
  return found;
}

void Driver::wait(const Point& point, bool is_counted) {
  if (!is_counted) ++counters.host_waits;
  if (!point.reached()) std::this_thread::sleep_until(stalled_until);
  point.reach();
  context();
  inject(kCudoubleAnyCall);
}

void Driver::forbid_unsafe_call(const char* action) {
  const CUstreamCaptureMode mode = this_thread().capture_mode;
  if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const Context& each : contexts) {
    for (const auto& stream : each.streams) {
      if (!stream->capture || stream->capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
      const bool both_global =
          mode == CU_STREAM_CAPTURE_MODE_GLOBAL && stream->capture->mode == mode;
      if (both_global || stream->capture->thread == std::this_thread::get_id()) {
        stream->forbid_capture(action);
      }
    }
  }
}

void Driver::inject(CudoubleSite site) {
  Injection& injection = injections[site];
  if (injection.skip > 0) {
    --injection.skip;
  } else if (injection.count > 0) {
    --injection.count;
    throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
  }
}

void Driver::require_memory(size_t bytes) {
  const Context& current = context();
  const size_t used =
      memory.bytes_in_use(current.device) + current.module_bytes + current.local_bytes;
  if (bytes > current.memory_limit - std::min(used, current.memory_limit)) {
    throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
  }
}

CUresult initialise() {
  if (settings().devices == 0) return CUDA_ERROR_NO_DEVICE;
  if (pid_t none = 0; initialised_in.compare_exchange_strong(none, getpid())) {
    std::atexit([] { shut_down = true; });
  }
  return serve([](Driver&) {});
}

CUresult serve(const std::function<void(Driver&)>& body) {
  return serve_surely([&](Driver& driver) {
    driver.inject(kCudoubleAnyCall);
    body(driver);
  });
}

CUresult serve_surely(const std::function<void(Driver&)>& body) {
  if (initialised_in != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  if (shut_down) return CUDA_ERROR_DEINITIALIZED;
  if (in_callback) {
    std::fputs("cudouble: a user object's destructor called the driver\n", stderr);
    std::abort();
  }
  const Locked driver;
  try {
    ++driver->counters.driver_calls;
    body(instance());
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    if (!refusal.reason.empty()) std::fprintf(stderr, "cudouble: %s\n", refusal.reason.c_str());
    if (refusal.status == CUDA_ERROR_OUT_OF_MEMORY) ++driver->counters.out_of_memory_reports;
    return refusal.status;
  }
}

}  // namespace cudouble

using cudouble::Locked;

void cudouble_counters(CudoubleCounters* counters) {
  const Locked driver;
  *counters = driver->counters;
  for (const cudouble::Context& context : driver->contexts) {
    counters->live_device_bytes += driver->memory.bytes_in_use(context.device);
  }
  counters->live_pinned_bytes = driver->memory.bytes_in_use(cudouble::Memory::kHost);
  counters->live_modules = driver->modules.size();
  counters->live_events = driver->events.size();
}

void cudouble_reset_counters() { Locked()->counters = {}; }

void cudouble_set_profiling(int enabled) {
  const Locked driver;
  driver->profiling = enabled != 0;
  if (enabled) driver->profiles.clear();
}

uint64_t cudouble_profile_count() {
  const Locked driver;
  for (cudouble::Context& context : driver->contexts) context.drain();
  return driver->profiles.size();
}

int cudouble_profile(uint64_t index, CudoubleProfile* profile) {
  const Locked driver;
  if (index >= driver->profiles.size()) return 0;
  *profile = *driver->profiles[index];
  return 1;
}

void cudouble_set_seed(uint64_t seed) { Locked()->seed = seed; }

void cudouble_stall(uint64_t milliseconds) {
  Locked()->stalled_until =
      cudouble::Driver::Clock::now() + std::chrono::milliseconds(milliseconds);
}

void cudouble_fail(CudoubleSite site, uint64_t skip, uint64_t count) {
  const Locked driver;
  driver->injections[site] = {skip, count};
}

void cudouble_set_memory_limit(uint64_t bytes) {
  const Locked driver;
  for (cudouble::Context& context : driver->contexts) {
    context.memory_limit =
        bytes == 0 ? cudouble::kDeviceMemory : bytes + context.module_bytes + context.local_bytes;
  }
}

const char* cudouble_fault() {
  static thread_local std::string reason;
  reason.clear();
  const Locked driver;
  for (cudouble::Context& context : driver->contexts) {
    context.drain();
    if (context.fault) reason = context.fault->reason;
  }
  return reason.c_str();
}

void cudouble_clear_fault() {
  const Locked driver;
  for (cudouble::Context& context : driver->contexts) {
    context.drain();
    context.fault.reset();
  }
}
