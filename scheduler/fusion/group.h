#pragma once

#include <string>
#include <vector>

#include "ir/core/tensor.h"

namespace detfuse::scheduler {

/// Stages that are computed together, which is what fusion makes and what a schedule takes. For
/// Maps it reads `outputs[i][indices...] = values[i]`, for all values of `axes`.
struct Group {
  /// In the order in which to visit them, outermost first.
  ir::Exprs axes;
  /// `axes`, in the order of the outputs' own.
  ir::Exprs indices;
  std::vector<const ir::Tensor*> outputs;
  /// Their Loads are of tensors in memory only.
  ir::Exprs values;

  /// The same values, but with Loads left in of the Maps in `tiles`, which had best be computed
  /// once for each tile of this group. Empty if there are none.
  ir::Exprs tiled_values;
  std::vector<const ir::Tensor*> tiles;

  /// If set, the one output is this Scatter, Sort, Scan or Suppress, and `values` are its operands.
  /// Scatters that `share_items` are all outputs, with their operands end to end.
  const ir::Tensor* stage = nullptr;

  /// The stages that it computes, inlined ones too, in program order; and why it is stored.
  std::vector<const ir::Tensor*> stages;
  std::string reason;

  ir::Context& context() const { return *values[0]->context; }
};

}  // namespace detfuse::scheduler
