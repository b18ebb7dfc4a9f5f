#include "scheduler/cuda/suppress_warps.h"

#include "ir/analysis/search.h"
#include "ir/core/rewrite.h"
#include "scheduler/common/scatter.h"
#include "scheduler/common/suppress.h"
#include "scheduler/cuda/cooperation.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// The pairs for each multiprocessor that it looks at in the time that a chain of tiles would take:
/// by comparing extents, and by the whole test.
constexpr double kScreenedPairs = 0x1p23;
constexpr double kTestedPairs = 0x1p17;
/// With fewer candidates in a segment, looking at all pairs takes less time than a sort.
constexpr int64_t kLeastGrouped = 12'288;

/// A thread screens this many candidates at once, to hide latency, if that has few enough nodes.
constexpr int kScreenLanes = 8;
constexpr size_t kMaxScreenNodes = 128;

/// A candidate's word is 0 until it has one of these.
constexpr int64_t kDropped = 1;
constexpr int64_t kKept = 2;

Expr lowest_bit(Expr bits) { return bits & -bits; }
/// Which bit is the one that an int32 has set: the exponent of a float.
Expr number_of(Expr bit) {
  const Expr exponent = bitcast(cast(bit, DType::Float32), DType::Int32) >> 23;
  return cast((exponent - 127) & (kWarp - 1), DType::Int64);
}

class WarpSuppressor : Suppressor {
 public:
  WarpSuppressor(const Group& group, Setting& setting)
      : Suppressor(group, setting),
        teams_(j_, context_.integer(kTeam)),
        conflict_(setting.flatten(group.values[0])[0]),
        own_(flat_separation()),
        search_{zero_, teams_.begin, i_, own_} {
    search_.fields.rewrite([&](Expr e) { return substitute(e, j_, i_); });
  }

  /// Adds kernels that sort the candidates by group, and has `run` search in that order.
  void sort_by_group(Expr calls) {
    Group sorting = group_;
    sorting.axes.erase(sorting.axes.end() - 2);
    sorting.indices = sorting.axes;
    sorting.values = {Separation(group_.values, group_.axes).hash()};
    sorting.stage = context_.sort(out_->name, sorting.axes, sorting.values);
    sorting.outputs = {sorting.stage};
    sorting.reason = "candidates with equal keys must lie together";
    kernels_ = schedule_group(sorting, calls, setting_);

    const auto item_at = [&](Expr place, Expr mask = {}) {
      return clamp(read(sorting.stage, slot(place), mask), zero_, j_[1] - 1);
    };
    const Expr group_start = count_leading(i_, j_[1], [&](Expr place, Expr within) {
      return lt(substitute(own_.hash(), j_, item_at(clamp(place, zero_, i_), within)), own_.hash());
    });
    Statements body{Let{j_, item_at(i_)}};
    const auto stored = [&](Expr value, Expr at) {
      const Tensor* table = context_.buffer("groups", value->type, shape_of(sorting.axes));
      body.emplace_back(Store{table, slot(at), {value}, {}});
      return read(table, slot(at));
    };
    const auto place_of = [&](Expr place) {
      return clamp(cast(stored(cast(place, DType::Int32), j_), DType::Int64), zero_, j_[1] - 1);
    };
    search_ = {place_of(group_start), place_of(i_), item_at(i_), own_};
    search_.fields.rewrite([&](Expr field) { return stored(field, i_); });
    sorting.axes.back() = i_;
    kernels_.push_back(item_kernel(sorting, sorting.axes, body, kItemThreads, kItemThreads));
    kernels_.back().description = "suppress: finds each candidate's group";
  }

