#include "scheduler/cuda/suppress/tiles.h"

#include "ir/core/rewrite.h"
#include "scheduler/cuda/cooperation.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// A thread tests this many candidates at once, to hide latency, if a test has few enough nodes.
constexpr int kTestLanes = 4;
constexpr size_t kMaxLanedNodes = 128;

class ParallelSuppressor : Suppressor {
 public:
  ParallelSuppressor(const Group& group, Setting& setting) : Suppressor(group, setting) {}

  /// A block has one tile. It takes a ticket to learn which, so that it only ever waits for blocks
  /// that have started. A segment's word of `progress` has the tiles done above the number kept.
  std::vector<Kernel> run() {
    const Expr ticket_slot = count_of(context_, segments_);
    const Tensor* progress = context_.buffer("progress", DType::Int64, ticket_slot + 1);
    // Segments advance side by side, or a long one would fill the GPU with blocks that wait.
    Exprs grid = segments_;
    grid.insert(grid.begin(), tiles_.piece);
    kernel_ = new_kernel(group_, count_of(context_, grid), kTileCandidates);
    const Expr thread = kernel_.thread;
    alive_ = setting_.add_local(kernel_, DType::Int32, kTileCandidates);
    const Tensor* seen = setting_.add_local(kernel_, DType::Int64, 2);
    const Tensor* kept = setting_.add_local(kernel_, DType::Int32, kCandidateWarps);
    add({Branch{lt(thread, 2), {Store{seen, thread, {zero_}, {}}}, {}},
         Branch{lt(thread, kCandidateWarps), {Store{kept, thread, {word(0)}, {}}}, {}}});
    add(take_ticket(kernel_, setting_, grid, progress, ticket_slot));

    add({Let{j_, min(tiles_.begin + thread, j_[1] - 1)},
         set_alive(lt(tiles_.begin + thread, j_[1]) & eligible())});
    share_conflict();
    const Tensor* conflicts = note_conflicts();
    const Expr count = count_var();
    add({catch_up(progress, seen), Let{count, read(seen, zero_ + 1) & UINT32_MAX},
         Branch{lt(count, limit_), resolve_tile(conflicts, kept, count, progress), {}}});
    kernel_.description =
        "suppress: a block for each " + std::to_string(kTileCandidates) + ", in ticket order";

    Kernel clear = concatenate(
        {fill_kernel(group_, out_, context_.integer(-1)), fill_kernel(group_, progress, zero_)});
    return {std::move(clear), std::move(kernel_)};
  }

 private:
  static constexpr int kCandidateWarps = kTileCandidates / kWarp;

  void add(const Statements& statements) { llvm::append_range(kernel_.body, statements); }

  /// Each thread has one candidate.
  Expr is_alive() const { return alive_at(kernel_.thread); }
  Store set_alive(Expr value) const { return set_alive_at(kernel_.thread, value); }

  Expr word(int32_t value) const { return context_.integer(value, DType::Int32); }
  Expr warp() const { return kernel_.thread / kWarp; }
  Expr rank() const { return kernel_.thread % kWarp; }

  /// What a test needs of the earlier candidate is fetched by one thread, for all the others.
  void share_conflict() {
    earlier_.emplace(kernel_, setting_);
    shared_conflict_ = earlier_->pass_parts(setting_.flatten(group_.values[0]), i_, j_)[0];
    if (shared_conflict_.uses(i_)) {
      shared_conflict_ =
          substitute(shared_conflict_, i_, clamp(earlier_->pass(i_), zero_, j_[1] - 1));
    }
    if (llvm::none_of(group_.values, [](Expr e) { return e->has_loop; }) &&
        nodes_of(shared_conflict_).size() <= kMaxLanedNodes) {
      kernel_.spread.lanes = kTestLanes;
    }
  }

  Statements share(Expr candidate) const {
    const Expr i = context_.axis(i_[1]);
    Statements statements{Let{i, candidate}};
    for (Statement store : earlier_->stores) {
      Expr& value = std::get<Store>(store).values[0];
      value = substitute(value, i_, i);
      statements.push_back(std::move(store));
    }
    return statements;
  }

  Expr conflict_with_shared(Expr sender) const {
    return substitute(shared_conflict_, earlier_->sender, sender);
  }

  /// For each thread's candidate, a bit for each earlier one in the tile that would remove it. This
  /// needs no other block, so it is done while they work.
  const Tensor* note_conflicts() {
    const Tensor* conflicts =
        setting_.add_local(kernel_, DType::Int32, int64_t{kTileCandidates} * kCandidateWarps);
    const Expr other = context_.axis(context_.integer(kCandidateWarps));
    const Expr bit = context_.axis(context_.integer(kWarp));
    const auto only = [](Expr number) { return 1 << cast(number, DType::Int32); };
    const Expr bits = reduce(Combiner::Sum, bit,
                             select(conflict_with_shared(other * kWarp + bit), only(bit), word(0)));
    const auto set = [&](Expr value) {
      return Store{conflicts, other * kTileCandidates + kernel_.thread, {value}, {}};
    };
    add(share(j_));
    add({Barrier{},
         serial_loop(other, zero_, other[1], 1,
                     {Branch{is_alive() & le(other, warp()),
                             {set(bits & select(eq(other, warp()), only(rank()) - 1, word(-1)))},
                             {set(word(0))}}})});
    return conflicts;
  }

