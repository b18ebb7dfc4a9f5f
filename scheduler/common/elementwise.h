#pragma once

#include <optional>

#include "scheduler/common/backend.h"
#include "scheduler/kernel/loop_nest.h"

/// The elementwise schedule, which suits any group of Maps. Lanes and neighbouring threads take
/// neighbouring elements of the innermost axis, and each element runs its own loops.
///
///     before:  out[y, x] = f(y, x)
///     after:   for each block or thread (y, run):  out[y, run * 4 + 0..3] = f(y, run * 4 + 0..3)
namespace detfuse::scheduler {

Outcome elementwise(const Request& request);

/// The group with its Loads flattened, its axes merged and its short axes unrolled.
LoopNest flat_nest(const Group& group, const Setting& setting);
/// The kernel for a nest that has no axes left.
Kernel one_thread_kernel(const Group& group, const LoopNest& nest);

/// The range [lo, hi) of an axis in which a mask holds, as in a padded image. Outside that range
/// the nest computes something cheaper, so a schedule can give each part a loop of its own.
///
///     before:  for x < n:  out[x] = x < w ? f(x) : 0
///     after:   for x < w:  out[x] = f(x);  for x in [w, n):  out[x] = 0
struct Band {
  ir::Expr lo;
  ir::Expr hi;
  LoopNest inside;
  LoopNest outside;
};

/// The band along `axis` that all the nest's values have, if there is one.
std::optional<Band> band_along(const LoopNest& nest, ir::Expr axis);
/// The band along the innermost axis, if it saves enough to be worth its own loop.
std::optional<Band> find_band(const LoopNest& nest);

}  // namespace detfuse::scheduler
