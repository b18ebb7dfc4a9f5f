#pragma once

#include <string>
#include <vector>

#include "ir/core/context.h"

namespace detfuse::scheduler {

/// A Map that must end up in memory.
struct Root {
  const ir::Tensor* tensor = nullptr;
  std::string reason;
  /// Few calls need it, so it shares a group only with others like it.
  bool seldom = false;
};

/// Where a Map's elements are computed.
struct Placement {
  enum class Kind : uint8_t {
    Unused,
    Inline,  ///< At each use.
    Tile,    ///< Once for each tile of its consumer, into local memory.
    Store,   ///< By a kernel of its own.
  };
  Kind kind = Kind::Unused;
  /// Store: why, and the axes to compute it over. Maps of one shape get the same ones, so that
  /// what they have in common is the same expression.
  std::string reason;
  ir::Exprs axes;
};

/// Decides where each Map is computed, and gives a placement for each tensor, by id. It weighs the
/// work that inlining repeats against a trip through memory. Consumers are decided first, so each
/// Map is priced with all of its real uses.
///
///     t[i] = x[i] + 1;     y[i] = t[i] * 2              t is inlined, since it is cheap
///     t[i] = exp(x[i]);    y[i] = t[i - 1] + t[i + 1]   t is tiled: neighbours share its elements
///     t[i] = sum(j, ...);  y[i, k] = t[i] * w[k]        t is stored: each element is used often
std::vector<Placement> place(ir::Context& context, llvm::ArrayRef<Root> roots);

}  // namespace detfuse::scheduler
