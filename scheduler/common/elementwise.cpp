#include "scheduler/common/elementwise.h"

#include "scheduler/analysis/cost.h"
#include "scheduler/passes/masks.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// A mask splits a loop if that saves this much for each element outside it.
constexpr double kBandCost = 16;

}  // namespace

Outcome elementwise(const Request& request) {
  return request.accept(request.setting.backend.elementwise_kernel(request.group, request.setting));
}

LoopNest flat_nest(const Group& group, const Setting& setting) {
  LoopNest nest(group, setting.flatten(group.values), setting.layouts);
  nest.merge_axes();
  nest.unroll_axes();
  return nest;
}

Kernel one_thread_kernel(const Group& group, const LoopNest& nest) {
  Kernel kernel = new_kernel(group, nest.axes, 1);
  kernel.body = nest.statements();
  kernel.description = "one thread";
  return kernel;
}

std::optional<Band> band_along(const LoopNest& nest, Expr x) {
  Band band{{}, {}, nest, nest};
  Exprs insides;
  Exprs outsides;
  for (const Expr value : nest.values()) {
    const std::optional<Masked> masked = split_by_mask(value, x);
    if (!masked || (band.lo && (band.lo != masked->lo || band.hi != masked->hi)))
      return std::nullopt;
    band.lo = masked->lo;
    band.hi = masked->hi;
    insides.push_back(masked->inside);
    outsides.push_back(masked->outside);
  }
  band.inside.set_values(insides);
  band.outside.set_values(outsides);
  return band;
}

std::optional<Band> find_band(const LoopNest& nest) {
  const Expr x = nest.axes.back();
  const auto cost = [&](const LoopNest& part) {
    return nominal_cost(part.values(), nest.axes,
                        [x](Expr e) { return e.uses(x) ? weight_of(e) : 0; });
  };
  std::optional<Band> band = band_along(nest, x);
  return band && cost(band->inside) >= 2 * cost(band->outside) + kBandCost ? band : std::nullopt;
}

}  // namespace detfuse::scheduler
