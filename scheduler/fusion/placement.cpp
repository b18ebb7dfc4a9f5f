#include "scheduler/fusion/placement.h"

#include <llvm/ADT/MapVector.h>

#include <map>

#include "ir/analysis/window.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/layout.h"
#include "scheduler/analysis/reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// What is this cheap costs no more to compute again than to fetch.
constexpr double kTrivialCost = 6;
/// The price of writing an element to memory and reading it back; and the same for a tile.
constexpr double kStoreCost = 48;
constexpr double kTileCost = 12;
/// The price of fetching one element of a vector from wherever data says.
constexpr double kMissCost = 24;
/// These bound the size of a kernel, and so the time to compile it.
constexpr int kMaxInlinedDepth = 512;
constexpr size_t kMaxInlinedCopies = 64;
constexpr size_t kMaxTileRows = 4;
constexpr double kWideBroadcast = 8;

/// What a Map is like if all that it reads is inlined into it.
struct Traits {
  double cost = 1;
  /// What its loads cost more if its elements are picked by data.
  double misses = 0;
  /// It only moves the elements of one tensor.
  bool is_view = false;
  /// It pairs up smaller tensors, so that storing it would take far more memory than they do.
  bool is_expansion = false;
  /// It brings the items of a list to one size, so that storing it would take the largest item's
  /// memory for each.
  bool pads_items = false;
  /// It is made of indices and sizes alone.
  bool is_ramp = false;
};

/// One place where a kernel needs a Map.
struct Use {
  /// The kernel's axes, and the loops that repeat the use, outermost first.
  Exprs axes;
  Exprs loops;
  Exprs indices;
  int depth = 0;
  /// It fills a tile, or is part of a skeleton: either way it cannot have tiles of its own.
  bool in_tile = false;
  /// It is an item of a Scan, whose kernels take a tile's items one at a time, and may do so twice.
  bool is_scanned = false;
};
/// By the kernel's domain and the element, so that uses which share their work count once.
using Uses = llvm::MapVector<std::pair<size_t, Expr>, Use>;

bool is_wide(Expr axis) { return nominal_trips(axis) > 16; }

/// Whether two steps of `loop` and its neighbours in `index` may reach the same element.
bool revisits(Expr index, Expr loop) {
  if (index->vars.size() == 1) return false;
  if (!loop[0].equals(0) || !loop[1]->uniform) return true;
  const auto [factor, rest] = address_polynomial(index).split(loop);
  return factor.as_constant() != 1 || !rest.divide(address_polynomial(loop[1]));
}

/// Whether `e` rises by 1 with some Var, or is a quotient of what does.
bool is_position(Expr e) {
  while (e.is(Op::Div) && e[1]->uniform) e = e[0];
  return llvm::any_of(e->vars, [e](Expr var) { return step_of(e, var) == 1; });
}

/// How many positions give the same `indices`, because those keep only the quotient or only the
/// remainder of a division. That is what a broadcast looks like behind a reshape.
double repeats_by_division(llvm::ArrayRef<Expr> indices) {
  const std::vector<Expr> nodes = nodes_of(indices);
  double count = 1;
  for (const Expr e : nodes) {
    if ((!e.is(Op::Div) && !e.is(Op::Mod)) || e->type != DType::Int64 || e->uniform ||
        !e[1]->uniform || !is_position(e[0]) ||
        llvm::is_contained(nodes, e.is(Op::Div) ? e[0] % e[1] : e[0] / e[1]))
      continue;
    if (e.is(Op::Div)) {
      count *= nominal_trips(e->context->axis(e[1]));
    } else if (const auto parts = e[0].is(Op::Var) ? factor(e[0], e[1]) : std::nullopt) {
      count *= nominal_trips(parts->quotient);
    }
  }
  return count;
}

/// How many times a use computes each element, on average.
double repeats(const Use& use, const Tensor& map) {
  double count = repeats_by_division(use.indices);
  for (const Expr axis : use.axes) {
    const auto moves = [axis](Expr index) { return index.uses(axis); };
    if (!is_short(axis) && llvm::none_of(use.indices, moves)) count *= nominal_trips(axis);
  }
  for (const Expr loop : use.loops) {
    const auto advances = [loop](Expr index) { return index.uses(loop) && !revisits(index, loop); };
    if (llvm::none_of(use.indices, advances)) count *= nominal_trips(loop);
  }
  for (size_t i = 0; i < map.rank(); ++i) {
    if (use.indices[i].is(Op::Const) && !is_wide(map.axes[i])) count /= nominal_trips(map.axes[i]);
  }
  return count;
}

