#include "ir/analysis/search.h"
#include "scheduler/cuda/cooperation.h"
#include "scheduler/cuda/owned_tiles.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// A thread notes what it has found in the bits of an int32.
constexpr int kBits = 32;
/// It tests this many neighbouring places at a time.
constexpr int kRunPlaces = kBits / WarpTileSums::kWarps;

Expr int32(Expr e) { return cast(e, DType::Int32); }

Expr count_bits(Expr bits) {
  bits = bits - ((bits >> 1) & 0x55555555);
  bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333);
  return cast((((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24 & 63, DType::Int64);
}

/// Which bit of `bits` is set and has `number` set ones below it.
Expr nth_bit(Expr bits, Expr number) {
  Context& context = *bits->context;
  const Expr step = context.axis(min(number, kBits));
  const Expr left = context.carry(step, DType::Int32);
  const Expr rest = fold(step, left, bits, left & (left - 1))[0];
  // The exponent of a power of two, whatever its sign.
  const Expr exponent = bitcast(cast(rest & -rest, DType::Float32), DType::Int32) >> 23;
  return cast((exponent - 127) & (kBits - 1), DType::Int64);
}

}  // namespace

/// Each thread tests some shelves, then a run of places on a shelf that may hold items, and then
/// takes one pair. A thread's loads in one of these stages do not wait for each other.
Statements WarpTileSums::add_items() {
  const Expr thread = kernel_.thread;
  const Expr threads = thread[1];
  const Expr zero = int32(thread[0]);
  const int patches = tiles_.patches;
  LoadBalancer runs(kernel_, setting_);
  LoadBalancer pairs(kernel_, setting_, kBits);

  // Families are of one length, so a thread takes many. Its pieces are the runs of those that pass.
  const Expr first_shelf = context_.axis(footprints_.shelves);
  const Expr batch = select(footprints_.direct, threads * kBits, threads);
  const Expr own_shelf = first_shelf + thread;
  const Expr turn =
      context_.axis(ceil_div(min(batch, footprints_.shelves - first_shelf) - thread, threads));
  const Expr holds = int32(footprints_.may_hold(place_, own_shelf + turn * threads));
  const Expr held = reduce(Combiner::Sum, turn, holds << int32(turn));
  const auto [own_begin, own_end] = footprints_.places_on(place_, own_shelf);
  const Expr log2_runs = min(bit_width(max(own_end - own_begin - 1, 0) / kRunPlaces), kBits - 1);
  const Expr run_count = select(lt(own_begin, own_end), count_bits(held) << log2_runs, thread[0]);

  // In a run, each place has a bit for each patch.
  const Expr shelf = context_.axis(footprints_.shelves);
  const Expr shift = clamp(runs.relay.pass(log2_runs), thread[0], literal(thread, kBits - 1));
  const Expr which = nth_bit(runs.relay.pass(held), runs.number >> shift);
  const auto [begin, end] = footprints_.places_on(place_, shelf);
  const Expr start = context_.axis(footprints_.item[1] + 1);
  const Expr own_bits = select(is_cut_, 1 << int32(own_patch_), zero - 1);
  Expr touched = zero;
  for (int i = 0; i < kRunPlaces; ++i) {
    const Expr exists = lt(start + i, end);
    const auto [any, first, last] =
        footprints_.overlap(place_, footprints_.item_at(start + i, exists), exists);
    const Expr bits = select(any & exists, ((2 << last) - (1 << first)) & own_bits, zero);
    touched = touched | bits << i * patches;
  }
  Statements test_run{
      Let{shelf, first_shelf + runs.relay.sender + which * threads},
      Let{start, min(begin + (runs.number & ((1 << shift) - 1)) * kRunPlaces, end)}};

  const Expr bit = nth_bit(pairs.relay.pass(touched), pairs.number);
  const Expr found = context_.axis(footprints_.item[1]);
  Statements take_pair{
      Let{found, cast(pairs.relay.pass(int32(start)), DType::Int64) + bit / patches},
      Let{patch_, bit % patches}, Let{footprints_.item, footprints_.item_at(found)}};
  llvm::append_range(take_pair, bind_axes(scatter_.items, footprints_.item));
  const auto scope = [&](const Statements& body) {
    Statements all = take_pair;
    llvm::append_range(all, body);
    return pairs.with_piece(with_tile(std::move(all)));
  };
  Statements all;
  replays_ = context_.boolean(false);
  const Statements round =
      tiles_.weighted ? add_by_weights(scope, all) : balanced_steps(0, scatter_.items, scope);

  llvm::append_range(test_run, pairs.offer(count_bits(touched)));
  const Statements of_runs =
      pairs.run_rounds({runs.with_piece(with_tile(test_run))}, round, replays_);
  const Branch test_shelves{
      lt(own_shelf, footprints_.shelves), with_tile(runs.offer(run_count)), {}};
  Loop batches = serial_loop(first_shelf, first_shelf[0],
                             select(replays_, min(first_shelf[1], 1), first_shelf[1]), 1,
                             runs.run_rounds({test_shelves}, of_runs, replays_));
  batches.step = batch;
  all.emplace_back(std::move(batches));
  return all;
}

}  // namespace detfuse::scheduler::cuda
