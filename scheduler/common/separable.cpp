#include "scheduler/common/separable.h"

#include "ir/core/rewrite.h"
#include "ir/passes/bounds.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/common/transposed.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// The entries of a list. It decides the order of long sums, so it is the same on every device.
constexpr int64_t kEntries = 32;
/// A tile has at most this many bins a side, so that one warp makes the lists of an axis.
constexpr int64_t kMaxSide = kWarp;

/// The least length that cuts `bin` into as few pieces as `room` would.
int64_t side_of(Expr bin, int64_t room) {
  room = std::min(room, kMaxSide);
  if (!bin[1].is(Op::Const)) return room;
  const int64_t size = std::max<int64_t>(bin[1]->imm, 1);
  return static_cast<int64_t>(llvm::divideCeil(size, llvm::divideCeil(size, room)));
}

Expr integer_at(const Tensor* table, Expr offset, Expr mask = {}) {
  return cast(read(table, offset, mask), DType::Int64);
}

Store store_of(const Tensor* table, Expr offset, Expr value) {
  return {table, offset, {cast(value, table->type)}, {}};
}

}  // namespace

std::optional<SeparableSum> separable_sum_of(const Group& group) {
  std::optional<SeparableSum> sum = find_separable_sum(group.values, group.axes);
  return sum && sum->channel[1]->range.max >= kMinTransposedLanes ? sum : std::nullopt;
}

Exprs region_axes(const Group& group, const SeparableSum& sum) {
  Exprs axes = group.axes;
  llvm::erase_if(
      axes, [&](Expr e) { return e == sum.channel || e == sum.rows.bin || e == sum.columns.bin; });
  return axes;
}

Outcome separate_samples(const Request& request,
                         llvm::function_ref<std::vector<Kernel>(const SeparableSum&)> build) {
  const std::optional<SeparableSum> sum = separable_sum_of(request.group);
  return sum ? request.accept(build(*sum))
             : request.decline("it does not sample many channels on a grid that data places");
}

CellLists::CellLists(const SampledAxis& axis, const SeparableSum& sum, int64_t room)
    : axis(axis),
      size(extent(sum.load->tensor, axis.dimension, sum.load[0])),
      bin(axis.bin ? axis.bin : size->context->axis(literal(size, 1))),
      most(side_of(bin, room)),
      piece(bin, literal(bin, most)),
      unread(&axis == &sum.rows ? sum.unread : Expr()) {}

Expr CellLists::length() const {
  return clamp(integer_at(lengths, own()), literal(bin, 0), literal(bin, kEntries));
}

Expr CellLists::cell(Expr entry, Expr exists) const {
  // The lists hold only cells that are in range, but no proof can see that.
  return clamp(integer_at(cells, slot(entry), exists), literal(size, 0), size - 1);
}

int64_t CellLists::step() const { return kEntries / std::ssize(axis.taps); }

void CellLists::place(Kernel& kernel, Expr needed, Setting& setting) {
  Context& context = setting.context;
  const DType real = axis.taps[0].weight->type;
  const bool narrow = setting.facts.proves(le(size, INT32_MAX));
  lengths = setting.add_local(kernel, DType::Int32, most);
  cells = setting.add_local(kernel, narrow ? DType::Int32 : DType::Int64, most * kEntries);
  weights = setting.add_local(kernel, real, most * kEntries);
  if (unread) starts = setting.add_local(kernel, real, most);

  const Expr zero = context.integer(0);
  const std::optional<Expr> limit = axis.sample ? trip_limit(axis.sample) : zero;
  if (limit && (*limit)->range.max <= step()) {
    passes = context.integer(1);
    pass = context.axis(passes);
    sampled = context.boolean(true);
    return;
  }
  Expr longest = setting.flatten(max(axis.sample[1], axis.sample[0]) - axis.sample[0])[0];
  if (longest.uses(bin)) {
    const Expr each = context.var(piece.begin, piece.end);
    longest = reduce(Combiner::Max, each, substitute(longest, bin, each));
  }
  const Tensor* count = setting.add_local(kernel, DType::Int64, 1);
  counting = {store_of(count, zero, (max(longest, 0) - 1) / step() + 1)};
  pass = context.axis(context.integer(INT64_MAX));
  passes = max(1, select(needed, read(count, zero), zero));
  sampled = gt(read(count, zero), 0);
}