double repeats(const Uses& uses, const Tensor& map) {
  double count = 0;
  for (const auto& entry : uses) count += repeats(entry.second, map);
  return count;
}

/// Whether the elements of `map` reduce runs whose ends come from a table of offsets.
bool reduces_runs(const Tensor& map) {
  return llvm::any_of(nodes_of(map.body), [](Expr e) {
    if (!e.is(Op::Reduce) || trip_limit(e[0])) return false;
    return llvm::none_of(nodes_of(e[0]->operands),
                         [](Expr part) { return is_float(part->type) && !part->uniform; });
  });
}

bool come_from_data(llvm::ArrayRef<Expr> indices) {
  return llvm::any_of(nodes_of(indices), [](Expr e) { return e.is(Op::Load) && !e->vars.empty(); });
}

bool is_gathered(const Use& use) { return come_from_data(use.indices); }

/// Whether neighbouring lanes take turns among the rows of the Map, as they do in a pixel shuffle.
bool interleaves(const Use& use) {
  const Expr along = inner_axis(use.axes);
  if (!along || use.indices.empty() || !use.indices.back().is(Op::Div) ||
      !use.indices.back().uses(along))
    return false;
  const Expr turn = use.indices.back()[0] % use.indices.back()[1];
  return llvm::any_of(use.indices,
                      [turn](Expr e) { return llvm::is_contained(nodes_of(e), turn); });
}

/// Whether the last bits of `map` depend on how each kernel that computes it shares out a sum.
bool rounds_by_schedule(const Tensor& map) {
  return llvm::any_of(nodes_of(map.body),
                      [](Expr e) { return e.is(Op::Reduce) && !is_short(e[0]) && sums_floats(e); });
}

/// Whether `map` reads each element of one tensor once, at indices that it finds by dividing.
bool only_rearranges(const Tensor& map) {
  if (!map.body.is(Op::Load)) return false;
  const llvm::ArrayRef<Expr> indices = Access(map.body).indices;
  const auto is_remainder = [](Expr e) { return e.is(Op::Mod) && e[1]->uniform; };
  return llvm::any_of(indices, is_remainder) && !come_from_data(indices) &&
         repeats_by_division(indices) == 1;
}

class Placer {
 public:
  explicit Placer(Context& context)
      : context_(context),
        traits_(context.tensor_count()),
        uses_(traits_.size()),
        placements_(traits_.size()) {}

  std::vector<Placement> run(llvm::ArrayRef<Root> roots) {
    for (uint32_t id = 0; id < traits_.size(); ++id) {
      if (context_.tensor(id)->body) traits_[id] = traits_of(*context_.tensor(id));
    }
    for (const Root& root : roots) require(root.tensor, root.reason);
    for (auto id = static_cast<uint32_t>(traits_.size()); id-- > 0;) {
      const Tensor& map = *context_.tensor(id);
      if (placements_[id].kind == Placement::Kind::Unused) continue;
      mark_sources(map);
      if (!uses_[id].empty() && placements_[id].kind == Placement::Kind::Inline) decide(map);
      if (placements_[id].kind == Placement::Kind::Store) uses_[id] = own_use(map);
      mark_equated(map);
      for (const auto& [key, use] : uses_[id]) pass_on(map, key.first, use);
      uses_[id].clear();
    }
    return std::move(placements_);
  }

 private:
  Traits traits_of(const Tensor& map) const {
    int loads = 0;
    bool reads_as_much = false;
    bool jumps = false;
    Traits traits;
    traits.is_ramp = !map.body->has_loop;
    bool reads_ramp = false;
    // As a rule, strides undo the divisions of a reshape, and its tests go with them.
    const bool is_reshape = only_rearranges(map);
    traits.cost = nominal_cost(map.body, map.axes, [&](Expr e) {
      if (!e.is(Op::Load)) return is_reshape ? 0 : weight_of(e);
      ++loads;
      jumps |= map.rank() == 1 && come_from_data(Access(e).indices);
      const Traits& source = traits_[e->tensor->id];
      const bool spans = llvm::all_of(map.axes, [e](Expr a) { return e.uses(a) || !is_wide(a); });
      reads_as_much |= spans && !source.is_expansion;
      traits.pads_items |= e->tensor->is_list() && llvm::is_contained(map.axes, e[0]) && spans;
      traits.is_ramp &= source.is_ramp;
      reads_ramp |= source.is_ramp;
      // A source that is broadcast is stored, unless it is trivial.
      return spans || source.cost <= kTrivialCost ? source.cost : 1;
    });
    // A test of an index can become a loop's bound, but only if it is not stored.
    const bool tests_index = reads_ramp && (map.body.is(Op::Lt) || map.body.is(Op::Le));
    traits.cost = tests_index ? 1 : std::min(traits.cost + (jumps ? kMissCost : 0), 1e9);
    traits.misses = std::max(loads - 1, 0) * kMissCost;
    traits.is_view = loads == 1 && map.body.is(Op::Load);
    traits.is_expansion = !reads_as_much && llvm::count_if(map.axes, is_wide) >= 2;
    return traits;
  }

