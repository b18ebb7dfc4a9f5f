#include "scheduler/fusion/row_fusion.h"

#include <set>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// This bounds the size of the kernel.
constexpr size_t kMaxMembers = 8;

/// A shorter reduction is not worth sharing out.
constexpr double kLeastTrips = 8;

bool runs_along_memory(Expr loop, Expr x, const Layouts& layouts) {
  int along = 0;
  for (const Expr e : nodes_of(loop)) {
    if (!e.is(Op::Load) || !e.uses(loop[0]) || !e.uses(x)) continue;
    const auto near = [&](Expr var) {
      const int64_t step = std::abs(layouts.step(e, var).value_or(0));
      return step > 0 && step <= 8 ? step : INT64_MAX;
    };
    along += near(loop[0]) < near(x) ? 1 : -1;
  }
  return along > 0;
}

Exprs longer_than_one(llvm::ArrayRef<Expr> axes) {
  Exprs some(axes.begin(), axes.end());
  llvm::erase_if(some, [](Expr axis) { return axis[1].equals(1); });
  return some;
}

class RowFuser {
 public:
  RowFuser(llvm::ArrayRef<Group> groups, llvm::ArrayRef<const Tensor*> kept, const Layouts& layouts)
      : groups_(groups), layouts_(layouts) {
    for (const Tensor* tensor : kept) readers_[tensor].insert(groups.size());
    for (size_t i = 0; i < groups.size(); ++i) {
      for (const Tensor* output : groups[i].outputs) writers_[output] = i;
      for (const Expr e : nodes_of(groups[i].values)) {
        if (!e.is(Op::Load)) continue;
        readers_[e->tensor].insert(i);
        for (const Tensor* item : e->tensor->items) readers_[item].insert(groups.size());
      }
    }
  }

  std::optional<RowFusion> ending_in(size_t consumer) const {
    const Group& group = groups_[consumer];
    if (!is_plain(group) || group.axes.size() < 2 || group.axes.back()[1].equals(1) ||
        llvm::any_of(group.values, [](Expr e) { return e->has_loop; })) {
      return std::nullopt;
    }
    RowFusion fusion{{consumer}, group, le(group.axes.back()[1], kMaxFusedRow)};
    // Later groups first, so that all of a reduction's readers have been taken before it is.
    for (size_t below = consumer; fusion.members.size() < kMaxMembers;) {
      std::optional<size_t> next;
      for (const Expr e : nodes_of(fusion.group.values)) {
        const auto found = e.is(Op::Load) ? writers_.find(e->tensor) : writers_.end();
        if (found != writers_.end() && found->second < below)
          next = std::max(next, {found->second});
      }
      if (!next) break;
      absorb(fusion, below = *next);
    }
    return fusion.members.size() > 1 ? std::optional(fusion) : std::nullopt;
  }

 private:
  static bool is_plain(const Group& group) { return !group.stage && group.tiles.empty(); }

  void absorb(RowFusion& fusion, size_t position) const {
    const Group& producer = groups_[position];
    const Expr length = fusion.group.axes.back()[1];
    const Exprs rows = longer_than_one(llvm::ArrayRef<Expr>(fusion.group.axes).drop_back());
    const Exprs own = longer_than_one(producer.axes);
    const Exprs loops = outer_reductions(producer.values, producer.axes);
    const auto spans_row = [&](Expr loop) { return loop[0][0].equals(0) && loop[0][1] == length; };
    const auto is_member = [&](size_t i) { return llvm::is_contained(fusion.members, i); };
    const auto is_private = [&](const Tensor* t) {
      return llvm::all_of(readers_.lookup(t), is_member);
    };
    if (!is_plain(producer) || shape_of(own) != shape_of(rows) || !llvm::all_of(loops, spans_row) ||
        !llvm::all_of(producer.outputs, is_private) || !reduces_rows(producer, layouts_)) {
      return;
    }

    Exprs at;
    for (const Expr axis : producer.axes) {
      at.push_back(axis[1].equals(1) ? literal(axis, 0)
                                     : rows[llvm::find(own, axis) - own.begin()]);
    }
    const Exprs values = substitute(producer.values, producer.axes, at);
    bool in_place = true;
    Rewriter inline_rows(*length->context, [&](Expr e, Rewriter&) {
      const auto output = llvm::find(producer.outputs, e->tensor);
      if (!e.is(Op::Load) || output == producer.outputs.end()) return Expr();
      for (size_t axis = 0; axis < at.size(); ++axis) {
        in_place &= e[axis] == at[axis] || (at[axis].equals(0) && e[axis]->range.within({0, 0}));
      }
      in_place &= Access(e).mask.equals(1);
      return values[output - producer.outputs.begin()];
    });
    const Exprs fused = inline_rows(fusion.group.values);
    if (!in_place) return;
    fusion.group.values = fused;
    fusion.members.push_back(position);
    std::vector<const Tensor*>& stages = fusion.group.stages;
    stages.insert(stages.begin(), producer.stages.begin(), producer.stages.end());
  }

  llvm::ArrayRef<Group> groups_;
  const Layouts& layouts_;
  llvm::DenseMap<const Tensor*, size_t> writers_;
  /// One past the last group stands for the caller.
  llvm::DenseMap<const Tensor*, std::set<size_t>> readers_;
};

}  // namespace

bool reduces_rows(const Group& group, const Layouts& layouts) {
  const Expr x = inner_axis(group.axes);
  const Exprs loops = outer_reductions(group.values, group.axes);
  const Layouts row_major;
  const Layouts& assumed = llvm::any_of(loops, sums_floats) ? row_major : layouts;
  return llvm::any_of(loops, [&](Expr loop) {
    return nominal_trips(loop[0]) >= kLeastTrips &&
           (!x || !loop.uses(x) || runs_along_memory(loop, x, assumed));
  });
}

std::vector<RowFusion> fuse_rows(llvm::ArrayRef<Group> groups, llvm::ArrayRef<const Tensor*> kept,
                                 const Layouts& layouts) {
  const RowFuser fuser(groups, kept, layouts);
  std::vector<RowFusion> fusions;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (std::optional<RowFusion> fusion = fuser.ending_in(i)) fusions.push_back(std::move(*fusion));
  }
  return fusions;
}

}  // namespace detfuse::scheduler
