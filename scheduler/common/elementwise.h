#pragma once

#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler {

/// A nest whose values are cheap outside one range of the innermost axis.
struct Band {
  ir::Expr lo;
  ir::Expr hi;
  Nest inside;
  Nest outside;
};

/// The band of a mask on `nest`'s values, if skipping what is outside it pays.
std::optional<Band> find_band(const Nest& nest);

/// The group with its loads flattened, its axes merged and its short axes written out.
Nest stream_nest(const Group& group, const Setting& setting);

/// Lanes and neighbouring threads take neighbouring elements of the innermost axis, and each runs
/// its own loops. It suits any group.
Kernel stream_kernel(const Group& group, Setting& setting);

/// A CPU kernel whose blocks each take a patch of `nest`. `row` gives the statements for one range
/// of the innermost axis, which is at most `max_width` long.
Kernel patch_kernel(const Group& group, const Nest& nest, int64_t max_width,
                    llvm::function_ref<Statements(ir::Expr begin, ir::Expr end)> row);

/// How many neighbouring elements along `axis` a CUDA thread takes, so that its widest access to
/// device memory is 16 bytes.
int cuda_lanes(const Nest& nest, ir::Expr axis);

}  // namespace detfuse::scheduler
