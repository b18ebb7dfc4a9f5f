#include "scheduler/common/suppress.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/cpu/suppress_grid.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// A grid pays once testing a candidate against the kept list takes this many operations.
constexpr double kGridOperations = 2500;
/// A run that goes into a grid is at most this many times as long as all before it, and this many
/// times what would fill the list at the rate so far.
constexpr int kRunGrowth = 3;
constexpr double kRunMargin = 1.25;

class SerialSuppressor : Suppressor {
 public:
  SerialSuppressor(const Group& group, Setting& setting) : Suppressor(group, setting) {}

  Kernel run() {
    kernel_ = new_kernel(group_, segments_, 1);
    alive_ = setting_.add_local(kernel_, DType::Int32, kTileCandidates);
    kept_ = setting_.add_local(kernel_, DType::Int64, 1);
    visited_ = setting_.add_local(kernel_, DType::Int64, 1);
    kernel_.description = "suppress, in tiles of " + std::to_string(kTileCandidates);

    const Expr count = count_var();
    Statements visit = visit_tile(count);
    if (Separation separation = flat_separation(); !separation.empty()) {
      kernel_.description += ", or in a grid";
      const Expr end = end_of_run(count);
      const double least_kept = kGridOperations / nominal_cost(group_.values[0], group_.axes);
      const Expr pays = gt(count, static_cast<int64_t>(least_kept)) &
                        ge(end - tiles_.begin, CandidateGrid::kLeastCandidates);
      visit = {Branch{pays, visit_run(std::move(separation), count, end), std::move(visit)}};
    }
    const Expr rest = context_.axis(limit_);
    llvm::append_range(
        kernel_.body,
        Statements{
            set(kept_, zero_), set(visited_, zero_),
            serial_loop(tiles_.piece, zero_, tiles_.piece[1], 1,
                        {Let{count, get(kept_)},
                         Branch{lt(count, limit_) & ge(tiles_.begin, get(visited_)), visit, {}}}),
            serial_loop(rest, min(limit_, max(0, get(kept_))), limit_, setting_.cpu_lanes(),
                        {Store{out_, entry(rest), {context_.integer(-1)}, {}}})});
    return std::move(kernel_);
  }

 private:
  Expr get(const Tensor* counter) const { return read(counter, zero_); }
  Store set(const Tensor* counter, Expr value) const { return {counter, zero_, {value}, {}}; }
  Statements keep(Expr place, Expr candidate) const {
    return {Store{out_, entry(place), {candidate}, {}}, set(kept_, place + 1)};
  }

  /// `count` candidates have been kept before the tile.
  Statements visit_tile(Expr count) const {
    const auto for_candidates = [&](Expr from, Store store) {
      return serial_loop(j_, from, tiles_.end, setting_.cpu_lanes(), {std::move(store)});
    };
    const Expr i = context_.axis(j_[1]);
    const Expr place = count_var();
    Statements survivor = keep(place, i);
    survivor.emplace_back(for_candidates(i + 1, cull(conflict(i))));
    const Loop resolve = serial_loop(
        i, tiles_.begin, tiles_.end, 1,
        {Let{place, get(kept_)}, Branch{is_alive(i) & lt(place, limit_), survivor, {}}});
    const Expr any = context_.var(tiles_.begin, tiles_.end);
    return {for_candidates(tiles_.begin, set_alive(eligible())),
            Branch{reduce(Combiner::Max, any, is_alive(any)),
                   {for_candidates(tiles_.begin, cull(conflicts_with_kept(zero_, count))), resolve},
                   {}}};
  }

  /// The end of a run of whole tiles that starts with this one.
  Expr end_of_run(Expr count) const {
    const auto real = [](Expr e) { return cast(e, DType::Float32); };
    const Expr needed = real(tiles_.piece) * real(limit_ - count) / real(count) * kRunMargin;
    const Expr tiles = clamp(cast(needed, DType::Int64), zero_, tiles_.piece * kRunGrowth);
    const Expr end = tiles_.begin + tiles * kTileCandidates;
    // What is left over would be too short for a grid of its own.
    return select(lt(j_[1] - end, CandidateGrid::kLeastCandidates), j_[1], end);
  }

  /// Those kept before the run take their turns first, and then its own candidates.
  Statements visit_run(Separation separation, Expr count, Expr run_end) const {
    // With a Var of its own, none of the grid's work can move out to where tiles pay for it.
    const Expr end = context_.axis(j_[1] + 1);
    const CandidateGrid grid({std::move(separation), i_, j_, setting_.flatten(group_.values[0])[0],
                              eligible(), segment_, count_of(context_, segments_)},
                             tiles_.begin, end, setting_);
    const Expr turn = context_.axis(j_[1]);
    const Expr is_new = ge(turn, tiles_.begin);
    const Expr old = clamp(turn - (tiles_.begin - count), zero_, count - 1);
    const Expr place = count_var();
    Statements act{Let{i_, select(is_new, turn, kept_at(old))},
                   Branch{is_new, keep(place, turn), {}}};
    llvm::append_range(act, grid.drop_conflicts());
    const Expr acts = ~is_new | (grid.is_alive(max(turn, tiles_.begin)) & lt(place, limit_));
    Statements statements{Let{end, run_end}};
    llvm::append_range(statements, grid.build());
    statements.emplace_back(serial_loop(turn, tiles_.begin - count, end, 1,
                                        {Let{place, get(kept_)}, Branch{acts, act, {}}}));
    statements.emplace_back(set(visited_, end));
    return statements;
  }

  Expr is_alive(Expr candidate) const { return alive_at(candidate - tiles_.begin); }
  Store set_alive(Expr value) const { return set_alive_at(j_ - tiles_.begin, value); }
  Store cull(Expr doomed) const { return set_alive(is_alive(j_) & ~setting_.flatten(doomed)[0]); }
  Expr conflict(Expr i) const { return substitute(group_.values[0], i_, i); }
  Expr conflicts_with_kept(Expr from, Expr to) const {
    const Expr place = context_.var(from, to);
    return reduce(Combiner::Max, place, conflict(kept_at(place)));
  }

  /// How many candidates are kept so far, and where the last run ended.
  const Tensor* kept_ = nullptr;
  const Tensor* visited_ = nullptr;
};

}  // namespace

Outcome suppress(const Request& request) {
  return request.accept(SerialSuppressor(request.group, request.setting).run());
}

}  // namespace detfuse::scheduler::cpu
