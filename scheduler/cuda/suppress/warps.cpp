#include "scheduler/cuda/suppress/warps.h"

#include "ir/core/rewrite.h"
#include "scheduler/cuda/cooperation.h"
#include "scheduler/cuda/schedules.h"
#include "scheduler/cuda/suppress/verdicts.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// Where there are no extents to screen by: the pairs that a multiprocessor can test in about the
/// time that a chain of tiles would take.
constexpr double kTestedPairs = 0x1p17;
/// A list that is this short fills within a few tiles, as a rule. That takes less time than to
/// start a warp for more than this many candidates on each multiprocessor.
constexpr int64_t kShortList = 1024;
constexpr int64_t kStartedCandidates = 512;

/// In a round, each thread of a warp has every 32nd place, and a bit for each.
constexpr int64_t kRoundPlaces = int64_t{kWarp} * kWarp;
/// A thread screens this many candidates at once, to hide latency, if that has few enough nodes.
constexpr int kScreenLanes = 4;
constexpr size_t kMaxScreenNodes = 128;

Expr lowest_bit(Expr bits) { return bits & -bits; }

/// Which bit is the one that an int32 has set: the exponent of a float.
Expr number_of(Expr bit) {
  const Expr exponent = bitcast(cast(bit, DType::Float32), DType::Int32) >> 23;
  return cast((exponent - 127) & (kWarp - 1), DType::Int64);
}

class WarpSuppressor : Verdicts {
 public:
  WarpSuppressor(const Group& group, Setting& setting, std::optional<Search> search)
      : Verdicts(group, setting),
        teams_(j_, context_.integer(kTeam)),
        conflict_(setting.flatten(group.values[0])[0]),
        own_(flat_separation()),
        search_(search.value_or(Search{zero_, teams_.begin, i_, own_})),
        screens_(search || !own_.extents.empty()),
        shares_screen_(screens_ && !search),
        round_(context_.axis(j_[1])),
        rivals_(new_word()) {
    search_.fields.rewrite([&](Expr e) { return substitute(e, j_, i_); });
  }

  std::vector<Kernel> run() {
    Exprs grid = segments_;
    grid.insert(grid.begin(), teams_.piece);
    kernel_ = new_kernel(group_, count_of(context_, grid), kTileCandidates);
    alive_ = thread_words();
    open_ = thread_words();
    add(start(grid));

    const Expr teammate = min(teams_.begin + rank(), j_);
    const Expr own_verdict = word_var(context_);
    add({Let{j_, min(teams_.begin + warp(), j_[1] - 1)}, peek(own_verdict, j_),
         Vote{lt(rank(), warp()) & substitute(conflict_, i_, teammate), rivals_, {}, {}}});
    add(stay_unless(ne(own_verdict, 0) | ~is_real() | ~eligible()));
    add({announce(ge(search_.begin, search_.end))});
    add(shares_screen_ ? search_as_team() : search_alone());
    add(settle_team());
    add({Let{tiles_.piece, teams_.piece / (kTileCandidates / kTeam)},
         Branch{eq(teams_.end, tiles_.end), list_tile(), {}}});
    kernel_.description = "suppress: a warp for each candidate, in ticket order";
    return {clear(), std::move(kernel_)};
  }

 private:
  void add(const Statements& statements) { llvm::append_range(kernel_.body, statements); }
  Expr new_word() const { return word_var(context_, DType::Int32); }

  /// A variable for each thread, and its value.
  const Tensor* thread_words() { return setting_.add_local(kernel_, DType::Int32, kWarp * kTeam); }
  Expr get(const Tensor* words) const { return read(words, kernel_.thread); }
  Store set(const Tensor* words, Expr value) const { return {words, kernel_.thread, {value}, {}}; }

  /// These are the same in all threads of a warp.
  Expr is_real() const { return lt(teams_.begin + warp(), j_[1]); }
  Expr is_alive() const { return alive_at(kernel_.thread); }
  /// Makes the warp's candidate alive, unless any of its threads has a `reason`.
  Statements stay_unless(Expr reason) const {
    const Expr reasons = new_word();
    return {Vote{reason, reasons, {}, {}}, set_alive_at(kernel_.thread, eq(reasons, 0))};
  }

  /// Publishes the verdict, if it is known. `searched`: no earlier team can still drop it.
  Statement announce(Expr searched) const {
    return Branch{eq(rank(), 0) & is_real() & (~is_alive() | (searched & eq(rivals_, 0))),
                  {publish(j_, is_alive())},
                  {}};
  }

