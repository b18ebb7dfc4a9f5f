#pragma once

#include "codegen/translate/translation.h"

/// Finds the comparisons of a loop's Var with a bound that a full iteration need not make in each
/// lane. An iteration whose lanes lie on both sides of such a bound runs as the loop's tail does.
namespace detfuse::codegen {

/// The tests `loop.var < size` in the masks of its Reads. A full iteration passes them all.
ir::Exprs guards_of(const Translation& t, const scheduler::Loop& loop);

/// The tests that say which of several tensors an element comes from, as in a concatenation. Each
/// changes its answer once at most, so a full iteration makes it for its first lane alone.
///
///     before:  y[i] = i < n ? a[i] : b[i - n], with a mask in each lane of both loads
///     after:   if i[0] and i[3] are on one side of n: the same, with one mask for each load
///
/// There are none for a stencil, whose seams lie at the ends of every row.
ir::Exprs seams_of(const Translation& t, const scheduler::Loop& loop);

}  // namespace detfuse::codegen
