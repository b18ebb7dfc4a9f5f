#include "scheduler/cpu/suppress_grid.h"

#include <cmath>

#include "ir/core/rewrite.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// A sample takes at most one candidate in this many, and this many in all.
constexpr int kLeastStride = 16;
constexpr int kMaxSamples = 128;
/// An outlier has this many times the mean distance from the centre, or the mean length. Outliers
/// hide those of a much smaller scale, so each pass after the first removes one scale.
constexpr double kOutlyingDistance = 6;
constexpr double kOutlyingLength = 16;
constexpr int kMaxPasses = 6;
/// A bad grid costs a short run less. So there are two passes, and one for each this many
/// candidates.
constexpr int kPassCandidates = 3072;
/// What the first pass takes for both means. No sum of what it lets in can overflow.
constexpr double kVast = 0x1p90;
/// A sample's figures for each extent: the least and the greatest low end, and two sums.
enum Figure : uint8_t { kLeast, kGreatest, kLows, kLengths, kFigures };
/// A candidate is too long for its cell from about this many times the mean length.
constexpr double kReachInMeans = 3;
/// A row costs a loop, so rows are as tall as that length. Columns cost nothing, and are finer.
constexpr int kColumnsInReach = 8;
/// The fewest candidates for each slab of rows, for each row that keys share, and for each cell.
constexpr int kSlabCandidates = 64;
constexpr int kRowCandidates = 32;
constexpr int kCellCandidates = 2;
/// With no more rows or columns than this, a hash times their number fits in an int32.
constexpr int kMaxSlabs = 1 << (31 - Separation::kHashBits);
/// Past this many tables, the test fetches the rest by the candidate's number.
constexpr size_t kMaxFieldTables = 16;

Expr as_int32(Expr e) { return cast(e, DType::Int32); }
Expr as_index(Expr e) { return cast(e, DType::Int64); }

/// One instruction each, which gives `bound` for a NaN.
Expr not_below(Expr x, Expr bound) { return select(gt(x, bound), x, bound); }
Expr not_above(Expr x, Expr bound) { return select(lt(x, bound), x, bound); }

/// The int32 that is nearest to a float32 in [0, kMaxSlabs - 1]. A cast would take far more code.
Expr nearest_slab(Expr x) { return bitcast(x + 0x1p23, DType::Int32) & (kMaxSlabs - 1); }

}  // namespace

CandidateGrid::CandidateGrid(Stage stage, Expr begin, Expr end, Setting& setting)
    : stage_(std::move(stage)),
      setting_(setting),
      context_(setting.context),
      begin_(begin),
      end_(end),
      lanes_(setting.cpu_lanes()),
      room_(ceil_div(stage_.j[1], lanes_) * lanes_),
      place_(context_.axis(room_)),
      starts_(new_table(DType::Int32)),
      places_(new_table(DType::Int32)),
      alive_(new_table(DType::Int32)) {
  stage_.separation.extents.resize(std::min<size_t>(stage_.separation.extents.size(), 2));
  const Expr length = max(as_int32(end - begin), kLeastCandidates);
  const Exprs sample = take_sample();
  down_ = cut(1, sample, min(length / kSlabCandidates, kMaxSlabs - 1), 1);
  rows_ =
      stage_.separation.keys.empty() ? down_.slabs + 1 : min(length / kRowCandidates, kMaxSlabs);
  across_ = cut(0, sample, min(length / kCellCandidates / rows_, kMaxSlabs), kColumnsInReach);
  if (!stage_.separation.extents.empty()) {
    // Infinity has a column of its own. A NaN at the high end reaches it too.
    const auto [low, high] = stage_.separation.extents[0];
    across_.low = select(eq(low, INFINITY), across_.slabs, across_.low);
    across_.high = select(lt(high, INFINITY), across_.high, across_.slabs);
    across_.slabs = across_.slabs + 1;
  }
  move_fields_to_tables();
}

const Tensor* CandidateGrid::new_table(DType type) const {
  return context_.buffer("grid", type, stage_.segments * room_);
}

Expr CandidateGrid::index_at(const Tensor* table, Expr index) const {
  return as_index(read(table, slot(index)));
}

