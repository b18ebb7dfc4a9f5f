#include "scheduler/fusion/fusion.h"

#include <map>
#include <set>

#include "ir/core/builder.h"
#include "ir/core/program.h"
#include "ir/core/rewrite.h"
#include "scheduler/fusion/loop_scatter.h"
#include "scheduler/passes/masks.h"
#include "scheduler/passes/simplify_reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

constexpr size_t kMaxOutputs = 8;

Expr inlined(Expr e, Rewriter& rewrite) {
  const Tensor& map = *e->tensor;
  const Access access(e);
  Exprs indices(access.indices.begin(), access.indices.end());
  // Out of range, a body's loads are still guarded, but its loops could run for any time.
  if (map.body->has_loop) {
    Exprs loops;
    for (const Expr node : nodes_of(map.body)) {
      if (node.is(Op::Reduce) || node.is(Op::Fold)) loops.push_back(node[0]);
    }
    for (size_t i = 0; i < indices.size(); ++i) {
      if (llvm::none_of(loops, [&](Expr loop) { return loop.uses(map.axes[i]); })) continue;
      if (indices[i].is(Op::Var) && indices[i][0].equals(0) && indices[i][1] == map.shape[i])
        continue;
      if (!access.mask.equals(1) || !indices[i]->bounded()) {
        indices[i] = max(0, min(indices[i], map.shape[i] - 1));
      }
    }
  }
  const Expr body = substitute(map.body, map.axes, indices);
  if (body.is(Op::Load)) {
    const Access inner(body);
    const auto masked = [&](Expr fill) {
      return load(*e->context, body->tensor, inner.indices, access.mask & inner.mask, fill);
    };
    if (inner.mask.equals(1) || inner.fill == access.fill) return rewrite(masked(access.fill));
    if (inner.fill->uniform) return rewrite(select(access.mask, masked(inner.fill), access.fill));
  }
  const Expr mask = rewrite(access.mask);
  return select(mask, skip_loops_unless(mask, rewrite(body)), rewrite(access.fill));
}

/// Stored Maps that may share a kernel.
struct Siblings {
  std::vector<const Tensor*> maps;
  std::set<uint32_t> sources;
  bool loops = false;
  /// How many counts it needs, itself or through its sources. A kernel cannot wait for its own.
  size_t counts = 0;
};

class Fuser {
 public:
  Fuser(Context& context, llvm::ArrayRef<Root> roots)
      : context_(context),
        placements_(place(context, roots)),
        levels_(placements_.size()),
        counts_(placements_.size()) {
    for (const Root& root : roots) {
      if (root.seldom) seldom_.insert(root.tensor);
    }
  }

  std::vector<Group> run() {
    for (uint32_t id = 0; id < placements_.size(); ++id) {
      const Tensor* tensor = context_.tensor(id);
      if (placements_[id].kind == Placement::Kind::Unused) continue;
      counts_[id] = std::max({counts_needed(tensor->expressions()), counts_needed(tensor->shape),
                              counts_needed(tensor->axes)});
      if (placements_[id].kind == Placement::Kind::Store) find_siblings(tensor);
    }
    std::vector<Group> groups;
    for (const auto& level : by_level_) {
      for (const Siblings& siblings : level.second) groups.push_back(build(siblings.maps));
    }
    return groups;
  }

 private:
  Placement::Kind kind_of(const Tensor* tensor) const { return placements_[tensor->id].kind; }
  bool is_fused(const Tensor* tensor) const {
    return kind_of(tensor) == Placement::Kind::Inline || kind_of(tensor) == Placement::Kind::Tile;
  }

  /// `maps`, all that is fused into them and the tensors in memory that those read, by id.
  std::set<uint32_t> reach(llvm::ArrayRef<const Tensor*> maps) const {
    std::set<uint32_t> found;
    std::vector<const Tensor*> pending(maps.begin(), maps.end());
    for (const Tensor* map : maps) found.insert(map->id);
    while (!pending.empty()) {
      const llvm::ArrayRef<Expr> body = pending.back()->expressions();
      pending.pop_back();
      for (const Expr e : nodes_of(body)) {
        if (!e.is(Op::Load) || !found.insert(e->tensor->id).second) continue;
        for (const Tensor* item : e->tensor->items) found.insert(item->id);
        if (is_fused(e->tensor)) pending.push_back(e->tensor);
      }
    }
    return found;
  }