Statement CellLists::append(const Tap& tap) const {
  const Expr length = bin->context->axis(literal(bin, kEntries));
  const Expr entry = bin->context->axis(length[1]);
  // Samples move on steadily, so a cell that is listed already is among the last sample's.
  Expr found = length;
  for (int64_t back = 1; back <= std::ssize(axis.taps); ++back) {
    const Expr exists = ge(length, back);
    const Expr cell = integer_at(cells, slot(length - back), exists);
    found = select(exists & eq(cell, tap.index), length - back, found);
  }
  const Expr at = slot(entry);
  return Branch{tap.mask,
                {Let{length, integer_at(lengths, own())}, Let{entry, found},
                 store_of(weights, at, read(weights, at, lt(entry, length)) + tap.weight),
                 store_of(cells, at, tap.index), store_of(lengths, own(), max(length, entry + 1))},
                {}};
}

Loop CellLists::make(Expr first, const Setting& setting) const {
  const Expr zero = literal(bin, 0);
  Exprs parts{axis.sample ? axis.sample : zero, unread ? unread : zero};
  for (const Tap& tap : axis.taps)
    parts.append({tap.index, tap.weight, tap.mask & in_range(tap.index, size)});
  // All at once, so that they keep the loop in common.
  parts = setting.flatten(parts);

  Statements steps;
  for (size_t i = 2; i < parts.size(); i += 3)
    steps.push_back(append({parts[i], parts[i + 1], parts[i + 2]}));
  Statements body{store_of(lengths, own(), zero)};
  if (unread) {
    body.emplace_back(store_of(starts, own(), zero));
    steps.emplace_back(store_of(starts, own(), read(starts, own()) + parts[1]));
  }
  if (const Expr sample = parts[0]; axis.sample) {
    const Expr done = pass * step();
    const Expr left = max(sample[1], sample[0]) - sample[0] - done;
    const Expr next = setting.context.axis(clamp(left, zero, literal(zero, step())));
    steps.insert(steps.begin(), Let{sample, sample[0] + done + next});
    steps = {serial_loop(next, zero, next[1], 1, std::move(steps))};
  }
  llvm::append_range(body, steps);
  return serial_loop(bin, piece.begin + first, piece.end, 1, std::move(body));
}

SeparableKernel::SeparableKernel(const Group& group, const SeparableSum& sum, int64_t positions,
                                 Setting& setting)
    : group_(group),
      sum_(sum),
      setting_(setting),
      context_(setting.context),
      columns_(sum.columns, sum, positions),
      // Only whole rows of bins make one run.
      rows_(sum.rows, sum, columns_.bin[1].equals(columns_.most) ? positions / columns_.most : 1) {}

bool SeparableKernel::has_adjacent_channels() const {
  return setting_.layouts.step(sum_.load, sum_.channel) == 1;
}

bool SeparableKernel::stores_runs() const {
  for (size_t i = 0; i < group_.outputs.size(); ++i) {
    if ((columns_.most > 1 && step_of(output_offset(i), columns_.bin) != 1) ||
        (rows_.most > 1 && step_of(output_offset(i), rows_.bin) != columns_.most)) {
      return false;
    }
  }
  return true;
}

Expr SeparableKernel::positions() const {
  return (rows_.piece.end - rows_.piece.begin) * (columns_.piece.end - columns_.piece.begin);
}

