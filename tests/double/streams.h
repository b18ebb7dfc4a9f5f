#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "tests/double/status.h"

namespace cudouble {

constexpr size_t kDeviceMemory = size_t{16} << 30;

struct Context;
struct Stream;

/// It may throw a Fault.
using Work = std::function<void()>;

/// The first `count` pieces of work that a stream was given.
struct Point {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;

  bool reached() const;
  /// Not reached, and followed by only a little work.
  bool is_recent() const;
  /// Runs that work and what it has to follow, and nothing else.
  void reach() const;
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  /// Where it began. Other streams join it by waiting for its events.
  const Stream* origin;
  uint64_t id;
  CUgraph graph;
  std::vector<Work> work = {};
  bool invalidated = false;
};

/// A queue whose work runs as late as it may: only when the host waits for it.
struct Stream : std::enable_shared_from_this<Stream> {
  enum class Kind : uint8_t { Legacy, Blocking, NonBlocking };
  Stream(Context& owner, Kind stream_kind);

  /// Queues `work`, or records it during a capture.
  void submit(Work work, std::vector<Point> after = {});
  /// The end of its work. For the legacy stream, that includes the blocking streams' work.
  Point end();
  /// Refuses `action` during a capture, which that invalidates.
  void forbid_capture(const char* action);

  struct Entry {
    Work work;
    std::vector<Point> after;
  };
  Context& context;
  const Kind kind;
  const uint64_t id;
  std::deque<Entry> queue;
  uint64_t completed = 0;
  /// Whether it has been queried since it was last given work.
  bool polled = false;
  std::shared_ptr<Capture> capture;
};

/// A device's primary context.
struct Context {
  explicit Context(int index) : device(index), legacy(make_stream(Stream::Kind::Legacy)) {}

  std::shared_ptr<Stream> make_stream(Stream::Kind kind);
  /// Runs all queued work.
  void drain();
  /// A blocking stream that is being captured, which rules out any use of the legacy stream.
  Stream* blocking_capture() const;
  /// Refuses with the status of the fault, if there has been one.
  void report_fault() const;

  const int device;
  bool retained = false;
  /// The device's memory, and what the driver holds of it.
  size_t memory_limit = kDeviceMemory;
  size_t module_bytes = 0;
  size_t local_bytes = 0;
  std::optional<Fault> fault;
  /// A destroyed stream stays until its work is done.
  std::vector<std::shared_ptr<Stream>> streams;
  const std::shared_ptr<Stream> legacy;
};

}  // namespace cudouble
