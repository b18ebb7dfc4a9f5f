#pragma once

#include <exception>
#include <optional>

#include "runtime/compile/loaded_executable.h"
#include "runtime/device/mailbox.h"

namespace detfuse::runtime {

/// The checks of one call, whose outcome will be posted to a mailbox. It holds no device memory.
struct PostedChecks {
  LoadedExecutable loaded;
  std::vector<ir::Number> values;
  ReportParts parts;
  std::shared_ptr<Mailbox> mailbox;
  /// For a captured call, which posts only failures, and may do so until this expires.
  std::optional<std::weak_ptr<void>> graph = {};

  struct News {
    /// Whether nothing more will be posted.
    bool is_final = false;
    std::exception_ptr failure = nullptr;
  };
  /// With no wait and no driver call. A replay's failure is given once.
  News look() const;
};

/// Queues them as runtime/deferred.h says. If their thread then has over 1,024 that are unfinished,
/// it waits for the oldest.
void defer(PostedChecks checks);

/// Throws a failure that is known by now, if this thread is to raise it. It never waits.
void raise_known_failure();

}  // namespace detfuse::runtime