  std::vector<Kernel> run() {
    // Each candidate's verdict; for each tile, 1 more than it keeps; and the count of tickets.
    const Expr ticket_slot = count_of(context_, segments_) * (j_[1] + tiles_.piece[1]);
    progress_ = context_.buffer("progress", DType::Int64, ticket_slot + 1);
    Exprs grid = segments_;
    grid.insert(grid.begin(), teams_.piece);
    kernel_ = new_kernel(group_, count_of(context_, grid), kTileCandidates);
    alive_ = thread_words();
    open_ = thread_words();
    add(take_ticket(kernel_, setting_, grid, progress_, ticket_slot));

    const Expr real = lt(teams_.begin + warp(), j_[1]);
    const Expr rivals = word_var(context_, DType::Int32);
    add({Let{j_, min(teams_.begin + warp(), j_[1] - 1)},
         Vote{lt(rank(), warp()) & substitute(conflict_, i_, min(teams_.begin + rank(), j_)),
              rivals,
              {},
              {}},
         set_alive(real & eligible()), Branch{is_alive(), {search()}, {}}});
    add(settle_team(real, cast(rivals, DType::Int32)));
    add({Let{tiles_.piece, teams_.piece / (kTileCandidates / kTeam)},
         Branch{eq(teams_.end, tiles_.end), list_tile(), {}}});
    kernel_.description = "suppress: a warp for each candidate, in ticket order";

    kernels_.push_back(concatenate(
        {fill_kernel(group_, out_, context_.integer(-1)), fill_kernel(group_, progress_, zero_)}));
    kernels_.push_back(std::move(kernel_));
    return std::move(kernels_);
  }

 private:
  /// The candidates of a block.
  static constexpr int kTeam = kTileCandidates / kWarp;

  /// Where candidate `j_` looks for the earlier ones that may conflict with it.
  struct Search {
    Expr begin, end;
    /// The candidate at place `i_`, and its keys and extents.
    Expr item;
    Separation fields;
  };

  void add(const Statements& statements) { llvm::append_range(kernel_.body, statements); }
  Expr word(int32_t value) const { return context_.integer(value, DType::Int32); }
  Expr warp() const { return kernel_.thread / kWarp; }
  Expr rank() const { return kernel_.thread % kWarp; }
  Expr slot(Expr candidate) const { return segment_ * j_[1] + candidate; }

  /// A variable for each thread, and its value.
  const Tensor* thread_words() { return setting_.add_local(kernel_, DType::Int32, kWarp * kTeam); }
  Expr get(const Tensor* words) const { return read(words, kernel_.thread); }
  Store set(const Tensor* words, Expr value) const { return {words, kernel_.thread, {value}, {}}; }
  Expr is_alive() const { return alive_at(kernel_.thread); }
  Store set_alive(Expr value) const { return set_alive_at(kernel_.thread, value); }

  Atomic publish(Expr candidate, Expr kept) const {
    return {Combiner::Max, progress_, slot(candidate),
            select(kept, zero_ + kKept, zero_ + kDropped)};
  }

  /// In a round, each thread takes every 32nd place from `first`, and has a bit in `open_` for
  /// each.
  Statement search() {
    const Expr round = context_.axis(j_[1]);
    const Expr first = round + rank();
    const auto item_of = [&](Expr bit) {
      return substitute(search_.item, i_, min(first + number_of(bit) * kWarp, j_[1] - 1));
    };
    const Expr steps = context_.axis(context_.integer(kWarp + 1));
    const Expr step = context_.axis(steps);
    const bool screens = !own_.extents.empty() || search_.item != i_;
    const Expr test = screens ? own_.may_conflict_with(search_.fields) : conflict_;
    // Lanes would share out the loops of the test too, and so change their sums.
    if (!conflict_->has_loop && !eligible()->has_loop && !test->has_loop &&
        nodes_of(test).size() <= kMaxScreenNodes) {
      kernel_.spread.lanes = kScreenLanes;
    }
    const Expr hit = substitute(test, i_, first + step * kWarp);
    Statements body{Let{steps, min(max(search_.end - first + (kWarp - 1), 0) / kWarp, kWarp)},
                    set(open_, reduce(Combiner::Sum, step,
                                      select(hit, 1 << cast(step, DType::Int32), word(0))))};
    if (screens) llvm::append_range(body, test_open(item_of));
    body.push_back(await_open(item_of));
    Loop rounds = serial_loop(round, search_.begin, search_.end, 1, std::move(body));
    rounds.step = context_.integer(int64_t{kWarp} * kWarp);
    rounds.kind = Loop::Until{~is_alive()};
    return rounds;
  }

