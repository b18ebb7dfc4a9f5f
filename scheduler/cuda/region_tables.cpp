#include "scheduler/cuda/region_tables.h"

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/common/repack.h"
#include "scheduler/common/separable.h"
#include "scheduler/common/transposed.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// A block waits for this work. These limits leave room for a binary search.
constexpr size_t kMaxTableNodes = 128;
constexpr int64_t kMaxTableSteps = 64;

bool is_small_table(const Group& group) {
  const auto is_slow = [](Expr e) {
    if (!e.is(Op::Fold)) return e.is(Op::Reduce) || e.is(Op::Math);
    const std::optional<Expr> limit = trip_limit(e[0]);
    return !limit || (*limit)->range.max > kMaxTableSteps;
  };
  if (group.stage) return false;
  const std::vector<Expr> nodes = nodes_of(group.values);
  return nodes.size() <= kMaxTableNodes && llvm::none_of(nodes, is_slow);
}

Exprs loads_of(const Group& table, const Group& reader) {
  const auto is_output = [&](const Tensor* t) { return llvm::is_contained(table.outputs, t); };
  Exprs loads;
  for (const Expr e : nodes_of(reader.values)) {
    if (e.is(Op::Load) && (is_output(e->tensor) || llvm::any_of(e->tensor->items, is_output)))
      loads.push_back(e);
  }
  return loads;
}

/// The axes that pick a region, if `group` loops over regions with lanes along its channels. A
/// Scatter whose items have loops does so too.
Exprs regions_of(const Group& group, const Layouts& layouts) {
  if (group.stage && group.stage->kind == Tensor::Kind::Scatter && !group.axes.empty() &&
      !ScatterParts(*group.stage).loops.empty())
    return {group.axes[0]};
  if (group.stage || !group.tiles.empty() || !group.values[0]->has_loop) return {};
  if (const std::optional<SeparableSum> sum = separable_sum_of(group))
    return region_axes(group, *sum);
  const Expr ready = contiguous_outer_axis(group, layouts);
  const Expr lane = ready ? ready : repack_axis(group, layouts);
  if (!lane || lane == group.axes.back()) return {};
  return {group.axes.begin(), llvm::find(group.axes, lane)};
}

bool reads_by_region(const Group& reader, llvm::ArrayRef<Expr> loads, const Layouts& layouts) {
  const Exprs region = regions_of(reader, layouts);
  return !region.empty() && llvm::all_of(loads, [&](Expr e) {
    return !e->tensor->is_list() && Access(e).mask.equals(1) &&
           used_by(e, region).size() == e->vars.size();
  });
}

void inline_into(Group& reader, const Group& table) {
  Rewriter inlined(reader.context(), [&](Expr e, Rewriter& self) {
    const auto output = llvm::find(table.outputs, e.is(Op::Load) ? e->tensor : nullptr);
    if (output == table.outputs.end()) return Expr();
    return substitute(table.values[output - table.outputs.begin()], table.indices,
                      self(Access(e).indices));
  });
  reader.values = inlined(reader.values);
  llvm::append_range(reader.stages, table.stages);
  std::ranges::sort(reader.stages, {}, &Tensor::id);
  reader.stages.erase(std::unique(reader.stages.begin(), reader.stages.end()), reader.stages.end());
}

}  // namespace

void inline_region_tables(std::vector<Group>& groups, llvm::ArrayRef<const Tensor*> kept,
                          const Layouts& layouts) {
  const auto is_kept = [&](const Tensor* t) { return llvm::is_contained(kept, t); };
  // From the last on, since a table may be read by another.
  for (size_t i = groups.size(); i-- > 0;) {
    const Group& table = groups[i];
    if (llvm::any_of(table.outputs, is_kept) || !is_small_table(table)) continue;
    std::vector<Group*> readers;
    bool suits = true;
    for (size_t j = i + 1; j < groups.size() && suits; ++j) {
      const Exprs loads = loads_of(table, groups[j]);
      if (loads.empty()) continue;
      readers.push_back(&groups[j]);
      suits = reads_by_region(groups[j], loads, layouts);
    }
    if (!suits || readers.empty()) continue;
    for (Group* reader : readers) inline_into(*reader, table);
    groups.erase(groups.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

}  // namespace detfuse::scheduler::cuda
