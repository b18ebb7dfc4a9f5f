#include "scheduler/common/footprints.h"

#include <bit>

#include "ir/analysis/search.h"
#include "ir/core/rewrite.h"
#include "scheduler/passes/masks.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// The level at which a footprint that ends `span` tiles after it starts is in two cells at most.
Expr level_for(Expr span) { return min(31, bit_width(max(span - 1, 0))); }

/// The least and the greatest index that an item has on an axis. Masks are left out, since the
/// loops that only they use would have to run.
std::pair<Expr, Expr> reach(const LoopScatter& scatter, size_t axis) {
  Exprs ends{scatter.writes[0].indices[axis], scatter.writes[0].indices[axis]};
  for (const LoopScatter::Write& write : scatter.writes) {
    ends = {min(ends[0], write.indices[axis]), max(ends[1], write.indices[axis])};
  }
  for (const Expr loop : llvm::reverse(scatter.loops)) {
    if (!ends[0].uses(loop) && !ends[1].uses(loop)) continue;
    const Expr var = loop->context->var(loop[0], loop[1]);
    ends = substitute(ends, loop, var);
    ends = reduce(var, {{Combiner::Min, ends[0]}, {Combiner::Max, ends[1]}});
  }
  return {ends[0], ends[1]};
}

}  // namespace

Footprints::Footprints(const Group& group, const LoopScatter& scatter,
                       llvm::ArrayRef<int64_t> extents, Setting& setting)
    : scatter_(scatter), setting_(setting), item_count_(count_of(setting.context, scatter.items)) {
  Context& context = setting.context;
  firsts_ = {context.integer(0)};
  Expr longest = context.integer(0);
  for (const Tensor* output : group.outputs) {
    Exprs& counts = counts_.emplace_back();
    for (const size_t axis : scatter.fixed) counts.push_back(max(output->shape[axis], 0));
    for (size_t i = 0; i < extents.size(); ++i) {
      counts.push_back(ceil_div(max(output->shape[scatter.moving[i]], 0), extents[i]));
      longest = max(longest, counts.back());
    }
    firsts_.push_back(firsts_.back() + product(context, counts));
  }
  level = context.axis(level_for(longest - 1) + 1);
  const size_t moving = scatter.moving.size();
  corner = context.axis(context.integer(moving > 1 ? int64_t{1} << (moving - 1) : 1));
  place = context.axis(item_count_);
  measure(group, extents);
  file(group);
}

Expr Footprints::cell_at(size_t output, Expr cell_level, llvm::ArrayRef<Expr> numbers) const {
  return cell_level * tile_count() + firsts_[output] +
         ravel(setting_.context, numbers, counts_[output]);
}

void Footprints::add_kernels(const Group& like, llvm::ArrayRef<Expr> axes,
                             llvm::ArrayRef<const Tensor*> outputs, Exprs values) {
  Group group;
  group.axes = group.indices = Exprs(axes.begin(), axes.end());
  group.outputs = outputs;
  group.values = std::move(values);
  group.stage = outputs[0]->is_stage() ? outputs[0] : nullptr;
  group.stages = like.stages;
  group.reason = "it files a scatter's items by their footprints";
  llvm::append_range(kernels, schedule_group(group, setting_.context.boolean(true), setting_));
}

void Footprints::measure(const Group& group, llvm::ArrayRef<int64_t> extents) {
  Context& context = setting_.context;
  const Expr zero = context.integer(0);
  Expr runs = context.boolean(true);
  for (const Expr loop : scatter_.loops) {
    const auto bounds = [loop](Expr other) { return other != loop && loop.uses(other); };
    if (llvm::none_of(scatter_.loops, bounds)) runs = runs & lt(loop[0], loop[1]);
  }
  Expr wanted = context.boolean(false);
  for (const Expr test : scatter_.goes_to) wanted = wanted | test;

  // The first and last tile along each axis, before they are cut to an output's size.
  Exprs lows, highs;
  for (const size_t axis : scatter_.fixed) lows.push_back(scatter_.writes[0].indices[axis]);
  highs = lows;
  for (size_t i = 0; i < extents.size(); ++i) {
    const auto [least, most] = reach(scatter_, scatter_.moving[i]);
    const Expr both = skip_loops_unless(runs & wanted, least - most);
    const Exprs ends = both.is(Op::Sub) ? Exprs{both[0], both[1]} : Exprs{least, most};
    lows.push_back(ends[0] >> std::countr_zero(uint64_t(extents[i])));
    highs.push_back(ends[1] >> std::countr_zero(uint64_t(extents[i])));
  }

  Exprs limits;
  for (size_t axis = 0; axis < lows.size(); ++axis) {
    Expr limit = counts_.back()[axis];
    for (size_t output = 0; output + 1 < counts_.size(); ++output) {
      limit = select(scatter_.goes_to[output], counts_[output][axis], limit);
    }
    runs = runs & le(lows[axis], highs[axis]) & ge(highs[axis], 0) & lt(lows[axis], limit);
    lows[axis] = max(0, min(lows[axis], limit - 1));
    highs[axis] = max(0, min(highs[axis], limit - 1));
  }
  Exprs values{Expr()};
  Expr span = zero;
  for (size_t axis = scatter_.fixed.size(); axis < lows.size(); ++axis) {
    span = max(span, highs[axis] - lows[axis]);
    values.append({cast(lows[axis], DType::Int32), cast(highs[axis], DType::Int32)});
  }
  const Expr own_level = min(level[1] - 1, level_for(span));
  for (Expr& low : llvm::drop_begin(lows, scatter_.fixed.size())) low = low >> own_level;
  values[0] = level[1] * tile_count();
  for (size_t output = 0; output < counts_.size(); ++output) {
    values[0] =
        select(runs & scatter_.goes_to[output], cell_at(output, own_level, lows), values[0]);
  }

  const Expr item = context.axis(item_count_);
  std::vector<const Tensor*> outputs;
  for (const Expr value : values) {
    outputs.push_back(context.buffer("footprints", value->type, item_count_));
  }
  cells_ = outputs[0];
  edges_.assign(outputs.begin() + 1, outputs.end());
  add_kernels(group, item, outputs,
              substitute(values, scatter_.items, unravel(item, shape_of(scatter_.items))));
}

