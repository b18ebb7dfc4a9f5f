#include "ir/analysis/search.h"
#include "ir/core/rewrite.h"
#include "scheduler/common/scatter.h"
#include "scheduler/cuda/schedules.h"
#include "scheduler/cuda/suppress/tiles.h"
#include "scheduler/cuda/suppress/warps.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// With fewer candidates in a segment, screening all pairs takes less time than a sort.
constexpr int64_t kLeastGrouped = 16'384;

class GroupSorter : Suppressor {
 public:
  GroupSorter(const Group& group, Setting& setting)
      : Suppressor(group, setting),
        longest_(longest_search(setting.target)),
        may_be_crowded_(gt(j_[1], longest_)),
        crowded_(context_.buffer("crowded", DType::Int64, zero_ + 1)) {}

  std::vector<Kernel> run(Expr calls) {
    Group sorting = group_;
    sorting.axes.erase(sorting.axes.end() - 2);
    sorting.indices = sorting.axes;
    sorting.values = {Separation(group_.values, group_.axes).hash()};
    sorting.stage = context_.sort(out_->name, sorting.axes, sorting.values);
    sorting.outputs = {sorting.stage};
    sorting.reason = "candidates with equal keys must lie together";
    std::vector<Kernel> kernels = schedule_group(sorting, calls, setting_);

    // The sort is stable, so a candidate's search runs from its group's start to its own place.
    const auto item_at = [&](Expr place, Expr mask = {}) {
      return as_candidate(read(sorting.stage, slot(place), mask));
    };
    Separation fields = flat_separation();
    const Expr hash = fields.hash();
    const Expr group_start = count_leading(i_, j_[1], [&](Expr place, Expr within) {
      return lt(substitute(hash, j_, item_at(clamp(place, zero_, i_), within)), hash);
    });
    Statements body{Let{j_, item_at(i_)}};
    const auto stored = [&](Expr value, Expr at) {
      const Tensor* table = context_.buffer("groups", value->type, shape_of(sorting.axes));
      body.emplace_back(Store{table, slot(at), {value}, {}});
      return read(table, slot(at));
    };
    const auto stored_place = [&](Expr place) {
      return as_candidate(cast(stored(cast(place, DType::Int32), j_), DType::Int64));
    };
    fields.rewrite([&](Expr field) { return stored(field, i_); });
    const Search search{stored_place(group_start), stored_place(i_), item_at(i_), fields};
    if (!may_be_crowded_.equals(0)) {
      kernels.push_back(fill_kernel(group_, crowded_, zero_));
      kernels.back().when = may_be_crowded_;
      const Store note{crowded_, zero_, {zero_ + 1}, {}};
      body.emplace_back(Branch{eq(i_ - group_start, longest_), {note}, {}});
    }
    sorting.axes.back() = i_;
    kernels.push_back(item_kernel(sorting, sorting.axes, body, kItemThreads, kItemThreads));
    kernels.back().description = "suppress: finds each candidate's group";

    llvm::append_range(kernels, warp_suppression(group_, setting_, search));
    if (!may_be_crowded_.equals(0)) leave_crowds_to_tiles(kernels);
    return kernels;
  }

 private:
  /// Only the data can say whether a group is too long for the warps, which are the last of
  /// `kernels`. So a call that might have one launches both ways, and one of them does nothing.
  void leave_crowds_to_tiles(std::vector<Kernel>& kernels) const {
    const Expr is_crowded = ne(read(crowded_, zero_, may_be_crowded_), 0);
    const auto guard = [](Kernel& kernel, Expr condition) {
      kernel.body = {Branch{condition, std::move(kernel.body), {}}};
    };
    guard(kernels.back(), ~is_crowded);
    for (Kernel& kernel : tile_suppression(group_, setting_)) {
      guard(kernel, is_crowded);
      kernel.when = may_be_crowded_;
      kernel.description += ", if a group is very long";
      kernels.push_back(std::move(kernel));
    }
  }

  Expr slot(Expr index) const { return segment_ * j_[1] + index; }
  Expr as_candidate(Expr index) const { return clamp(index, zero_, j_[1] - 1); }

  int64_t longest_;
  /// Uniform: whether a group can be longer than that. If so, `crowded_` says whether one is.
  Expr may_be_crowded_;
  const Tensor* crowded_;
};

}  // namespace

Outcome suppress_by_groups(const Request& request) {
  const Group& group = request.group;
  if (Separation(group.values, group.axes).keys.empty())
    return request.decline("the test compares no keys");
  // With a short list, most candidates are never looked at, and sorting them would be wasted.
  return request.accept_if(
      ge(group.stage->shape.back(), kLeastGrouped), "too few can be kept to pay for a sort",
      [&](Expr taken) { return GroupSorter(group, request.setting).run(taken); });
}

}  // namespace detfuse::scheduler::cuda
