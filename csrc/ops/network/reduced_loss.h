#pragma once

#include "csrc/core/builder.h"
#include "csrc/ops/tensor/elementwise.h"
#include "csrc/ops/tensor/reductions.h"

namespace detfuse::detail {

/// `losses` under `reduction`, as `type`. A mean divides by the sum of `weights`, if there are any.
inline Value reduced_loss(const Builder& b, const Value& losses, std::string_view reduction,
                          DType type, const std::optional<Value>& weights = {}) {
  b.option("reduction", reduction, {"none", "sum", "mean"});
  if (reduction == "none") return to(losses, type);
  if (reduction == "sum") return to(sum(losses), type);
  return to(weights ? sum(losses) / sum(*weights) : mean(losses), type);
}

}  // namespace detfuse::detail