  Loop rounds(Statements body, Expr until) const {
    Loop loop = serial_loop(round_, search_.begin, search_.end, 1, std::move(body));
    loop.step = context_.integer(kRoundPlaces);
    loop.kind = Loop::Until{until};
    return loop;
  }

  Statements search_alone() {
    const Expr test = screens_ ? own_.may_conflict_with(search_.fields) : conflict_;
    // Lanes would share out the stage's own loops too, and so change their sums.
    if (llvm::none_of(group_.values, [](Expr e) { return e->has_loop; }) &&
        nodes_of(test).size() <= kMaxScreenNodes) {
      kernel_.spread.lanes = kScreenLanes;
    }
    const Expr first = round_ + rank();
    const Expr steps = context_.axis(context_.integer(kWarp + 1));
    const Expr step = context_.axis(steps);
    const Expr hit = substitute(test, i_, first + step * kWarp);
    const Expr own_verdict = word_var(context_);
    Statements body{peek(own_verdict, j_),
                    Let{steps, min(max(search_.end - first + (kWarp - 1), 0) / kWarp, kWarp)},
                    set(open_, reduce(Combiner::Sum, step,
                                      select(hit, 1 << cast(step, DType::Int32), word(0))))};
    llvm::append_range(body, finish_round(own_verdict));
    return {Branch{is_alive(), {rounds(std::move(body), ~is_alive())}, {}}};
  }

  /// Each thread fetches a few candidates of the round, and screens them for the whole team. Those
  /// that are dropped already are left out.
  Statements search_as_team() {
    constexpr int kShare = kWarp / kTeam;
    const Expr member = context_.axis(context_.integer(kTeam));
    Separation members = own_;
    Statements introduce;
    members.rewrite([&](Expr field) {
      const Tensor* table = setting_.add_local(kernel_, field->type, kTeam);
      introduce.emplace_back(Store{table, warp(), {field}, {}});
      return read(table, member);
    });

    const Expr own_verdict = word_var(context_);
    Statements body{peek(own_verdict, j_)};
    Expr wanted = word(0);
    Expr hits = word(0);
    for (int k = 0; k < kShare; ++k) {
      const Expr place = round_ + (warp() * kShare + k) * kWarp + rank();
      const Expr item = min(place, j_[1] - 1);
      const Expr verdict = word_var(context_);
      Separation theirs = search_.fields;
      theirs.rewrite([&](Expr field) { return substitute(field, i_, item); });
      body.emplace_back(peek(verdict, item));
      wanted =
          wanted | select(lt(place, search_.end) & ne(verdict, kDropped), word(1 << k), word(0));
      hits = hits | select(members.may_conflict_with(theirs), word(1 << k), word(0));
    }
    // For each member, what each thread has found, in the bits that the member's warp has for it.
    const Tensor* found =
        setting_.add_local(kernel_, DType::Int32, int64_t{kTeam} * kTileCandidates);
    const Store note{found,
                     member * kTileCandidates + kernel_.thread,
                     {(hits & wanted) << cast(warp() * kShare, DType::Int32)},
                     {}};
    Expr own_hits = word(0);
    Expr anyone = context_.boolean(false);
    for (int other = 0; other < kTeam; ++other) {
      own_hits = own_hits | read(found, warp() * kTileCandidates + rank() + other * kWarp);
      anyone = anyone | alive_at(zero_ + other * kWarp);
    }
    Statements own_part{set(open_, own_hits)};
    llvm::append_range(own_part, finish_round(own_verdict));
    llvm::append_range(body, Statements{serial_loop(member, zero_, member[1], 1,
                                                    {Branch{alive_at(member * kWarp), {note}, {}}}),
                                        Barrier{}, Branch{is_alive(), own_part, {}}, Barrier{}});
    return {Branch{eq(rank(), 0), introduce, {}}, Barrier{},
            Branch{anyone, {rounds(std::move(body), ~anyone)}, {}}};
  }

  /// What follows the screen. The warp's own verdict is set if a full list has dropped it.
  Statements finish_round(Expr own_verdict) {
    const Expr waiting = new_word();
    Statements statements = screens_ ? test_open() : Statements();
    llvm::append_range(statements, stay_unless(ne(own_verdict, 0)));
    llvm::append_range(statements,
                       Statements{Vote{ne(get(open_), 0), waiting, {}, {}},
                                  Branch{is_alive() & ne(waiting, 0), {await_open()}, {}},
                                  announce(ge(round_ + kRoundPlaces, search_.end))});
    return statements;
  }

