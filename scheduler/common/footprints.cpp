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

/// An edge as a record holds it. Past the end of that range, footprints only seem to meet more.
Expr edge(Expr e) { return cast(clamp(e, literal(e, 0), literal(e, INT32_MAX)), DType::Int32); }

int log2_of(int64_t power) { return std::countr_zero(static_cast<uint64_t>(power)); }

}  // namespace

Footprints::Footprints(const Group& group, const LoopScatter& scatter,
                       llvm::ArrayRef<int64_t> extents, int patches, int64_t direct_tests,
                       Setting& setting)
    : item(setting.context.axis(count_of(setting.context, scatter.items))),
      scatter_(scatter),
      patches_(patches),
      setting_(setting) {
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
  levels_ = level_for(longest - 1) + 1;
  if (!extents.empty()) corners_ = int64_t{1} << (extents.size() - 1);

  const Expr families = item[1] / scatter.family_size;
  direct = direct_tests > 0 ? le(max(families, 1), direct_tests / max(tile_count(), 1))
                            : context.boolean(false);
  shelves = select(direct, families, levels_ * corners_);
  fields = 2 * static_cast<int64_t>(1 + extents.size() - first_recorded_axis());
  item_records = context.buffer("footprints", DType::Int32, {item[1], context.integer(fields)});
  family_records = context.buffer("footprints", DType::Int32, {families, context.integer(fields)});
  add_measure(extents);
  add_filing(group);
}

size_t Footprints::first_recorded_axis() const {
  const size_t axes = scatter_.moving.size();
  return axes > 1 || (axes == 1 && patches_ == 1) ? 1 : 0;
}

Expr Footprints::cell_at(size_t output, Expr level, llvm::ArrayRef<Expr> numbers) const {
  return level * tile_count() + firsts_[output] + ravel(setting_.context, numbers, counts_[output]);
}

void Footprints::add_measure(llvm::ArrayRef<int64_t> extents) {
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
  Exprs record{edge(zero + INT32_MAX), cast(zero - 1, DType::Int32)};
  for (const size_t axis : scatter_.fixed) lows.push_back(scatter_.writes[0].indices[axis]);
  highs = lows;
  for (size_t i = 0; i < extents.size(); ++i) {
    const auto [least, most] = reach(scatter_, scatter_.moving[i]);
    const Expr both = skip_loops_unless(runs & wanted, least - most);
    const Exprs ends = both.is(Op::Sub) ? Exprs{both[0], both[1]} : Exprs{least, most};
    lows.push_back(ends[0] >> log2_of(extents[i]));
    highs.push_back(ends[1] >> log2_of(extents[i]));
    const int shift = log2_of(i + 1 == extents.size() ? extents[i] / patches_ : extents[i]);
    if (i >= first_recorded_axis()) record.append({edge(ends[0] >> shift), edge(ends[1] >> shift)});
  }

  Expr span = zero;
  for (size_t axis = 0; axis < lows.size(); ++axis) {
    Expr limit = counts_.back()[axis];
    for (size_t output = 0; output + 1 < counts_.size(); ++output) {
      limit = select(scatter_.goes_to[output], counts_[output][axis], limit);
    }
    runs = runs & le(lows[axis], highs[axis]) & ge(highs[axis], 0) & lt(lows[axis], limit);
    lows[axis] = max(0, min(lows[axis], limit - 1));
    highs[axis] = max(0, min(highs[axis], limit - 1));
    span = max(span, highs[axis] - lows[axis]);
  }
  const Expr level = min(levels_ - 1, level_for(span));
  Exprs coarse = lows;
  for (Expr& low : llvm::drop_begin(coarse, scatter_.fixed.size())) low = low >> level;

  // An item that writes nothing has a cell past all others, and pairs that hold nothing.
  Expr cell = levels_ * tile_count();
  for (size_t i = 2; i < record.size(); ++i)
    record[i] = select(runs & wanted, record[i], record[i % 2]);
  for (size_t output = 0; output < counts_.size(); ++output) {
    const Expr goes = runs & scatter_.goes_to[output];
    cell = select(goes, cell_at(output, level, coarse), cell);
    record[0] = select(goes, edge(cell_at(output, zero, lows)), record[0]);
    record[1] = select(goes, edge(cell_at(output, zero, highs)), record[1]);
  }

  record.push_back(cell);
  record =
      setting_.flatten(substitute(record, scatter_.items, unravel(item, shape_of(scatter_.items))));
  cells_ = context.buffer("footprints", DType::Int64, item[1]);
  measure.emplace_back(Store{cells_, item, {record.pop_back_val()}, {}});
  measure.emplace_back(Store{item_records, item * fields, record, {}});
}