  void require(const Tensor* tensor, std::string reason) {
    Placement& placement = placements_[tensor->id];
    if (tensor->is_stage() && placement.kind != Placement::Kind::Store) {
      placement = {Placement::Kind::Store, std::move(reason), {}};
    }
  }

  void mark_sources(const Tensor& map) {
    for (const Expr e : nodes_of(map.expressions())) {
      if (!e.is(Op::Load)) continue;
      for (const Tensor* item : e->tensor->items) require(item, "it is picked from a list");
      Placement::Kind& kind = placements_[e->tensor->id].kind;
      if (e->tensor->body && kind == Placement::Kind::Unused) kind = Placement::Kind::Inline;
      if (!e->tensor->body) require(e->tensor, "each of its elements may depend on all items");
    }
  }

  /// Finds the tensors whose exact bits decide a test of equality in `map`, or in what inlines it.
  void mark_equated(const Tensor& map) {
    Exprs sides;
    if (equated_.contains(&map) && placements_[map.id].kind != Placement::Kind::Store) {
      sides.push_back(map.body);
    }
    for (const Expr e : nodes_of(map.expressions())) {
      if ((e.is(Op::Eq) || e.is(Op::Ne)) && is_float(e[0]->type) && e[0] != e[1] &&
          !e[0]->uniform && !e[1]->uniform) {
        sides.append({e[0], e[1]});
      }
    }
    for (const Expr e : nodes_of(sides)) {
      if (e.is(Op::Load) && is_float(e->type)) equated_.insert(e->tensor);
    }
  }

  void decide(const Tensor& map) {
    Uses& uses = uses_[map.id];
    const Traits& traits = traits_[map.id];
    const auto any_use = [&](auto test) {
      return llvm::any_of(uses, [&](const auto& entry) { return test(entry.second); });
    };
    if (any_use([&](const Use& use) { return use.depth + map.body->depth > kMaxInlinedDepth; }) ||
        (uses.size() > kMaxInlinedCopies && !traits.is_view)) {
      return require(&map, "inlining it would make a kernel too large");
    }
    if (map.why_stored != nullptr) return require(&map, map.why_stored);
    if (traits.is_view) return;
    // As in x == x.amax(), where two copies of x must agree.
    if (uses.size() > 1 && equated_.contains(&map) && rounds_by_schedule(map)) {
      return require(&map, "it is tested for equality, and two copies of a sum may round apart");
    }

    const double count = repeats(uses, map);
    if (Uses rows = tile_rows(map, (count - 1) * traits.cost);
        !rows.empty() && (repeats(rows, map) - 1) * traits.cost <= kStoreCost) {
      placements_[map.id].kind = Placement::Kind::Tile;
      uses = std::move(rows);
      return;
    }
    const bool loops = map.body->has_loop;
    if (traits.cost <= kTrivialCost || (traits.is_expansion && (!loops || count <= 4))) return;
    if (traits.pads_items && !loops && count <= 4) return;
    // Under a gather, each of its own loads becomes one.
    if ((count - 1) * (traits.cost + (any_use(is_gathered) ? traits.misses : 0)) > kStoreCost) {
      return require(&map, "its elements are costly, and each is used more than once");
    }
    if (loops && traits.cost > kStoreCost && any_use(interleaves))
      return require(&map, "its rows take turns in its reader, so each of its loads would gather");
    // The longest runs of a grouping are also read most often, which would take quadratic time.
    if (loops && any_use(is_gathered) && reduces_runs(map)) {
      return require(&map,
                     "it reduces runs of any length, and data decides how often each is read");
    }
    const auto is_in_loop = [&](const Use& use) {
      return !use.loops.empty() || (use.is_scanned && traits.cost > kStoreCost);
    };
    if (loops && any_use(is_in_loop)) {
      require(&map, "it is a loop that another loop would run one element at a time");
    }
  }

