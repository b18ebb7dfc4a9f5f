#include "ir/core/rewrite.h"
#include "scheduler/cuda/cooperation.h"
#include "scheduler/cuda/owned_tiles.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

/// What the block does with one round of work, for which `scope` binds `bound`. That is all but
/// the loops from number `depth` in, which are shared out as one while their ranges are known.
Statements WarpTileSums::balanced_steps(size_t depth, const Exprs& bound, Scope scope) {
  if (depth == scatter_.loops.size()) return shared_additions(bound, scope);
  const TileSteps in_tile = steps_in_tile();
  LoadBalancer steps(kernel_, setting_);
  Statements offer, lets;
  Expr count = context_.integer(1);
  Exprs loops, firsts, lengths;
  for (const Expr loop : in_tile.loops_from(depth)) {
    const auto [begin, end] = in_tile.steps_of(depth + loops.size());
    if (uses_any(begin, loops) || uses_any(end, loops)) break;
    const Expr length = select(lt(begin, end), max(end - begin, 0), literal(end, 0));
    const Expr factor = word_var(context_);
    offer.emplace_back(Let{factor, min(length, LoadBalancer::kMaxPieces)});
    const Expr estimate = cast(count, DType::Float32) * cast(factor, DType::Float32);
    count = select(lt(estimate, LoadBalancer::kMaxPieces / 2), count * factor,
                   context_.integer(LoadBalancer::kMaxPieces / 4));
    firsts.push_back(steps.relay.pass(begin));
    lengths.push_back(loops.empty() ? Expr() : max(steps.relay.pass(length), 1));
    loops.push_back(loop);
  }
  Expr rest = steps.number;
  for (size_t i = loops.size(); i-- > 0;) {
    lets.emplace_back(Let{loops[i], firsts[i] + (i == 0 ? rest : rest % lengths[i])});
    if (i > 0) rest = rest / lengths[i];
  }

  Exprs known = bound;
  llvm::append_range(known, loops);
  const Statements round = balanced_steps(depth + loops.size(), known, [&](const Statements& body) {
    Statements step = lets;
    llvm::append_range(step, body);
    return steps.with_piece(with_tile(steps.relay.rebind(bound, step)));
  });
  llvm::append_range(offer, steps.offer(count));
  if (depth > 0) offer = {Branch{in_tile.may_land(depth), offer, {}}};
  return steps.run_rounds({scope(offer)}, round);
}

/// Each thread works out where its step writes, and all of the values but the channels' part.
/// Then each warp goes through the steps that write to its positions.
Statements WarpTileSums::shared_additions(const Exprs& bound, Scope scope) {
  const Expr thread = kernel_.thread;
  const auto int32 = [](Expr e) { return cast(e, DType::Int32); };
  const TileSteps in_tile = steps_in_tile();
  Relay relay(kernel_, setting_);
  // A position takes a byte. One past the last warp's stands for a write that misses.
  Exprs values, words((scatter_.writes.size() + 3) / 4, int32(thread[0]));
  Expr owners = int32(thread[0]);
  for (const LoopScatter::Write& write : scatter_.writes) {
    const Expr position = int32(select(in_tile.lands(write), in_tile.position_of(write),
                                       literal(thread, kWarps * share())));
    owners = owners | 1 << position / share();
    words[values.size() / 4] = words[values.size() / 4] | position << 8 * (values.size() % 4);
    values.push_back(write.value);
  }
  Statements step;
  for (Expr& word : words) {
    const Expr sent = cast(relay.pass(word), DType::Int64);
    word = word_var(context_, DType::Int32);
    step.emplace_back(Let{word, sent});
  }
  values = relay.pass_parts(values, bound, item_lanes_.var);
  for (size_t i = 0; i < values.size(); ++i) {
    const Expr position = (words[i / 4] >> 8 * (i % 4)) & UINT8_MAX;
    step.push_back(add_if(eq(position & -share(), first_position()), position, values[i]));
  }
  step = relay.rebind(bound, step);

  // For each owner, each warp lists those of its threads that have writes for it.
  const Tensor* wanted = setting_.add_local(kernel_, DType::Int32, kernel_.threads());
  const Tensor* lists =
      setting_.add_local(kernel_, DType::UInt8, int64_t{kWarps} * kernel_.threads());
  const Tensor* lengths = setting_.add_local(kernel_, DType::UInt8, int64_t{kWarps} * kWarps);
  const auto byte = [](Expr e) { return cast(e, DType::UInt8); };
  const auto entry = [](const Tensor* table, Expr at) {
    return cast(read(table, at), DType::Int64);
  };
  Statements sends = relay.stores;
  sends.emplace_back(Store{wanted, thread, {owners}, {}});
  const Expr owner = context_.axis(warp_[1]);
  const Expr length = context_.axis(rank_[1] + 1);
  const Expr place = context_.axis(rank_[1]);
  const Expr writes = ne((read(wanted, thread) >> int32(owner)) & 1, 0);
  const Expr filled = owner * kWarps + warp_;
  const Loop file =
      serial_loop(owner, owner[0], owner[1], 1,
                  {Vote{writes, {}, length, place},
                   Branch{writes, {Store{lists, filled * kWarp + place, {byte(thread)}, {}}}, {}},
                   Branch{eq(rank_, 0), {Store{lengths, filled, {byte(length)}, {}}}, {}}});

  const Expr source = context_.axis(warp_[1]);
  const Expr list = warp_ * kWarps + source;
  step.insert(step.begin(), Let{relay.sender, entry(lists, list * kWarp + place)});
  const Loop add = serial_loop(source, source[0], source[1], 1,
                               {serial_loop(place, place[0], entry(lengths, list), 1, step)});
  return {Store{wanted, thread, {int32(thread[0])}, {}},
          scope(sends),
          file,
          Barrier{},
          own_lanes(item_lanes_, {add}),
          Barrier{}};
}

}  // namespace detfuse::scheduler::cuda