Exprs CandidateGrid::take_sample() const {
  const Expr step = context_.axis(min((end_ - begin_) / kLeastStride, kMaxSamples));
  const Expr stride = max((end_ - begin_) / kMaxSamples, kLeastStride);
  // Even steps could fall in time with a pattern in the data.
  const Expr jitter = step * step / kLeastStride % kLeastStride;
  const Expr candidate = min(begin_ + step * stride + jitter, stage_.j[1] - 1);
  Separation own = stage_.separation;
  own.rewrite([&](Expr e) { return substitute(e, stage_.j, candidate); });
  if (own.extents.empty()) return {};

  // Each pass sums up the candidates that are no outliers by the pass before.
  const Expr pass = context_.axis(min(2 + (end_ - begin_) / kPassCandidates, kMaxPasses));
  Exprs before;
  while (before.size() < kFigures * own.extents.size() + 2)
    before.push_back(context_.carry(pass, DType::Float32));
  const auto mean = [&](size_t figure) { return before[figure] / before.back(); };
  Expr usable = substitute(stage_.eligible, stage_.j, candidate);
  Expr distance;
  for (size_t axis = 0; axis < own.extents.size(); ++axis) {
    const auto [low, high] = own.extents[axis];
    const Expr along = abs(low - mean(kFigures * axis + kLows));
    distance = distance ? distance + along : along;
    usable = usable & le(abs(high - low), kOutlyingLength * mean(kFigures * axis + kLengths));
  }
  usable = usable & le(distance, kOutlyingDistance * mean(before.size() - 2));

  Exprs guesses, carries, starts, nexts;
  const auto track = [&](double guess, double start, llvm::function_ref<Expr(Expr)> next) {
    const Expr carry = carries.emplace_back(context_.carry(step, DType::Float32));
    guesses.push_back(literal(carry, guess));
    starts.push_back(literal(carry, start));
    nexts.push_back(select(usable, next(carry), carry));
  };
  for (const Extent& extent : own.extents) {
    track(0, INFINITY, [&](Expr least) { return not_above(extent.low, least); });
    track(0, -INFINITY, [&](Expr most) { return not_below(extent.low, most); });
    track(0, 0, [&](Expr sum) { return sum + extent.low; });
    track(kVast, 0, [&](Expr sum) { return sum + abs(extent.high - extent.low); });
  }
  track(kVast, 0, [&](Expr sum) { return sum + distance; });
  track(1, 0, [](Expr count) { return count + 1; });
  return fold(pass, before, guesses, fold(step, carries, starts, nexts));
}

CandidateGrid::Axis CandidateGrid::cut(size_t extent, llvm::ArrayRef<Expr> sample, Expr most_slabs,
                                       int slabs_in_reach) const {
  const Expr none = literal(most_slabs, 0);
  if (extent >= stage_.separation.extents.size()) return {none + 1, none, none, none};
  const auto [low, high] = stage_.separation.extents[extent];
  const llvm::ArrayRef<Expr> figures = sample.drop_front(kFigures * extent);
  const Expr origin = figures[kLeast];
  const Expr span = figures[kGreatest] - origin;
  const Expr reach = kReachInMeans * figures[kLengths] / sample.back();
  const Expr zero = literal(span, 0);
  const Expr most = cast(most_slabs - 1, DType::Float32);
  const Expr scale = not_below(not_above(most / span, slabs_in_reach / reach), zero);
  const Expr last = not_above(not_below(span * scale, zero), most);

  // Whatever the sample, a low end is never in a later slab than a high end that is not below it.
  // Of ends whose positions are NaN, the low go first and the high go last.
  const auto position = [&](Expr end) { return (end - origin) * scale; };
  return {nearest_slab(last) + 1, max(nearest_slab(reach * scale), 1),
          nearest_slab(not_above(not_below(position(low), zero), last)),
          nearest_slab(not_below(not_above(position(high), last), zero))};
}

Expr CandidateGrid::row_start(Expr slab) const {
  if (stage_.separation.keys.empty()) return slab * across_.slabs;
  const Expr row = ((stage_.separation.hash() * rows_) >> Separation::kHashBits) + slab;
  return select(lt(row, rows_), row, row - rows_) * across_.slabs;
}