  /// Leaves the bits of the candidates that conflict, and belong to earlier blocks. Each thread
  /// goes through its own, so a warp makes few tests in which most threads have nothing to do.
  Statements test_open(llvm::function_ref<Expr(Expr)> item_of) {
    const Tensor* untested = thread_words();
    const Expr bits = word_var(context_, DType::Int32);
    const Expr bit = lowest_bit(cast(bits, DType::Int32));
    Loop tests = serial_loop(
        context_.axis(context_.integer(kWarp)), zero_, zero_ + kWarp, 1,
        {Let{bits, cast(get(untested), DType::Int64)}, Let{i_, item_of(bit)},
         set(untested, cast(bits, DType::Int32) ^ bit),
         set(open_, get(open_) ^ select(conflict_ & lt(i_, teams_.begin), word(0), bit))});
    tests.kind = Loop::Until{eq(cast(bits, DType::Int32), bit)};
    return {set(untested, get(open_)), Branch{ne(get(open_), 0), {tests}, {}}};
  }

  /// Polls until all of the warp's open candidates are dropped, or one is kept. A thread that has
  /// none watches the warp's own candidate, which a full list drops.
  Statement await_open(llvm::function_ref<Expr(Expr)> item_of) const {
    const auto new_word = [&] { return word_var(context_, DType::Int32); };
    const Expr bits = new_word();
    const Expr beaten = new_word();
    const Expr waiting = new_word();
    const Expr verdict = word_var(context_);
    const Expr bit = lowest_bit(cast(bits, DType::Int32));
    const Expr idle = eq(bits, 0);
    const Expr left = cast(bits, DType::Int32) ^ select(eq(verdict, kDropped), bit, word(0));
    const Expr turn = context_.axis(context_.integer(INT64_MAX));
    Loop polls = serial_loop(
        turn, zero_, turn[1], 1,
        {Let{bits, cast(get(open_), DType::Int64)},
         Await{verdict, progress_, slot(select(idle, j_, item_of(bit))),
               context_.integer(INT64_MIN), false},
         Vote{select(idle, ne(verdict, 0), eq(verdict, kKept)), beaten, {}, {}},
         Vote{ne(left, 0), waiting, {}, {}}, set(open_, left), set_alive(eq(beaten, 0))});
    polls.kind = Loop::Until{ne(beaten, 0) | eq(waiting, 0)};
    return polls;
  }

  /// `rivals` has a bit for each earlier candidate of the block that conflicts with the warp's.
  /// Most have none, and publish their verdict without waiting for the others.
  Statements settle_team(Expr real, Expr rivals) {
    const Tensor* all_rivals = setting_.add_local(kernel_, DType::Int32, kTeam);
    // A candidate that is dropped already has this rival, which is always kept.
    const Expr outsider = word(1 << kTeam);
    Expr kept = outsider;
    for (int member = 0; member < kTeam; ++member) {
      const Expr wins = eq(read(all_rivals, zero_ + member) & kept, 0);
      kept = kept | select(wins, word(1 << member), word(0));
    }
    const Expr speaks = eq(rank(), 0) & real;
    const Expr contested = is_alive() & ne(rivals, 0);
    return {Branch{speaks & ~contested, {publish(j_, is_alive())}, {}},
            Branch{eq(rank(), 0),
                   {Store{all_rivals, warp(), {select(is_alive(), rivals, outsider)}, {}}},
                   {}},
            Barrier{}, Branch{speaks & contested, {publish(j_, eq(rivals & kept, 0))}, {}}};
  }

