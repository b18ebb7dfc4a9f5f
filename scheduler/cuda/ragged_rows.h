#pragma once

#include <optional>

#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler::cuda {

/// For lists of short rows that are padded to one length, where data says how long each list is. A
/// team of threads takes a list. It computes the real rows element by element, and writes the
/// padding as one run, with the widest stores.
///
///     before:  out[k, j, c] = j < n[k] ? x[at[k, j], c] : 0
///     after:   team k:  out[k, e] = x[...] for e < n[k] * C;  out[k, n[k] * C ...] = 0
///
/// `nest` stores one value in row-major order. Nothing if it does not have that form.
std::optional<Kernel> ragged_rows_kernel(const Group& group, const LoopNest& nest);

}  // namespace detfuse::scheduler::cuda