  Expr item_of(Expr bit) const {
    return substitute(search_.item, i_, min(round_ + rank() + number_of(bit) * kWarp, j_[1] - 1));
  }

  /// Leaves the bits of the candidates that conflict, and belong to earlier teams. Each thread goes
  /// through its own, so a warp makes few tests in which most threads have nothing to do.
  Statements test_open() {
    const Tensor* untested = thread_words();
    const Expr bits = new_word();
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
  /// none polls the warp's own, for which no other warp competes.
  Statement await_open() const {
    const Expr bits = new_word();
    const Expr waiting = new_word();
    const Expr verdict = word_var(context_);
    const Expr bit = lowest_bit(cast(bits, DType::Int32));
    const Expr left = cast(bits, DType::Int32) ^ select(eq(verdict, kDropped), bit, word(0));
    Statements poll{Let{bits, cast(get(open_), DType::Int64)},
                    peek(verdict, select(eq(bits, 0), j_, item_of(bit))),
                    Vote{ne(left, 0), waiting, {}, {}}, set(open_, left)};
    llvm::append_range(poll, stay_unless(eq(verdict, kKept)));
    const Expr turn = context_.axis(context_.integer(INT64_MAX));
    Loop polls = serial_loop(turn, zero_, turn[1], 1, std::move(poll));
    polls.kind = Loop::Until{~is_alive() | eq(waiting, 0)};
    return polls;
  }

  /// Decides the candidates that have rivals, which few do.
  Statements settle_team() {
    const Tensor* all_rivals = setting_.add_local(kernel_, DType::Int32, kTeam);
    const Expr rivals = cast(rivals_, DType::Int32);
    // A candidate that is dropped already has this rival, which is always kept.
    const Expr outsider = word(1 << kTeam);
    Expr kept = outsider;
    for (int member = 0; member < kTeam; ++member) {
      const Expr wins = eq(read(all_rivals, zero_ + member) & kept, 0);
      kept = kept | select(wins, word(1 << member), word(0));
    }
    const Store tell{all_rivals, warp(), {select(is_alive(), rivals, outsider)}, {}};
    return {
        Branch{eq(rank(), 0), {tell}, {}}, Barrier{},
        Branch{
            eq(rank(), 0) & is_alive() & ne(rivals, 0), {publish(j_, eq(rivals & kept, 0))}, {}}};
  }

  Pieces teams_;
  Expr conflict_;
  /// The keys and extents of `j_`.
  Separation own_;
  Search search_;
  /// Without a screen, every pair gets the whole test.
  bool screens_;
  bool shares_screen_;
  /// The first place of a round.
  Expr round_;
  /// A bit for each earlier member of the team that conflicts with the warp's candidate.
  Expr rivals_;
  /// For each thread, a bit for each of its places in this round that may yet drop that candidate.
  const Tensor* open_ = nullptr;
};

}  // namespace

std::vector<Kernel> warp_suppression(const Group& group, Setting& setting,
                                     std::optional<Search> search) {
  return WarpSuppressor(group, setting, std::move(search)).run();
}

Outcome suppress_by_warps(const Request& request) {
  const Group& group = request.group;
  const int multiprocessors = request.setting.target.gpu.multiprocessors;
  const auto build = [&](Expr) { return warp_suppression(group, request.setting); };
  const Expr size = group.axes.back()[1];
  const Expr candidates = count_of(group.context(), llvm::ArrayRef<Expr>(group.axes).drop_back());
  if (Separation(group.values, group.axes).extents.empty()) {
    const Expr pairs = 0.5 * cast(candidates, DType::Float64) * cast(size, DType::Float64);
    return request.accept_if(le(pairs, kTestedPairs * multiprocessors),
                             "there are too many pairs to test them all", build);
  }
  const Expr limit = group.stage->shape.back();
  const Expr ends_early = lt(limit, size) & le(limit, kShortList);
  const Expr starts_few = ~ends_early | le(candidates, kStartedCandidates * multiprocessors);
  return request.accept_if(starts_few & le(size, longest_search(request.setting.target)),
                           "there are many candidates, and most may need no look", build);
}

}  // namespace detfuse::scheduler::cuda
