#pragma once

#include <string>

#include "scheduler/kernel/kernel.h"

namespace detfuse::codegen {

/// An identifier that says what a kernel does, for profilers: its weightiest ops in program order,
/// and the skeleton that it is part of, as in `df_interpolate_pad` or `df_topk_sort`. Kernels may
/// share one. Op names are users' text, so only their ASCII letters and digits are kept.
std::string kernel_name(const scheduler::Kernel& kernel);

}  // namespace detfuse::codegen