  /// A thread for each candidate of the tile. No tile waits for more than the earlier ones' totals.
  Statements list_tile() {
    const Expr thread = kernel_.thread;
    // The number that each warp keeps, and then the number that earlier tiles keep.
    const Tensor* totals = setting_.add_local(kernel_, DType::Int32, kTeam + 1);
    const Expr candidate = min(tiles_.begin + thread, j_[1] - 1);
    const Expr verdict = word_var(context_);
    const Expr kept = lt(tiles_.begin + thread, j_[1]) & eq(verdict, kKept);
    const Expr in_warp = context_.axis(context_.integer(kWarp + 1));
    const Expr before = context_.axis(context_.integer(kWarp));
    const Expr earlier = context_.axis(j_[1]);
    Expr place = earlier + before;
    Expr total = zero_;
    for (int other = 0; other < kTeam; ++other) {
      const Expr number = cast(read(totals, zero_ + other), DType::Int64) & (2 * kWarp - 1);
      place = place + select(gt(warp(), other), number, zero_);
      total = total + number;
    }
    const auto total_slot = [&](Expr tile) {
      return count_of(context_, segments_) * j_[1] + segment_ * tiles_.piece[1] + tile;
    };
    const Expr tile = context_.axis(tiles_.piece[1]);
    const Expr theirs = word_var(context_);
    const Expr later = context_.axis(j_[1]);
    return {
        Barrier{},
        Await{verdict, progress_, slot(candidate), zero_ + kDropped, false},
        Vote{kept, {}, in_warp, before},
        Branch{eq(rank(), 0), {Store{totals, warp(), {cast(in_warp, DType::Int32)}, {}}}, {}},
        Branch{eq(thread, 0), {Store{totals, zero_ + kTeam, {word(0)}, {}}}, {}},
        Barrier{},
        Branch{eq(thread, 0),
               {Atomic{Combiner::Max, progress_, total_slot(tiles_.piece), total + 1}},
               {}},
        block_loop(kernel_, tile, zero_, tiles_.piece, 1,
                   {Await{theirs, progress_, total_slot(tile), zero_ + 1, false},
                    Atomic{Combiner::Sum, totals, zero_ + kTeam, cast(theirs - 1, DType::Int32)}}),
        Barrier{},
        Let{earlier, cast(read(totals, zero_ + kTeam), DType::Int64)},
        Branch{kept & lt(place, limit_), {Store{out_, entry(place), {candidate}, {}}}, {}},
        Branch{lt(earlier, limit_) & ge(earlier + total, limit_),
               {block_loop(kernel_, later, tiles_.end, j_[1], 1,
                           {publish(later, context_.boolean(false))})},
               {}}};
  }

  Pieces teams_;
  Expr conflict_;
  /// The keys and extents of `j_`.
  Separation own_;
  Search search_;
  std::vector<Kernel> kernels_;
  const Tensor* progress_ = nullptr;
  /// For each thread, a bit for each of its candidates in this round that may yet drop the warp's.
  const Tensor* open_ = nullptr;
};

}  // namespace

Outcome suppress_by_warps(const Request& request) {
  const Group& group = request.group;
  Expr pairs = group.context().real(0.5, DType::Float64);
  for (const Expr axis : group.axes) pairs = pairs * cast(axis[1], DType::Float64);
  const double most =
      (Separation(group.values, group.axes).extents.empty() ? kTestedPairs : kScreenedPairs) *
      request.setting.target.gpu.multiprocessors;
  return request.accept_if(le(pairs, most), "there are too many pairs to look at them all",
                           [&](Expr) { return WarpSuppressor(group, request.setting).run(); });
}

Outcome suppress_by_groups(const Request& request) {
  const Group& group = request.group;
  if (Separation(group.values, group.axes).keys.empty())
    return request.decline("the test compares no keys");
  // With a short list, most candidates are never looked at, and sorting them would be wasted.
  const Expr pays = ge(min(group.axes.back()[1], group.stage->shape.back()), kLeastGrouped);
  return request.accept_if(pays, "too few candidates can be kept to pay for a sort",
                           [&](Expr taken) {
                             WarpSuppressor suppressor(group, request.setting);
                             suppressor.sort_by_group(taken);
                             return suppressor.run();
                           });
}

}  // namespace detfuse::scheduler::cuda
