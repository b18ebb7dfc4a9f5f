#include "ir/core/rewrite.h"
#include "scheduler/cuda/cooperation.h"
#include "scheduler/cuda/owned_tiles.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// A warp takes this many pairs at a step, so that their loads overlap. With more, registers would
/// allow fewer blocks than shared memory does.
constexpr int kPairsAtOnce = 3;
/// A thread's weights lie in groups of this many, each of which is one access.
constexpr int64_t kWeightGroup = 4;

/// `value` as a Var that `lets` binds, so that later stores do not make it stale.
Expr held(Expr value, Statements& lets) {
  const DType bits = value->type == DType::Float64 ? DType::Int64 : DType::Int32;
  const Expr word = word_var(*value->context, bits);
  lets.emplace_back(Let{word, cast(bitcast(value, bits), DType::Int64)});
  return bitcast(cast(word, bits), value->type);
}

}  // namespace

Statements WarpTileSums::add_by_weights(Scope scope, Statements& before) {
  const Expr thread = kernel_.thread;
  const int64_t threads = kernel_.threads();
  const DType type = sums_->type;
  const auto wide = [](Expr e) { return cast(e, DType::Int64); };
  const auto byte = [](Expr e) { return cast(e, DType::UInt8); };

  // A thread with a pair says which warp is to add it, and sums its weights.
  const Tensor* owners = setting_.add_local(kernel_, DType::UInt8, threads);
  const Tensor* weights = setting_.add_local(kernel_, type, threads * share());
  const auto weight_slot = [&](Expr sender, Expr at) {
    return (at / kWeightGroup * threads + sender) * kWeightGroup + at % kWeightGroup;
  };
  Relay relay(kernel_, setting_);
  Exprs items;
  for (const Expr axis : scatter_.items)
    items.push_back(clamp(wide(relay.pass(cast(axis, DType::Int32))), axis[0], axis[1] - 1));
  Statements weigh = relay.stores;
  weigh.emplace_back(Store{owners, thread, {byte(select(is_cut_, thread % kWarps, patch_))}, {}});
  for (int64_t at = 0; at < share(); at += kWeightGroup) {
    weigh.emplace_back(Store{
        weights, weight_slot(thread, literal(thread, at)), Exprs(kWeightGroup, no_weight()), {}});
  }
  const TileSteps steps = steps_in_patch(patch_);
  Statements writes;
  for (const LoopScatter::Write& write : scatter_.writes) {
    const Expr at = weight_slot(thread, steps.position_of(write));
    const Expr sum = plus_weight(read(weights, at), write);
    writes.emplace_back(Branch{steps.lands(write), {Store{weights, at, {sum}, {}}}, {}});
  }
  llvm::append_range(weigh, steps.in_loops(std::move(writes)));
  Statements round{Store{owners, thread, {byte(literal(thread, kWarps))}, {}}, scope(weigh),
                   Barrier{}};

  // Each warp lists the threads that have pairs for it.
  const Tensor* lists = setting_.add_local(kernel_, DType::UInt8, kWarps * threads);
  Expr length = thread[0];
  for (int64_t first = 0; first < threads; first += kWarp) {
    const Expr mine = eq(wide(read(owners, rank_ + first)), warp_);
    const Expr total = context_.axis(rank_[1] + 1);
    const Expr earlier = context_.axis(rank_[1]);
    round.emplace_back(Vote{mine, {}, total, earlier});
    round.emplace_back(Branch{
        mine, {Store{lists, warp_ * threads + length + earlier, {byte(rank_ + first)}, {}}}, {}});
    length = length + total;
  }
  // This has the length of each list, and then whether there has been a round, or more than one.
  const Tensor* tallies = setting_.add_local(kernel_, DType::UInt8, kWarps + 1);
  const Expr last = literal(thread, kWarps);
  const auto tally_if = [&](Expr condition, Expr at, Expr value) {
    return Branch{condition, {Store{tallies, at, {byte(value)}, {}}}, {}};
  };
  round.emplace_back(tally_if(eq(rank_, 0), warp_, length));
  round.emplace_back(
      tally_if(eq(thread, 0), last, min(wide(read(tallies, last, eq(thread, 0))) + 1, 2)));
  const Expr replay = context_.axis(context_.integer(2));
  replays_ = eq(replay, 1);
  start_.emplace_back(tally_if(le(thread, last), thread, thread[0]));
  before = {Let{replay, wide(~is_first_piece_ & le(read(tallies, last), 1))}};
  round = {Branch{~replays_, std::move(round), {}}, Barrier{}};
  length = wide(read(tallies, warp_));

  // The sums stay in registers from the warp's first pair to its last.
  const auto sum_slot = [&](int64_t at) {
    return slot(position_in(warp_, literal(warp_, at)), item_lanes_.var);
  };
  const Expr step = context_.axis(ceil_div(length, kPairsAtOnce));
  Exprs carries, inits;
  for (int64_t at = 0; at < share(); ++at) {
    carries.push_back(context_.carry(step, type));
    inits.push_back(read(sums_, sum_slot(at)));
  }
  const Expr factor = substitute(tiles_.split(scatter_.writes[0]).first, scatter_.items, items);
  Exprs sums = carries;
  for (int i = 0; i < kPairsAtOnce; ++i) {
    const Expr place = step * kPairsAtOnce + i;
    const Expr sender = wide(read(lists, warp_ * threads + min(place, length - 1)));
    const Expr value = substitute(factor, relay.sender, sender);
    for (int64_t at = 0; at < share(); ++at) {
      const Expr weight = read(weights, weight_slot(sender, literal(thread, at)));
      sums[at] =
          select(lt(place, length) & is_written(weight), fma(value, weight, sums[at]), sums[at]);
    }
  }
  Statements add;
  sums = fold(step, carries, inits, sums);
  for (Expr& sum : sums) sum = held(sum, add);
  for (int64_t at = 0; at < share(); ++at)
    add.emplace_back(Store{sums_, sum_slot(at), {sums[at]}, {}});
  const Branch add_listed{gt(length, 0), {own_lanes(item_lanes_, std::move(add))}, {}};
  llvm::append_range(round, Statements{add_listed, Barrier{}});
  return round;
}

Statement WarpTileSums::join_warps() {
  const Expr at = context_.axis(context_.integer(share()));
  const auto sum_slot = [&](int warp) {
    return slot(position_in(literal(at, warp), at), item_lanes_.var);
  };
  Expr total = read(sums_, sum_slot(0));
  for (int warp = 1; warp < kWarps; ++warp) total = total + read(sums_, sum_slot(warp));
  const Loop join =
      shared_loop(at, at[0], at[1], 1, warp_, {Store{sums_, sum_slot(0), {total}, {}}});
  return Branch{is_cut_, {own_lanes(item_lanes_, {join}), Barrier{}}, {}};
}

Expr WarpTileSums::position_in(Expr patch, Expr at) const {
  const int64_t width = extents_.back() / kWarps;
  return patch * width + (at / width * extents_.back() + at % width);
}

}  // namespace detfuse::scheduler::cuda
