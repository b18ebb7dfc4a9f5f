#pragma once

#include <memory>

#include "codegen/translate/selector.h"

namespace detfuse::codegen {

/// The CPU's instruction selection, for one kernel. A call runs a range of blocks in a loop. Loads
/// are prefetched where the hardware cannot guess them, and gathers are marked where plain loads
/// and shuffles can do their work.
std::unique_ptr<Selector> make_cpu_selector();

}  // namespace detfuse::codegen
