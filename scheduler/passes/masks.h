#pragma once

#include <optional>

#include "ir/core/expr.h"

/// Turns masks into loop bounds, so that the steps which they rule out are never visited.
///
///     before:  sum(j < n, lo <= j && j < hi ? x[j] : 0)
///     after:   sum(j in [max(lo, 0), min(hi, n)), x[j])
namespace detfuse::scheduler {

/// An expression that is `inside` while a Var is in [lo, hi), and `outside` elsewhere in its range.
struct Masked {
  ir::Expr lo;
  ir::Expr hi;
  ir::Expr inside;
  ir::Expr outside;
};

/// Takes apart a Select or a conjunction, by the conjuncts that compare `var` with what does not
/// depend on it, and those that do not depend on it at all. Nothing if there are none.
std::optional<Masked> split_by_mask(ir::Expr e, ir::Expr var);

/// Whether a mask limits the values of `var` at which `term` is other than its combiner's identity.
///
/// Such a mask compares the index, or a float that rises with it, with what does not depend on it.
/// It is found under casts, sums, other masks and inner loops.
bool has_bounding_mask(ir::Term term, ir::Expr var);

/// `term` combined over just the part of `var`'s range that its masks allow, with those masks taken
/// as true. The loop is empty where a mask that does not depend on `var` fails. Null if there are
/// no masks of either kind.
ir::Expr reduce_within_masks(ir::Term term, ir::Expr var);

/// `e`, for use only where `condition` holds: its outermost loops are empty elsewhere. A loop that
/// this would keep from being hoisted, or that `condition` itself needs, stays as it is.
ir::Expr skip_loops_unless(ir::Expr condition, ir::Expr e);

}  // namespace detfuse::scheduler
