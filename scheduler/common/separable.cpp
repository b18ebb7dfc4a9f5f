#include "scheduler/common/separable.h"

#include "ir/core/rewrite.h"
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

Expr extent_along(const SampledAxis& axis, const SeparableSum& sum) {
  return extent(sum.load->tensor, axis.dimension, sum.load[0]);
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
  if (!sum || sum->channel[1]->range.max < kMinTransposedLanes) return std::nullopt;
  // A Read that no list moves could leave the loops over the lists, which are all that guard it.
  for (const SampledAxis* axis : {&sum->rows, &sum->columns}) {
    if (extent_along(*axis, *sum)->range.max <= 1) return std::nullopt;
  }
  return sum;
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
      size(extent_along(axis, sum)),
      bin(axis.bin ? axis.bin : size->context->axis(literal(size, 1))),
      most(side_of(bin, room)),
      piece(bin, literal(bin, most)),
      unread(&axis == &sum.rows ? sum.unread : Expr()) {}

Expr CellLists::length() const {
  return clamp(integer_at(lengths, own()), literal(bin, 0), literal(bin, kEntries));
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

Expr SeparableKernel::running_sum(const Tensor* tile, Expr slot, int batch) const {
  const Expr zero = context_.integer(0);
  Exprs indices(Access(sum_.load).indices.begin(), Access(sum_.load).indices.end());
  const Expr any_row = indices[sum_.rows.dimension] = context_.axis(rows_.size);
  const Expr any_column = indices[sum_.columns.dimension] = context_.axis(columns_.size);
  const Exprs flat =
      setting_.flatten({any_row, any_column, load(context_, sum_.load->tensor, indices)});
  const Exprs place{flat[0], flat[1]};
  const Expr source = flat[2];
  if (!source.is(Op::Read)) return literal(sum_.sum, 0);

  // A test of the other indices empties the loops, so that the cells need none.
  Expr readable = context_.boolean(true);
  Expr mask = readable;
  for (const Expr test : conjuncts(Access(source).mask)) {
    Expr& all = uses_any(test, {place[0], place[1], sum_.channel}) ? mask : readable;
    all = all & test;
  }
  const Expr height = select(readable, rows_.length(), zero);
  const Expr group = context_.axis(ceil_div(height, batch));
  const Expr across = context_.axis(columns_.length());
  // The lists hold only cells that are in range. The clamp shows how wide an offset can be.
  const auto cell = [&](const CellLists& lists, Expr entry, Expr exists, Expr var) {
    return clamp(integer_at(lists.cells, lists.slot(entry), exists), zero, var[1] - 1);
  };
  const Expr outer = context_.carry(group, sum_.sum->type);
  const Expr inner = context_.carry(across, sum_.sum->type);
  Expr next = inner;
  for (int i = 0; i < batch; ++i) {
    const Expr down = group * batch + i;
    const Expr exists = i == 0 ? context_.boolean(true) : lt(down, height);
    Exprs operands(source->operands.begin(), source->operands.end());
    operands.end()[-2] = mask & exists;
    const Expr element =
        substitute(context_.make(Op::Read, source->type, operands, 0, source->tensor), place,
                   {cell(rows_, down, exists, place[0]), cell(columns_, across, {}, place[1])});
    const Expr weight = read(rows_.weights, rows_.slot(down), exists) *
                        read(columns_.weights, columns_.slot(across));
    next = fma(weight, cast(element, weight->type), next);
  }
  const Expr start = rows_.starts ? read(rows_.starts, rows_.own()) : literal(next, 0);
  const Expr total = fold(group, outer, start, fold(across, inner, outer, next))[0];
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
