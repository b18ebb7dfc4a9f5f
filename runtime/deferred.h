#pragma once

#include <functional>

#include "runtime/device.h"

namespace detfuse {

/// Queues the checks of a call that did not wait, for the calling thread. `check` waits for its own
/// stream, and may throw. With 1,024 already queued, it also calls `raise_deferred`. Checks that
/// are left when their thread ends are dropped, and a forked child does not inherit them.
void defer(std::function<void()> check);

/// Runs and clears this thread's queue, and throws the first failure. The later ones are dropped,
/// since they may only follow from it.
void raise_deferred();

/// Waits for the stream, then calls `raise_deferred`.
void synchronize(Device device, Stream stream = {});

}  // namespace detfuse
