#include "scheduler/fusion/scatter_fusion.h"

#include "ir/core/rewrite.h"
#include "scheduler/passes/sort_scatters.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Each takes local memory. Two serve a mean.
constexpr size_t kMaxFusedScatters = 2;

bool is_own_element(Expr load, const Group& group) {
  const auto indices = Access(load).indices;
  if (indices.size() != group.indices.size()) return false;
  return llvm::all_of(llvm::zip(indices, group.indices), [](const auto& pair) {
    const auto& [index, axis] = pair;
    return index == axis || (index.equals(0) && axis[1].equals(1));
  });
}

}  // namespace

std::vector<ScatterFusion> fuse_scatters(llvm::ArrayRef<Group> groups,
                                         llvm::ArrayRef<const Tensor*> kept) {
  // For each Scatter that may be fused, its reader, or nothing if that cannot take it.
  llvm::DenseMap<const Tensor*, std::optional<size_t>> readers;
  for (size_t i = 0; i < groups.size(); ++i) {
    const Group& group = groups[i];
    const bool takes = !group.stage && !group.axes.empty() && group.tiles.empty() &&
                       llvm::none_of(group.values, [](Expr e) { return e->has_loop; });
    for (const Expr e : nodes_of(group.values)) {
      if (!e.is(Op::Load) || e->tensor->kind != Tensor::Kind::Scatter) continue;
      std::optional<size_t>& reader = readers.try_emplace(e->tensor, i).first->second;
      if (reader != i || !takes || !is_own_element(e, group)) reader.reset();
    }
  }
  std::vector<ScatterFusion> fusions;
  for (size_t i = 0; i < groups.size(); ++i) {
    const Tensor* scatter = groups[i].stage;
    const std::optional<size_t> reader = readers.lookup(scatter);
    if (!reader || llvm::is_contained(kept, scatter) || !has_colliding_points(*scatter)) continue;
    auto fusion = llvm::find_if(fusions, [&](const auto& f) { return f.consumer == *reader; });
    if (fusion == fusions.end()) fusion = fusions.insert(fusion, {*reader, {}});
    if (fusion->scatters.size() < kMaxFusedScatters) fusion->scatters.push_back(i);
  }
  return fusions;
}

}  // namespace detfuse::scheduler
