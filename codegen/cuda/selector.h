#pragma once

#include <memory>

#include "codegen/translate/selector.h"

namespace detfuse::codegen {

/// CUDA's instruction selection, for one kernel. A thread's lanes are separate registers, so each
/// distinct lane costs and no mask is free. On the other hand a thread can skip work at no cost.
std::unique_ptr<Selector> make_cuda_selector();

}  // namespace detfuse::codegen