  void find_siblings(const Tensor* map) {
    Siblings own{{map}, reach(map)};
    int level = 0;
    for (const uint32_t id : own.sources) {
      const Tensor* source = context_.tensor(id);
      level = std::max(level, levels_[id] + 1);
      own.counts = std::max(own.counts, counts_[id]);
      if ((source == map || is_fused(source)) && source->body) own.loops |= source->body->has_loop;
    }
    levels_[map->id] = level;
    counts_[map->id] = own.counts;
    for (Siblings& other : by_level_[level]) {
      const auto shared = [&](uint32_t id) { return other.sources.contains(id); };
      const auto excludes = [map](const Tensor* stage) { return share_items(*stage, *map); };
      const bool alike = map->body && other.maps[0]->body && other.maps[0]->shape == map->shape &&
                         other.loops == own.loops && llvm::any_of(own.sources, shared) &&
                         seldom_.contains(other.maps[0]) == seldom_.contains(map);
      if ((alike || llvm::all_of(other.maps, excludes)) && other.maps.size() < kMaxOutputs &&
          other.counts == own.counts) {
        other.maps.push_back(map);
        return other.sources.merge(own.sources);
      }
    }
    by_level_[level].push_back(std::move(own));
  }

  Group build(llvm::ArrayRef<const Tensor*> maps) const {
    Group group;
    group.axes = group.indices = placements_[maps[0]->id].axes;
    group.outputs = maps;
    group.reason = placements_[maps[0]->id].reason;
    for (const uint32_t id : reach(maps)) {
      const Tensor* tensor = context_.tensor(id);
      if (kind_of(tensor) == Placement::Kind::Tile) group.tiles.push_back(tensor);
      if (is_fused(tensor) || llvm::is_contained(maps, tensor)) group.stages.push_back(tensor);
    }
    Exprs bodies;
    if (maps[0]->body) {
      for (const Tensor* map : maps) bodies.push_back(substitute(map->body, map->axes, group.axes));
    } else {
      group.stage = maps[0];
      for (const Tensor* stage : maps) llvm::append_range(bodies, stage->operands);
      bodies = substitute(bodies, maps[0]->axes, group.axes);
    }
    group.values = simplify_reductions(inline_maps(bodies, [&](auto* t) { return is_fused(t); }));
    if (!group.tiles.empty()) keep_tiles(group, bodies);
    return group;
  }

  /// Sets `tiled_values`, and swaps each of `tiles` for a Map with its own sources inlined.
  void keep_tiles(Group& group, llvm::ArrayRef<Expr> bodies) const {
    llvm::DenseMap<const Tensor*, const Tensor*> whole;
    for (const Tensor*& tile : group.tiles) {
      const Exprs body = inline_maps(tile->body, [&](auto* t) { return is_fused(t); });
      tile = whole[tile] = context_.map(tile->name, tile->axes, simplify_reductions(body)[0]);
    }
    Rewriter swap(context_, [&](Expr e, Rewriter& self) {
      const Tensor* tile = e.is(Op::Load) ? whole.lookup(e->tensor) : nullptr;
      return tile ? context_.make(Op::Load, e->type, self(e->operands), 0, tile) : Expr();
    });
    group.tiled_values = simplify_reductions(
        swap(inline_maps(bodies, [&](auto* t) { return kind_of(t) == Placement::Kind::Inline; })));
  }

  Context& context_;
  const std::vector<Placement> placements_;
  /// For each stored Map, the length of the longest chain of kernels that ends in its own.
  std::vector<int> levels_;
  std::vector<size_t> counts_;
  llvm::DenseSet<const Tensor*> seldom_;
  std::map<int, std::vector<Siblings>> by_level_;
};

}  // namespace

std::vector<Group> fuse(Context& context, llvm::ArrayRef<Root> roots) {
  return Fuser(context, roots).run();
}

Exprs inline_maps(llvm::ArrayRef<Expr> exprs, llvm::function_ref<bool(const Tensor*)> inlines) {
  Rewriter rewrite(*exprs[0]->context, [&](Expr e, Rewriter& self) {
    return e.is(Op::Load) && inlines(e->tensor) ? inlined(e, self) : Expr();
  });
  return rewrite(exprs);
}

}  // namespace detfuse::scheduler
