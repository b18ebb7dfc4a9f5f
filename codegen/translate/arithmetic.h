#pragma once

#include "codegen/translate/translation.h"

namespace detfuse::codegen {

/// Translates a node that neither reads memory nor runs a loop. Most become one instruction, or one
/// pseudo-instruction that carries what the node's ranges say about it.
Value translate_arithmetic(Translation& t, ir::Expr e);

/// min(hi, max(lo, int32(x))) with a small constant `lo`, the way a coordinate becomes an index.
struct ClampedCast {
  ir::Expr x;
  ir::Expr lo;
  ir::Expr hi;
};
std::optional<ClampedCast> match_clamped_cast(const Translation& t, ir::Expr e);
/// Clamps first and converts then, which leaves the conversion no special case.
Value translate_clamped_cast(Translation& t, const ClampedCast& cast);

}  // namespace detfuse::codegen
