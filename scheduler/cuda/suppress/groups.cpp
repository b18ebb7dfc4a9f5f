#include "ir/analysis/search.h"
#include "ir/core/rewrite.h"
#include "scheduler/common/scatter.h"
#include "scheduler/cuda/schedules.h"
#include "scheduler/cuda/suppress/warps.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// With fewer candidates in a segment, screening all pairs takes less time than a sort.
constexpr int64_t kLeastGrouped = 16'384;

class GroupSorter : Suppressor {
 public:
  GroupSorter(const Group& group, Setting& setting) : Suppressor(group, setting) {}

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
    sorting.axes.back() = i_;
    kernels.push_back(item_kernel(sorting, sorting.axes, body, kItemThreads, kItemThreads));
    kernels.back().description = "suppress: finds each candidate's group";

    llvm::append_range(kernels, warp_suppression(group_, setting_, search));
    return kernels;
  }

 private:
  Expr slot(Expr index) const { return segment_ * j_[1] + index; }
  Expr as_candidate(Expr index) const { return clamp(index, zero_, j_[1] - 1); }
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
