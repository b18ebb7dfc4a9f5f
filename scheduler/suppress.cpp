#include "ir/rewrite.h"
#include "ir/search.h"
#include "scheduler/cooperation.h"
#include "scheduler/stages.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

constexpr int kTile = 256;
constexpr int kWordBits = 64;
/// A block catches up with the kept list this many times, each at half the distance of the last.
constexpr int kRounds = 12;

Expr population(Expr word) {
  word = word - ((word >> 1) & 0x5555555555555555);
  word = (word & 0x3333333333333333) + ((word >> 2) & 0x3333333333333333);
  return ((((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56) & 127;
}

/// Candidates come a tile at a time. A tile is tested against the list of those kept so far, in
/// parallel, and then resolved within itself. Memory is the list alone.
class Suppressor {
 public:
  Suppressor(const Group& group, Setting& setting)
      : group_(group),
        setting_(setting),
        context_(setting.context),
        out_(group.stage),
        segments_(group.axes.begin(), group.axes.end() - 2),
        j_(group.axes.back()),
        zero_(context_.integer(0)),
        limit_(max(out_->shape.back(), 0)),
        segment_(ravel(context_, segments_, out_->shape)),
        tiles_(j_, context_.integer(kTile)) {}

  Kernel cpu_kernel() {
    kernel_ = new_kernel(group_, segments_, 1);
    alive_ = setting_.add_local(kernel_, DType::Int32, kTile);
    const Tensor* counter = setting_.add_local(kernel_, DType::Int64, 1);
    const auto set_count = [&](Expr value) { return Store{counter, zero_, {value}, {}}; };
    const auto for_candidates = [&](Expr from, Store store) {
      return serial_loop(j_, from, tiles_.end, setting_.cpu_lanes(), {std::move(store)});
    };

    const Expr i = context_.axis(j_[1]);
    const Expr place = count_var();
    const Statements keep{Store{out_, entry(place), {i}, {}}, set_count(place + 1),
                          for_candidates(i + 1, cull(conflict(i)))};
    const Loop resolve = serial_loop(
        i, tiles_.begin, tiles_.end, 1,
        {Let{place, read(counter, zero_)}, Branch{is_alive(i) & lt(place, limit_), keep, {}}});
    const Expr count = count_var();
    const Expr any = context_.var(tiles_.begin, tiles_.end);
    const Statements tile{
        for_candidates(tiles_.begin, set_alive(eligible())),
        Branch{reduce(Combiner::Max, any, is_alive(any)),
               {for_candidates(tiles_.begin, cull(conflicts_with_kept(zero_, count))), resolve},
               {}}};
    const Expr rest = context_.axis(limit_);
    llvm::append_range(
        kernel_.body,
        Statements{
            set_count(zero_),
            serial_loop(tiles_.piece, zero_, tiles_.piece[1], 1,
                        {Let{count, read(counter, zero_)}, Branch{lt(count, limit_), tile, {}}}),
            serial_loop(rest, min(limit_, max(0, read(counter, zero_))), limit_,
                        setting_.cpu_lanes(),
                        {Store{out_, entry(rest), {context_.integer(-1)}, {}}})});
    kernel_.description = "suppress, in tiles of " + std::to_string(kTile);
    return std::move(kernel_);
  }

  /// A block has one tile. It takes a ticket to learn which, so that it only ever waits for blocks
  /// that have started. A segment's word of `progress` has the tiles done above the number kept.
  std::vector<Kernel> cuda_kernels() {
    const Expr ticket_slot = count_of(context_, segments_);
    const Tensor* progress = context_.buffer("progress", DType::Int64, ticket_slot + 1);
    // Segments advance side by side, or a long one would fill the GPU with blocks that wait.
    Exprs grid = segments_;
    grid.insert(grid.begin(), tiles_.piece);
    kernel_ = new_kernel(group_, count_of(context_, grid), kTile);
    const Expr thread = kernel_.thread;
    alive_ = setting_.add_local(kernel_, DType::Int32, kTile);
    const Tensor* seen = setting_.add_local(kernel_, DType::Int64, kRounds + 1);
    add({Branch{le(thread, kRounds), {Store{seen, thread, {zero_}, {}}}, {}}});
    add(take_ticket(kernel_, setting_, grid, progress, ticket_slot));

    slot_ = thread;
    add({Let{j_, min(tiles_.begin + thread, j_[1] - 1)},
         set_alive(lt(tiles_.begin + thread, j_[1]) & eligible())});
    const Tensor* conflicts = note_conflicts();

    const Expr round = context_.axis(context_.integer(kRounds));
    const Expr word = word_var(context_);
    const Expr from = count_var();
    const Expr count = count_var();
    const Expr awaited = max(0, tiles_.piece + 1 - (1 << (kRounds - 1 - round)));
    const Statements catch_up{
        Branch{eq(thread, 0),
               {Await{word, progress, segment_, awaited << 32},
                Store{seen, round + 1, {word & UINT32_MAX}, {}}},
               {}},
        Barrier{}, Let{from, read(seen, round)}, Let{count, read(seen, round + 1)},
        cull(conflicts_with_kept(from, select(is_alive(j_) & lt(count, limit_), count, from)))};
    add({serial_loop(round, max(0, kRounds - bit_width(tiles_.piece)), round[1], 1, catch_up),
         Barrier{}, Let{count, read(seen, round[1])},
         Branch{lt(count, limit_), resolve_tile(conflicts, count, progress), {}}});
    kernel_.description =
        "suppress: a block for each " + std::to_string(kTile) + ", in ticket order";

    Kernel clear = concatenate({fill_kernel(group_, out_, context_.integer(-1), setting_),
                                fill_kernel(group_, progress, zero_, setting_)});
    return {std::move(clear), std::move(kernel_)};
  }

 private:
  void add(const Statements& statements) { llvm::append_range(kernel_.body, statements); }
  Expr count_var() const { return context_.axis(limit_ + 1); }
  Expr entry(Expr place) const { return segment_ * limit_ + place; }
  Expr slot_of(Expr candidate) const { return slot_ ? slot_ : candidate - tiles_.begin; }
  Expr is_alive(Expr candidate) const { return ne(read(alive_, slot_of(candidate)), 0); }
  Store set_alive(Expr value) const {
    return {alive_, slot_of(j_), {cast(value, DType::Int32)}, {}};
  }
  Store cull(Expr doomed) const { return set_alive(is_alive(j_) & ~setting_.flatten(doomed)[0]); }
  Expr eligible() const { return setting_.flatten(group_.values[1])[0]; }
  Expr conflict(Expr i) const { return substitute(group_.values[0], group_.axes.end()[-2], i); }

  Expr conflicts_with_kept(Expr from, Expr to) const {
    const Expr place = context_.var(from, to);
    return reduce(Combiner::Max, place,
                  conflict(clamp(read(out_, entry(place)), zero_, j_[1] - 1)));
  }

  /// For each thread's candidate, a bit for each earlier one in the tile that would remove it. This
  /// needs no other block, so it is done while they work.
  const Tensor* note_conflicts() {
    const Tensor* conflicts =
        setting_.add_local(kernel_, DType::Int64, int64_t{kTile} * kTile / kWordBits);
    for (int word = 0; word < kTile / kWordBits; ++word) {
      const Expr first = tiles_.begin + word * kWordBits;
      const Expr i = context_.var(first, select(is_alive(j_), min(j_, first + kWordBits), first));
      const Expr bits = reduce(Combiner::Sum, i, select(conflict(i), 1 << (i - first), zero_));
      add({Store{conflicts, kernel_.thread + word * kTile, setting_.flatten(bits), {}}});
    }
    return conflicts;
  }

  /// Every thread works out the bits of the candidates that are kept, and writes its own.
  Statements resolve_tile(const Tensor* conflicts, Expr count, const Tensor* progress) const {
    const Expr thread = kernel_.thread;
    Statements statements;
    Exprs kept;
    Expr own = context_.boolean(false);
    Expr place = count;
    Expr total = count;
    for (int word = 0; word < kTile / kWordBits; ++word) {
      const Expr bit = context_.axis(context_.integer(kWordBits));
      const Expr candidate = bit + word * kWordBits;
      kept.push_back(context_.carry(bit, DType::Int64));
      Expr clashes = zero_;
      for (int other = 0; other <= word; ++other)
        clashes = clashes | (read(conflicts, candidate + other * kTile) & kept[other]);
      const Expr survives = ne(read(alive_, candidate), 0) & eq(clashes, 0);
      const Expr bits =
          fold(bit, kept.back(), zero_, kept.back() | cast(survives, DType::Int64) << bit)[0];
      kept.back() = word_var(context_);
      statements.emplace_back(Let{kept.back(), bits});

      const Expr own_word = eq(thread / kWordBits, word);
      const Expr own_bit = 1 << thread % kWordBits;
      own = own | (own_word & ne(kept.back() & own_bit, 0));
      place = place +
              population(kept.back() & select(own_word, own_bit - 1,
                                              -cast(gt(thread / kWordBits, word), DType::Int64)));
      total = total + population(kept.back());
    }
    // Once the list is full, all later tiles may go on at once.
    const Expr done = select(lt(total, limit_), tiles_.piece + 1, context_.integer(INT32_MAX));
    llvm::append_range(
        statements,
        Statements{
            Branch{own & lt(place, limit_), {Store{out_, entry(place), {j_}, {}}}, {}}, Barrier{},
            Branch{
                eq(thread, 0),
                {Atomic{
                    Combiner::Max, progress, segment_, done << 32 | min(total, limit_), {}, true}},
                {}}});
    return statements;
  }

  const Group& group_;
  Setting& setting_;
  Context& context_;
  const Tensor* out_;
  Exprs segments_;
  Expr j_;
  Expr zero_;
  Expr limit_;
  /// The segment's number.
  Expr segment_;
  Pieces tiles_;
  Kernel kernel_;
  /// For each candidate of the tile, whether it may still be kept. On CUDA its slot is its thread.
  const Tensor* alive_ = nullptr;
  Expr slot_;
};

}  // namespace

std::vector<Kernel> suppress_kernels(const Group& group, Setting& setting) {
  Suppressor suppressor(group, setting);
  if (setting.target.is_cuda()) return suppressor.cuda_kernels();
  return {suppressor.cpu_kernel()};
}

}  // namespace detfuse::scheduler