void CandidateGrid::move_fields_to_tables() {
  const Expr j = stage_.j;
  const auto stored = [&](Expr field) {
    const Tensor* table = new_table(field->type);
    copies_.emplace_back(Store{table, slot(place_), {field}, {}});
    return read(table, slot(place_));
  };
  const auto is_known = [&](Expr var) { return var != stage_.i && stage_.conflict.uses(var); };
  test_ = Rewriter(context_, [&](Expr e, Rewriter&) {
    if (!e.uses(j)) return e;
    if (e == j) return clamp(as_index(stored(as_int32(j))), literal(j, 0), j[1] - 1);
    const bool is_field = e.is(Op::Read) || e.is(Op::Result);
    return is_field && llvm::all_of(e->vars, is_known) && copies_.size() < kMaxFieldTables
               ? stored(e)
               : Expr();
  })(stage_.conflict);
}

Statements CandidateGrid::build() const {
  const Expr j = stage_.j;
  const Expr zero = literal(j, 0);
  const auto set = [&](const Tensor* table, Expr index, Expr value) {
    return Store{table, slot(index), {as_int32(value)}, {}};
  };
  const auto whole_lanes = [&](Expr count) { return ceil_div(count, lanes_) * lanes_; };
  const Expr cells = as_index(rows_ * across_.slabs);
  const Expr too_long =
      gt(down_.high - down_.low, down_.reach) | gt(across_.high - across_.low, across_.reach);
  const Expr own_cell =
      select(stage_.eligible, row_start(select(too_long, down_.slabs, down_.low)) + across_.low,
             as_int32(cells));

  // Copies of the last candidate fill the last register, so that every test is of real values.
  const Expr padded = whole_lanes(end_ - begin_);
  const Expr number = context_.axis(room_);
  const Expr cell = context_.axis(room_);
  // Where it is ragged, the last register overlaps the one before, which saves a copy of its code.
  const Expr first = context_.axis(room_);
  const Expr lane = context_.axis(context_.integer(lanes_));
  const Let find_cell{cell, select(lt(number, end_ - begin_), index_at(places_, number), cells)};
  // Each cell's end falls back to its start as its candidates are placed.
  Statements move{Let{j, min(begin_ + number, end_ - 1)},
                  find_cell,
                  Let{place_, index_at(starts_, cell) - 1},
                  set(starts_, cell, place_),
                  set(places_, number, place_),
                  set(alive_, place_, lt(cell, cells))};
  llvm::append_range(move, copies_);
  return {
      serial_loop(number, zero, padded / lanes_, 1,
                  {Let{first, min(number * lanes_, end_ - begin_ - lanes_)},
                   serial_loop(lane, zero, lane[1], lanes_,
                               {set(places_, first + lane,
                                    substitute(own_cell, j, begin_ + first + lane))})}),
      serial_loop(cell, zero, whole_lanes(cells + 1), lanes_, {set(starts_, cell, zero)}),
      serial_loop(number, zero, padded, 1,
                  {find_cell, set(starts_, cell, index_at(starts_, cell) + 1)}),
      serial_loop(cell, zero, cells, 1,
                  {set(starts_, cell + 1, index_at(starts_, cell + 1) + index_at(starts_, cell))}),
      serial_loop(number, zero, padded, 1, std::move(move))};
}

Expr CandidateGrid::is_alive(Expr candidate) const {
  return ne(read(alive_, slot(index_at(places_, candidate - begin_))), 0);
}

Statements CandidateGrid::drop_conflicts() const {
  const auto first_of = [](const Axis& axis) { return max(axis.low - axis.reach, 0); };
  // The step after the last slab that `i` reaches is for the row of long candidates.
  const Expr step = context_.axis(context_.integer(kMaxSlabs + 1));
  const Expr is_long = gt(as_int32(step), down_.high);
  const Expr row = row_start(select(is_long, down_.slabs, as_int32(step)));
  const Expr from = context_.axis(room_ + 1);
  const Expr to = context_.axis(room_ + 1);
  const Expr survives = ne(read(alive_, slot(place_)), 0) & ~test_;
  const Loop tests = serial_loop(place_, from / lanes_ * lanes_, ceil_div(to, lanes_) * lanes_,
                                 lanes_, {Store{alive_, slot(place_), {as_int32(survives)}, {}}});
  const Expr first_column = select(is_long, literal(row, 0), first_of(across_));
  return {
      Let{stage_.j, stage_.i},
      serial_loop(step, as_index(min(first_of(down_), down_.high + 1)), as_index(down_.high + 2), 1,
                  {Let{from, index_at(starts_, as_index(row + first_column))},
                   Let{to, index_at(starts_, as_index(row + across_.high + 1))},
                   Branch{lt(from, to), {tests}, {}}})};
}

}  // namespace detfuse::scheduler::cpu
