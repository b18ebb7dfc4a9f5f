#include "scheduler/common/suppress.h"

namespace detfuse::scheduler {

using namespace ir;

Suppressor::Suppressor(const Group& group, Setting& setting)
    : group_(group),
      setting_(setting),
      context_(setting.context),
      out_(group.stage),
      segments_(group.axes.begin(), group.axes.end() - 2),
      i_(group.axes.end()[-2]),
      j_(group.axes.back()),
      zero_(context_.integer(0)),
      limit_(max(out_->shape.back(), 0)),
      segment_(ravel(context_, segments_, out_->shape)),
      tiles_(j_, context_.integer(kTileCandidates)) {}

Expr Suppressor::kept_at(Expr place) const {
  return clamp(read(out_, entry(place)), zero_, j_[1] - 1);
}

Expr Suppressor::alive_at(Expr slot) const { return ne(read(alive_, slot), 0); }

Store Suppressor::set_alive_at(Expr slot, Expr value) const {
  return {alive_, slot, {cast(value, DType::Int32)}, {}};
}

Separation Suppressor::flat_separation() const {
  Separation separation(group_.values, group_.axes);
  separation.rewrite([&](Expr e) { return setting_.flatten(e)[0]; });
  return separation;
}

}  // namespace detfuse::scheduler