void Footprints::file(const Group& group) {
  Context& context = setting_.context;
  const Expr zero = context.integer(0);
  const Expr cells = level[1] * tile_count();
  const Expr item = context.axis(item_count_);
  const Expr key = clamp(load(context, cells_, item), zero, cells);
  order_ = context.sort("footprints", item, key);
  add_kernels(group, item, order_, {key});

  const auto item_at = [&](Expr place, Expr within) {
    return clamp(load(context, order_, place, within), zero, item_count_ - 1);
  };
  if (!edges_.empty()) {
    const Exprs at = new_axes({item_count_, context.integer(std::ssize(edges_))});
    Exprs fields;
    for (const Tensor* edge : edges_) fields.push_back(load(context, edge, item_at(at[0], {})));
    records_ = context.buffer("footprints", DType::Int32, shape_of(at));
    add_kernels(group, at, records_, {pick(at[1], fields)});
  }

  const Expr cell = context.axis(cells + 1);
  const Expr start = count_leading(item_count_, item_count_, [&](Expr place, Expr within) {
    return lt(load(context, cells_, item_at(place, within)), cell);
  });
  starts_ = context.buffer("starts", DType::Int32, cell[1]);
  add_kernels(group, cell, starts_, {cast(start, DType::Int32)});
}

Footprints::Tile Footprints::tile_at(Expr position, Statements& lets) const {
  Tile tile{literal(position, 0), unravel(max(position, 0), counts_[0])};
  for (size_t output = 1; output < counts_.size(); ++output) {
    const Expr reached = ge(position, firsts_[output]);
    const Exprs numbers = unravel(max(position - firsts_[output], 0), counts_[output]);
    tile.output = tile.output + cast(reached, DType::Int64);
    for (size_t i = 0; i < numbers.size(); ++i) {
      tile.numbers[i] = select(reached, numbers[i], tile.numbers[i]);
    }
  }
  for (size_t i = 0; i < tile.numbers.size(); ++i) {
    Expr most = counts_[0][i];
    for (const Exprs& counts : counts_) most = max(most, counts[i]);
    const Expr var = setting_.context.axis(most);
    lets.emplace_back(Let{var, std::exchange(tile.numbers[i], var)});
  }
  return tile;
}

std::pair<Expr, Expr> Footprints::places_near(const Tile& tile) const {
  Context& context = setting_.context;
  const Expr zero = context.integer(0);
  const size_t fixed = scatter_.fixed.size();
  const size_t moving = scatter_.moving.size();

  // Items are filed by their first corner: in the tile's own cell, or one before on any axis. Along
  // the last axis, those two are one run.
  Exprs last = tile.numbers;
  Expr exists = context.boolean(true);
  for (size_t i = 0; i < moving; ++i) {
    Expr& number = last[fixed + i];
    number = number >> level;
    if (i + 1 == moving) break;
    number = number - 1 + ((corner >> i) & 1);
    exists = exists & ge(number, 0);
    number = max(number, 0);
  }
  Exprs cells;
  for (size_t output = 0; output < counts_.size(); ++output)
    cells.push_back(cell_at(output, level, last));
  const Expr cell = pick(tile.output, cells);
  const auto start_of = [&](Expr at) {
    const Expr start = setting_.flatten(load(context, starts_, at, exists))[0];
    return clamp(cast(start, DType::Int64), zero, item_count_);
  };
  return {start_of(moving > 0 ? cell - min(last.back(), 1) : cell), start_of(cell + 1)};
}

Statement Footprints::if_touches(const Tile& tile, const Statements& body) const {
  Context& context = setting_.context;
  const Expr zero = context.integer(0);
  Expr touches = context.boolean(true);
  for (size_t i = 0; i < scatter_.moving.size(); ++i) {
    const Expr number = cast(tile.numbers[scatter_.fixed.size() + i], DType::Int32);
    const Expr first = place * edges_.size() + 2 * i;
    touches = touches & le(read(records_, first), number) & le(number, read(records_, first + 1));
  }
  // This is `place` again, as a Var that nothing can be moved out past.
  const Expr hit = context.axis(item_count_);
  Statements each{Let{hit, place}};
  llvm::append_range(each,
                     bind_axes(scatter_.items, clamp(read(order_, hit), zero, item_count_ - 1)));
  llvm::append_range(each, body);
  return Branch{touches, std::move(each), {}};
}

}  // namespace detfuse::scheduler
