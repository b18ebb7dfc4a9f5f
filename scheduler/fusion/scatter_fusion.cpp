#include "scheduler/fusion/scatter_fusion.h"

#include "ir/core/builder.h"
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

/// Whether `search` finds the first of the items that land nowhere, all for their index on one
/// axis.
bool finds_stray_item(Expr search, const Group& scatter) {
  const Exprs sizes = shape_of(scatter.axes);
  const Expr position = search[0];
  const Expr count = product(scatter.context(), sizes);
  const auto terms = terms_of(search);
  if (!position[0].equals(0) || position[1] != count || terms.size() != 1 ||
      terms[0].combiner != Combiner::Min)
    return false;
  const Exprs item = unravel(position, sizes);
  const ScatterParts parts(scatter.values, scatter.stage->rank());
  const auto moves = [](Expr index) { return !index.is(Op::Var); };
  if (!parts.mask.equals(1) || llvm::count_if(parts.indices, moves) != 1) return false;
  return llvm::any_of(llvm::zip(parts.indices, scatter.stage->shape), [&](const auto& pair) {
    const auto& [index, size] = pair;
    const Expr ok = in_range(substitute(index, scatter.axes, item), size);
    return moves(index) && terms[0].value == select(ok, count, position);
  });
}

bool loads(const Group& group, const Tensor* tensor) {
  return llvm::any_of(nodes_of(group.values),
                      [tensor](Expr e) { return e.is(Op::Load) && e->tensor == tensor; });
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

std::optional<Epilogue> find_index_check(llvm::ArrayRef<Group> groups, const ScatterFusion& fusion,
                                         llvm::function_ref<bool(size_t)> is_check) {
  // The check will come after the consumer, so nothing up to that may read it.
  const llvm::ArrayRef<Group> earlier = groups.take_front(fusion.consumer + 1);
  for (size_t i = 0; i < fusion.consumer; ++i) {
    const Group& check = groups[i];
    if (!is_check(i) || check.outputs.size() != 1) continue;
    for (const Expr e : nodes_of(check.values)) {
      if (e.is(Op::Reduce) && finds_stray_item(e, groups[fusion.scatters[0]]) &&
          llvm::none_of(earlier, [&](const Group& g) { return loads(g, check.outputs[0]); }))
        return Epilogue{check, e[0], {i}};
    }
  }
  return std::nullopt;
}

}  // namespace detfuse::scheduler
