#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "tests/double/compiler.h"
#include "tests/double/control.h"
#include "tests/double/image.h"
#include "tests/double/memory.h"
#include "tests/double/streams.h"

namespace cudouble {

/// From the CUDOUBLE_* environment variables.
struct Settings {
  int driver_version;
  int sm;
  int multiprocessors;
  int devices;
  std::string hidden_symbol;
};
const Settings& settings();

struct Module {
  Context& context;
  Dossier dossier;
  bool loaded = true;
};

struct Function {
  std::shared_ptr<Module> module;
  std::string name;
  int max_threads = 0;
  int local_bytes = 0;
  int shared_bytes = 0;
  int max_dynamic_shared_bytes = 0;
  /// Untraced and traced, each compiled at its first launch.
  std::array<const HostKernel*, 2> compiled = {};
};

struct Event {
  Context& context;
  Point point = {};
  /// Whether it has been queried since it was recorded.
  bool polled = false;
  /// Whether it was last recorded in a capture, and in which.
  bool captured = false;
  std::weak_ptr<Capture> capture = {};
};

struct Graph {
  Context& context;
  std::vector<Work> work = {};
  std::vector<std::shared_ptr<void>> user_objects = {};
};

/// The objects behind one type of handle. As with a real driver, a new object gets the handle of a
/// destroyed one.
template <typename Handle, typename Object>
class Handles {
 public:
  Handle add(std::shared_ptr<Object> object) {
    uintptr_t number = kFirst + objects_.size();
    if (!spare_.empty()) {
      number = spare_.back();
      spare_.pop_back();
    }
    objects_[number] = std::move(object);
    return reinterpret_cast<Handle>(number);
  }
  const std::shared_ptr<Object>& at(Handle handle) const {
    const auto found = objects_.find(reinterpret_cast<uintptr_t>(handle));
    require(found != objects_.end(), CUDA_ERROR_INVALID_HANDLE, "an unknown or destroyed handle");
    return found->second;
  }
  void remove(Handle handle) {
    at(handle);
    spare_.push_back(reinterpret_cast<uintptr_t>(handle));
    objects_.erase(spare_.back());
  }
  size_t size() const { return objects_.size(); }

 private:
  static constexpr uintptr_t kFirst = 0x1000;
  std::map<uintptr_t, std::shared_ptr<Object>> objects_;
  std::vector<uintptr_t> spare_;
};

/// What the driver keeps for each host thread.
struct ThreadState {
  std::vector<Context*> contexts;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  /// By device.
  std::map<int, std::shared_ptr<Stream>> default_streams;
};
ThreadState& this_thread();
/// Whether this thread is in a user object's destructor, which may not call the driver.
inline thread_local bool in_callback = false;

/// All else. One lock covers it, and is held while work runs.
struct Driver {
  using Clock = std::chrono::steady_clock;

  /// This thread's current context, if it has one and that has not faulted.
  Context& context();
  Context& context_of_device(CUdevice device);
  /// The objects behind handles, which must belong to the current context.
  Stream& stream(CUstream handle);
  Event& event(CUevent handle);

  /// Runs work for a call that blocks the host, then reports any fault.
  void wait(const Point& point, bool is_counted = false);
  /// Refuses `action` if a capture that this thread must respect is going on.
  void forbid_unsafe_call(const char* action);
  /// Refuses with CUDA_ERROR_OUT_OF_MEMORY if a test has asked for that.
  void inject(CudoubleSite site);
  /// The same if the current device has less than `bytes` free.
  void require_memory(size_t bytes);

  struct Injection {
    uint64_t skip = 0;
    uint64_t count = 0;
  };

  std::mutex mutex;
  std::deque<Context> contexts;
  Memory memory;
  Handles<CUstream, Stream> streams;
  Handles<CUevent, Event> events;
  Handles<CUmodule, Module> modules;
  Handles<CUfunction, Function> functions;
  Handles<CUgraph, Graph> graphs;
  Handles<CUgraphExec, Graph> executable_graphs;
  Handles<CUuserObject, void> user_objects;

  CudoubleCounters counters{};
  std::map<CudoubleSite, Injection> injections;
  uint64_t seed = 0;
  Clock::time_point stalled_until;
  bool profiling = false;
  std::vector<std::shared_ptr<CudoubleProfile>> profiles;
};

/// cuStreamGetCaptureInfo as CUDA 12.0 has it, which later headers do not declare.
CUresult stream_capture_info(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                             CUgraph* graph, const CUgraphNode** nodes, size_t* count);

/// What cuInit does.
CUresult initialise();

/// Runs the body of a driver call, under the lock, if the driver is in a state to take calls.
CUresult serve(const std::function<void(Driver&)>& body);
/// The same for a call that `kCudoubleAnyCall` does not stop before it begins.
CUresult serve_surely(const std::function<void(Driver&)>& body);

}  // namespace cudouble
