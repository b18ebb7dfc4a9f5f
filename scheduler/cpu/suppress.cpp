#include "scheduler/common/suppress.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/cpu/suppress_grid.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// A grid pays once testing a candidate against the kept list takes this many operations, where
/// each test has a few more than its own.
constexpr double kGridOperations = 3200;
constexpr double kTestOverhead = 10;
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
      const double least_kept =
          kGridOperations / (nominal_cost(group_.values[0], group_.axes) + kTestOverhead);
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
  Expr conflict() const { return setting_.flatten(group_.values[0])[0]; }

  /// The `count` candidates that were kept before the tile take their turns, and then each from
  /// there to `end` that `is_alive`, which is kept. In its turn, one is `i_` and runs `drop`.
  Loop take_turns(Expr count, Expr end, llvm::function_ref<Expr(Expr)> is_alive,
                  const Statements& drop) const {
    const Expr turn = context_.axis(j_[1]);
    const Expr is_new = ge(turn, tiles_.begin);
    const Expr place = count_var();
    const Expr listed = select(is_new, place, turn - (tiles_.begin - count));
    Statements act{
        Branch{is_new, {Store{out_, entry(place), {turn}, {}}, set(kept_, place + 1)}, {}},
        Let{i_, kept_at(listed)}};
    llvm::append_range(act, drop);
    const Expr acts = ~is_new | (is_alive(max(turn, tiles_.begin)) & lt(place, limit_));
    return serial_loop(turn, tiles_.begin - count, end, 1,
                       {Let{place, get(kept_)}, Branch{acts, act, {}}});
  }

  Statements visit_tile(Expr count) const {
    const auto is_alive = [&](Expr candidate) { return alive_at(candidate - tiles_.begin); };
    const auto set_alive = [&](Expr from, Expr value) {
      return serial_loop(j_, from, tiles_.end, setting_.cpu_lanes(),
                         {set_alive_at(j_ - tiles_.begin, value)});
    };
    // Whole registers are the faster, and no later step asks about the candidates up to `i_`.
    const Expr next = max(i_ + 1, tiles_.begin) / setting_.cpu_lanes() * setting_.cpu_lanes();
    const Loop drop = set_alive(next, is_alive(j_) & ~conflict());
    const Expr any = context_.var(tiles_.begin, tiles_.end);
    return {set_alive(tiles_.begin, eligible()),
            Branch{reduce(Combiner::Max, any, is_alive(any)),
                   {take_turns(count, tiles_.end, is_alive, {drop})},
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

  Statements visit_run(Separation separation, Expr count, Expr run_end) const {
    // With a Var of its own, none of the grid's work can move out to where tiles pay for it.
    const Expr end = context_.axis(j_[1] + 1);
    const CandidateGrid grid({std::move(separation), i_, j_, conflict(), eligible(), segment_,
                              count_of(context_, segments_)},
                             tiles_.begin, end, setting_);
    const auto is_alive = [&](Expr candidate) { return grid.is_alive(candidate); };
    Statements statements{Let{end, run_end}, set(visited_, end)};
    llvm::append_range(statements, grid.build());
    statements.emplace_back(take_turns(count, end, is_alive, grid.drop_conflicts()));
    return statements;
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