  /// Whenever earlier tiles have added to the kept list, tests the tile against those entries. So
  /// once the tile before is done, only its own remain. `seen` has the last two words of progress.
  Statement catch_up(const Tensor* progress, const Tensor* seen) const {
    const Expr thread = kernel_.thread;
    const Expr last = word_var(context_);
    const Expr now = word_var(context_);
    const Expr from = count_var();
    const Expr count = count_var();

    const Expr first = context_.axis(limit_);
    const int lanes = kernel_.spread.lanes;
    const Expr batch = ceil_div(clamp(count - first, zero_, thread[1]), lanes) * lanes;
    const Expr sender = context_.axis(batch);
    const Expr doomed = reduce(Combiner::Max, sender, conflict_with_shared(sender));
    Loop batches =
        serial_loop(first, from, select(lt(count, limit_), count, from), 1,
                    {Branch{lt(thread, batch), share(kept_at(min(first + thread, count - 1))), {}},
                     Barrier{}, Branch{is_alive(), {set_alive(~doomed)}, {}}, Barrier{}});
    batches.step = thread[1];

    Loop rounds = serial_loop(
        context_.axis(tiles_.piece), zero_, tiles_.piece, 1,
        {Branch{eq(thread, 0),
                {Let{last, read(seen, zero_ + 1)},
                 Await{now, progress, segment_, ((last >> 32) + 1) << 32},
                 Store{seen, zero_, {last}, {}}, Store{seen, zero_ + 1, {now}, {}}},
                {}},
         Barrier{}, Let{from, read(seen, zero_) & UINT32_MAX}, Let{now, read(seen, zero_ + 1)},
         Let{count, now & UINT32_MAX}, Barrier{}, batches});
    rounds.kind = Loop::Until{ge(now >> 32, tiles_.piece)};
    return rounds;
  }

  /// Every candidate decides at once, by the last pass's bits in `kept`, until none changes. A pass
  /// settles the next link of each chain of conflicts, and chains are short as a rule.
  Statements resolve_tile(const Tensor* conflicts, const Tensor* kept, Expr count,
                          const Tensor* progress) {
    const Expr thread = kernel_.thread;
    const Tensor* totals = setting_.add_local(kernel_, DType::Int32, kCandidateWarps);
    Statements pass;
    Expr clashes = word(0);
    Expr changes = word(0);
    Expr place = count;
    Expr total = count;
    for (int other = 0; other < kCandidateWarps; ++other) {
      const Expr old = word_var(context_, DType::Int32);
      const Expr bits = read(kept, zero_ + other);
      pass.emplace_back(Let{old, cast(bits, DType::Int64)});
      clashes =
          clashes | (read(conflicts, thread + other * kTileCandidates) & cast(old, DType::Int32));
      changes = changes | (bits ^ cast(old, DType::Int32));
      const Expr number = cast(read(totals, zero_ + other), DType::Int64) & (2 * kWarp - 1);
      place = place + select(gt(warp(), other), number, zero_);
      total = total + number;
    }
    const Expr bits = word_var(context_, DType::Int32);
    const Expr number = context_.axis(context_.integer(kWarp + 1));
    llvm::append_range(pass,
                       Statements{Vote{is_alive() & eq(clashes, 0), bits, number, {}}, Barrier{},
                                  Branch{eq(rank(), 0),
                                         {Store{kept, warp(), {cast(bits, DType::Int32)}, {}},
                                          Store{totals, warp(), {cast(number, DType::Int32)}, {}}},
                                         {}},
                                  Barrier{}});
    Loop passes = serial_loop(context_.axis(thread[1]), zero_, thread[1], 1, std::move(pass));
    passes.kind = Loop::Until{eq(changes, 0)};

    const Expr own = ne((read(kept, warp()) >> cast(rank(), DType::Int32)) & 1, 0);
    place = place + number;
    // Once the list is full, all later tiles may go on at once.
    const Expr done = select(lt(total, limit_), tiles_.piece + 1, context_.integer(INT32_MAX));
    const Atomic publish{Combiner::Max, progress, segment_, done << 32 | min(total, limit_), {},
                         true};
    return {passes, Vote{own, {}, {}, number},
            Branch{own & lt(place, limit_), {Store{out_, entry(place), {j_}, {}}}, {}}, Barrier{},
            Branch{eq(thread, 0), {publish}, {}}};
  }

  /// The test, against the candidate that the relay's sender has shared.
  std::optional<Relay> earlier_;
  Expr shared_conflict_;
};

}  // namespace

std::vector<Kernel> tile_suppression(const Group& group, Setting& setting) {
  return ParallelSuppressor(group, setting).run();
}

Outcome suppress_by_tiles(const Request& request) {
  return request.accept(tile_suppression(request.group, request.setting));
}

}  // namespace detfuse::scheduler::cuda