Pieces SeparableKernel::start_kernel(int64_t span, int threads, bool by_channels) {
  const Pieces channels(sum_.channel, context_.integer(span));
  Exprs grid = region_axes(group_, sum_);
  grid.insert(by_channels ? grid.begin() : grid.end(), channels.piece);
  grid.append({rows_.piece.piece, columns_.piece.piece});
  kernel_ = new_kernel(group_, grid, threads);
  kernel_.description = "separable: lists of cells for " + std::to_string(rows_.most) + " x " +
                        std::to_string(columns_.most) + " bins, " + std::to_string(span) +
                        (has_adjacent_channels() ? " adjacent" : " strided") + " channels";
  rows_.place(kernel_, context_.boolean(true), setting_);
  // The columns may be far too many where there are no rows.
  columns_.place(kernel_, rows_.sampled, setting_);
  return channels;
}

Expr SeparableKernel::is_first_pass() const { return eq(rows_.pass, 0) & eq(columns_.pass, 0); }

Statements SeparableKernel::bind_bins(Expr position) const {
  return {Let{rows_.bin, rows_.piece.begin + position / columns_.most},
          Let{columns_.bin, columns_.piece.begin + position % columns_.most}};
}

Expr SeparableKernel::load_at(Expr row, Expr column, Expr mask) const {
  Exprs indices(Access(sum_.load).indices.begin(), Access(sum_.load).indices.end());
  indices[sum_.rows.dimension] = row;
  indices[sum_.columns.dimension] = column;
  return load(context_, sum_.load->tensor, indices, mask);
}

Expr SeparableKernel::readable() const {
  const Exprs place{context_.axis(rows_.size), context_.axis(columns_.size)};
  const Exprs guarded =
      guard_loads({place[0], place[1], load_at(place[0], place[1], {})}, setting_.facts);
  if (!guarded[2].is(Op::Load)) return context_.boolean(false);
  Expr all = gt(rows_.size, 0) & gt(columns_.size, 0);
  for (const Expr test : conjuncts(Access(guarded[2]).mask)) {
    if (!uses_any(test, {guarded[0], guarded[1], sum_.channel})) all = all & test;
  }
  return all;
}

Expr SeparableKernel::running_sum(const Tensor* tile, Expr slot, int batch) const {
  // The tests of the other indices empty the loops, so that the cells need none.
  const Expr group =
      context_.axis(select(readable(), ceil_div(rows_.length(), batch), context_.integer(0)));
  const Expr across = context_.axis(columns_.length());
  const Expr outer = context_.carry(group, sum_.sum->type);
  const Expr inner = context_.carry(across, sum_.sum->type);
  Expr next = inner;
  for (int i = 0; i < batch; ++i) {
    const Expr down = group * batch + i;
    const Expr exists = i == 0 ? context_.boolean(true) : lt(down, rows_.length());
    const Expr element = load_at(rows_.cell(down, exists), columns_.cell(across, {}), exists);
    const Expr weight = read(rows_.weights, rows_.slot(down), exists) *
                        read(columns_.weights, columns_.slot(across));
    next = fma(weight, cast(element, weight->type), next);
  }
  const Expr start = rows_.starts ? read(rows_.starts, rows_.own()) : literal(next, 0);
  const Expr total =
      setting_.flatten(fold(group, outer, start, fold(across, inner, outer, next)))[0];
  return is_first_pass().equals(1) ? total : total + read(tile, slot, ~is_first_pass());
}

Exprs SeparableKernel::results(Expr total) const {
  Rewriter finish(context_);
  finish.replace(sum_.sum, total);
  return setting_.flatten(finish(group_.values));
}

Expr SeparableKernel::output_offset(size_t i) const {
  return setting_.layouts.offset(group_.outputs[i], group_.indices).to_expr(context_);
}

Expr SeparableKernel::output_offset(size_t i, Expr channel, Expr position) const {
  return substitute(output_offset(i), {sum_.channel, rows_.bin, columns_.bin},
                    {channel, rows_.piece.begin, columns_.piece.begin}) +
         position;
}

}  // namespace detfuse::scheduler
