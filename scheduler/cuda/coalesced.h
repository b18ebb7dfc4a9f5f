#pragma once

#include <optional>

#include "scheduler/kernel/loop_nest.h"

/// CUDA kernels for streams in which neighbouring threads would not touch neighbouring memory. A
/// block passes what it reads or writes through shared memory, and moves that in whole words.
/// Each function gives a kernel whose `when` is the calls that it suits, or nothing.
namespace detfuse::scheduler {

/// For a nest that reads some fields of short records, or writes records of an odd size.
std::optional<Kernel> record_kernel(const Group& group, Setting& setting);
/// For a gather of rows that are much shorter than a warp.
std::optional<Kernel> short_rows_kernel(const Group& group, Setting& setting);

}  // namespace detfuse::scheduler