void Footprints::add_filing(const Group& group) {
  Context& context = setting_.context;
  const auto add_kernels = [&](Expr axis, const Tensor* output, Expr value) {
    Group own;
    own.axes = own.indices = {axis};
    own.outputs = {output};
    own.values = {value};
    own.stage = output->is_stage() ? output : nullptr;
    own.stages = group.stages;
    own.reason = "it files a scatter's items by their footprints";
    llvm::append_range(filing, schedule_group(own, ~direct, setting_));
  };
  const Expr zero = context.integer(0);
  const Expr count = item[1];
  const Expr cells = levels_ * tile_count();
  const Expr unsorted = context.axis(count);
  const Expr key = clamp(load(context, cells_, unsorted), zero, cells);
  order_ = context.sort("footprints", unsorted, key);
  add_kernels(unsorted, order_, key);

  const Expr cell = context.axis(cells + 1);
  const Expr start = count_leading(count, count, [&](Expr place, Expr within) {
    const Expr filed = clamp(load(context, order_, place, within), zero, count - 1);
    return lt(load(context, cells_, filed), cell);
  });
  starts_ = context.buffer("starts", DType::Int32, cell[1]);
  add_kernels(cell, starts_, cast(start, DType::Int32));
}

Expr Footprints::last_tiles(Expr most) const {
  Expr count = literal(most, 0);
  for (const Expr first : llvm::reverse(firsts_))
    count = select(le(tile_count() - first, most), tile_count() - first, count);
  return max(count, 0);
}

Footprints::Tile Footprints::tile_at(Expr position, std::vector<Let>& lets) const {
  Tile tile{position, literal(position, 0), unravel(max(position, 0), counts_[0])};
  for (size_t output = 1; output < counts_.size(); ++output) {
    const Expr reached = ge(position, firsts_[output]);
    const Exprs numbers = unravel(max(position - firsts_[output], 0), counts_[output]);
    tile.output = tile.output + cast(reached, DType::Int64);
    for (size_t i = 0; i < numbers.size(); ++i) {
      tile.numbers[i] = select(reached, numbers[i], tile.numbers[i]);
    }
  }
  const auto bind = [&](Expr& value, Expr count) {
    const Expr var = setting_.context.axis(count);
    lets.push_back({var, std::exchange(value, var)});
  };
  bind(tile.position, tile_count());
  bind(tile.output, literal(position, counts_.size()));
  for (size_t i = 0; i < tile.numbers.size(); ++i) {
    Expr most = counts_[0][i];
    for (const Exprs& counts : counts_) most = max(most, counts[i]);
    bind(tile.numbers[i], most);
  }
  return tile;
}

Expr Footprints::may_hold(const Tile& tile, Expr shelf) const {
  return ~direct | overlap(tile, family_records, shelf, direct & lt(shelf, shelves)).any;
}

std::pair<Expr, Expr> Footprints::places_on(const Tile& tile, Expr shelf) const {
  Context& context = setting_.context;
  const size_t fixed = scatter_.fixed.size();
  const size_t moving = scatter_.moving.size();
  const Expr level = min(shelf / corners_, levels_ - 1);

  // Items are filed by their first corner: in the tile's own cell, or one before on any axis. Along
  // the last axis, those two are one run.
  Exprs last = tile.numbers;
  Expr exists = ~direct;
  for (size_t i = 0; i < moving; ++i) {
    Expr& number = last[fixed + i];
    number = number >> level;
    if (i + 1 == moving) break;
    number = number - 1 + ((shelf >> i) & 1);
    exists = exists & ge(number, 0);
    number = max(number, 0);
  }
  Exprs cells;
  for (size_t output = 0; output < counts_.size(); ++output)
    cells.push_back(cell_at(output, level, last));
  const Expr cell = pick(tile.output, cells);
  const auto start_of = [&](Expr at, Expr family) {
    const Expr start = cast(setting_.flatten(load(context, starts_, at, exists))[0], DType::Int64);
    return clamp(select(direct, family * scatter_.family_size, start), item[0], item[1]);
  };
  return {start_of(moving > 0 ? cell - min(last.back(), 1) : cell, shelf),
          start_of(cell + 1, shelf + 1)};
}

Expr Footprints::item_at(Expr place, Expr exists) const {
  const Expr filed = read(order_, place, exists ? ~direct & exists : ~direct);
  return select(direct, place, clamp(filed, item[0], item[1] - 1));
}

Footprints::Overlap Footprints::overlap(const Tile& tile, Expr number, Expr exists) const {
  return overlap(tile, item_records, number, exists);
}

Footprints::Overlap Footprints::overlap(const Tile& tile, const Tensor* records, Expr number,
                                        Expr exists) const {
  const auto field = [&](size_t i) { return read(records, number * fields + i, exists); };
  const Expr zero = edge(item[0]);
  Overlap result{le(field(0), edge(tile.position)) & le(edge(tile.position), field(1)), zero, zero};
  const size_t axes = scatter_.moving.size();
  for (size_t i = first_recorded_axis(), pair = 2; i < axes; ++i, pair += 2) {
    const int parts = i + 1 == axes ? patches_ : 1;
    const Expr first = tile.numbers[scatter_.fixed.size() + i] * parts;
    result.any =
        result.any & le(field(pair), edge(first + (parts - 1))) & le(edge(first), field(pair + 1));
    if (parts == 1) continue;
    const auto within = [&](Expr patch) {
      return clamp(max(patch, 0) - edge(first), zero, zero + (parts - 1));
    };
    result.first = within(field(pair));
    result.last =
        select(eq(field(pair + 1), INT32_MAX), zero + (parts - 1), within(field(pair + 1)));
  }
  return result;
}

}  // namespace detfuse::scheduler
