#include "scheduler/cuda/suppress/verdicts.h"

#include "scheduler/cuda/cooperation.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

Verdicts::Verdicts(const Group& group, Setting& setting)
    : Suppressor(group, setting),
      ticket_slot_(count_of(context_, segments_) * (j_[1] + tiles_.piece[1])),
      progress_(context_.buffer("progress", DType::Int64, ticket_slot_ + 1)) {}

Expr Verdicts::total_slot(Expr tile) const {
  return count_of(context_, segments_) * j_[1] + segment_ * tiles_.piece[1] + tile;
}

Kernel Verdicts::clear() const {
  return concatenate(
      {fill_kernel(group_, out_, context_.integer(-1)), fill_kernel(group_, progress_, zero_)});
}

Statements Verdicts::start(llvm::ArrayRef<Expr> grid) {
  return take_ticket(kernel_, setting_, grid, progress_, ticket_slot_);
}

Atomic Verdicts::publish(Expr candidate, Expr kept) const {
  return {Combiner::Max, progress_, verdict_slot(candidate),
          select(kept, zero_ + kKept, zero_ + kDropped)};
}

Await Verdicts::peek(Expr verdict, Expr candidate) const {
  return {verdict, progress_, verdict_slot(candidate), context_.integer(INT64_MIN), false};
}

Statements Verdicts::list_tile() {
  const Expr thread = kernel_.thread;
  // The number that each warp keeps, and then the number that earlier tiles keep.
  const Tensor* totals = setting_.add_local(kernel_, DType::Int32, kTeam + 1);
  const Expr candidate = min(tiles_.begin + thread, j_[1] - 1);
  const Expr verdict = word_var(context_);
  const Expr kept = lt(tiles_.begin + thread, j_[1]) & eq(verdict, kKept);
  const Expr in_warp = context_.axis(context_.integer(kWarp + 1));
  const Expr before = context_.axis(context_.integer(kWarp));
  Expr before_warp = zero_;
  Expr in_tile = zero_;
  for (int other = 0; other < kTeam; ++other) {
    const Expr number = cast(read(totals, zero_ + other), DType::Int64) & (2 * kWarp - 1);
    before_warp = before_warp + select(gt(warp(), other), number, zero_);
    in_tile = in_tile + number;
  }
  const Expr total = context_.axis(thread[1] + 1);
  const Expr own_place = context_.axis(thread[1]);
  const Expr tile = context_.axis(tiles_.piece[1]);
  const Expr theirs = word_var(context_);
  const Expr earlier = context_.axis(j_[1]);
  const Expr place = earlier + own_place;
  const Expr later = context_.axis(j_[1]);
  return {
      Barrier{},
      Await{verdict, progress_, verdict_slot(candidate), zero_ + kDropped, false},
      Vote{kept, {}, in_warp, before},
      Branch{eq(rank(), 0), {Store{totals, warp(), {cast(in_warp, DType::Int32)}, {}}}, {}},
      Branch{eq(thread, 0), {Store{totals, zero_ + kTeam, {word(0)}, {}}}, {}},
      Barrier{},
      Let{total, in_tile},
      Branch{eq(thread, 0),
             {Atomic{Combiner::Max, progress_, total_slot(tiles_.piece), total + 1}},
             {}},
      Let{own_place, before_warp + before},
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

}  // namespace detfuse::scheduler::cuda