  /// The uses that fill a tile of `map`: one for each row. None if a tile is not possible, or does
  /// not pay for the `repeated` work that it saves.
  Uses tile_rows(const Tensor& map, double repeated) const {
    const Uses& uses = uses_[map.id];
    Uses rows;
    Expr position;
    bool gathers = false;
    for (const auto& [key, use] : uses) {
      const Expr along = inner_axis(use.axes);
      if (!along || use.in_tile || key.first != uses.front().first.first) return {};
      // Few elements would serve a whole tile, which leaves most lanes and threads idle.
      if (repeats_by_division(use.indices) >= kWideBroadcast) return {};
      const std::optional<Window> window = window_of(use.indices, along, use.axes);
      if (!window || (position && position != map.axes[window->axis])) return {};
      position = map.axes[window->axis];
      gathers |= !stride_along(address_polynomial(use.indices[window->axis]), along);
      Use row = use;
      row.loops.clear();
      row.indices[window->axis] = position;
      *llvm::find(row.axes, along) = position;
      row.in_tile = true;
      rows.insert({{key.first, load(context_, &map, row.indices)}, row});
    }
    const bool pays = repeats(uses, map) > repeats(rows, map) && (gathers || repeated > kTileCost);
    return pays && rows.size() <= kMaxTileRows ? rows : Uses();
  }

  Uses own_use(const Tensor& map) {
    std::vector<uint32_t> shape;
    for (const Expr axis : map.axes) shape.push_back(axis[1]->id);
    auto [entry, added] = domains_.try_emplace(shape, domains_.size(), Exprs());
    auto& [domain, axes] = entry->second;
    if (added) {
      for (const Expr axis : map.axes) axes.push_back(context_.axis(axis[1]));
    }
    placements_[map.id].axes = axes;
    Uses uses;
    uses.insert({{domain, context_.boolean(true)},
                 Use{axes, {}, axes, 0, !map.body, map.kind == Tensor::Kind::Scan}});
    return uses;
  }

  /// Records what `map` reads when it is computed for `use`.
  void pass_on(const Tensor& map, size_t domain, Use use) {
    int depth = 0;
    for (const Expr e : map.expressions()) depth = std::max<int>(depth, e->depth);
    use.depth += depth;
    llvm::DenseSet<Expr> seen;
    const Exprs exprs = substitute(map.expressions(), map.axes, use.indices);
    if (map.kind == Tensor::Kind::Scatter)
      llvm::append_range(use.loops, ScatterParts(exprs, map.rank()).loops);
    for (const Expr e : exprs) visit(e, domain, use, seen);
  }

  void visit(Expr e, size_t domain, Use& place, llvm::DenseSet<Expr>& seen) {
    if (e->uniform || !seen.insert(e).second) return;
    // An index that came from the consumer has been recorded there.
    if (llvm::is_contained(place.indices, e)) return;
    const bool is_loop = e.is(Op::Reduce) || e.is(Op::Fold);
    if (is_loop) place.loops.push_back(e[0]);
    for (const Expr operand : e->operands) visit(operand, domain, place, seen);
    if (is_loop) place.loops.pop_back();
    if (e.is(Op::Load)) record(e, domain, place);
  }

  void record(Expr e, size_t domain, Use use) {
    if (!e->tensor->body) return;
    const auto indices = Access(e).indices;
    use.indices.assign(indices.begin(), indices.end());
    const Expr element = load(context_, e->tensor, indices);
    while (!use.loops.empty() && !element.uses(use.loops.back())) use.loops.pop_back();
    Use& known = uses_[e->tensor->id].insert({{domain, element}, use}).first->second;
    known.depth = std::max(known.depth, use.depth);
    known.in_tile |= use.in_tile;
    known.is_scanned |= use.is_scanned;
  }

  Context& context_;
  std::vector<Traits> traits_;
  std::vector<Uses> uses_;
  std::vector<Placement> placements_;
  llvm::DenseSet<const Tensor*> equated_;
  /// A number and axes for each shape.
  std::map<std::vector<uint32_t>, std::pair<size_t, Exprs>> domains_;
};

}  // namespace

std::vector<Placement> place(Context& context, llvm::ArrayRef<Root> roots) {
  return Placer(context).run(roots);
}

}  // namespace detfuse::scheduler
