#include "scheduler/common/scan.h"
#include "scheduler/cuda/cooperation.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// A tile has 16 teams of 16 threads, with 8 elements each.
constexpr int kScanTeam = 16;
constexpr int kScanThreads = kScanTeam * kScanTeam;
constexpr int kThreadElements = 8;
constexpr int64_t kScanTile = int64_t{kScanThreads} * kThreadElements;
/// A word through which a tile posts a total has 32 bits of that, and this bit once it is written.
constexpr int64_t kPosted = int64_t{1} << 32;

/// Tiles come in batches of kScanThreads. Each tile posts its total, and then each of its threads
/// waits for one earlier tile of the batch. A batch's last tile posts the total of all that is up
/// to it instead, so the only chain of waits has one link for each batch.
class TileScanner : Scanner {
 public:
  TileScanner(const Group& group, Setting& setting)
      : Scanner(group),
        setting_(setting),
        zero_(context.integer(0)),
        tiles_(x, context.integer(kScanTile)),
        several_(gt(x[1], kScanTile)),
        grid_(group.axes),
        words_(size_of(type) > 4 ? 2 : 1) {
    grid_.back() = tiles_.piece;
    kernel_ = new_kernel(group, count_of(context, grid_), kScanThreads);
    board_ = context.buffer("totals", DType::Int64, kernel_.blocks() * words_ + 1);
  }

  std::vector<Kernel> run() {
    std::vector<Kernel> kernels;
    if (!several_.equals(0)) {
      kernels.push_back(fill_kernel(group, board_, zero_));
      kernels.back().when = several_;
      kernels.back().reason = "no tile of a scan may seem to have posted its total before it has";
    }
    bind_tile();
    scan_tile();
    kernel_.description = "scan, in tiles of " + std::to_string(kScanTile);
    kernels.push_back(std::move(kernel_));
    return kernels;
  }

 private:
  /// A value from each thread, and the total of each team's.
  struct Tree {
    const Tensor* shares;
    const Tensor* teams;
  };

  const Tensor* local(DType of, int64_t size) { return setting_.add_local(kernel_, of, size); }
  void append(const Statements& statements) { llvm::append_range(kernel_.body, statements); }

  /// Tiles that wait for one another go by tickets, which the board's last word counts.
  void bind_tile() {
    const Tensor* turn = local(DType::Int64, 1);
    const Expr ticket = context.axis(kernel_.blocks());
    const Branch take{
        several_,
        {Atomic{Combiner::Sum, board_, board_->shape[0] - 1, context.integer(1), ticket},
         Store{turn, zero_, {ticket}, {}}},
        {Store{turn, zero_, {kernel_.block}, {}}}};
    position_ = context.axis(kernel_.blocks());
    append(
        {Branch{eq(kernel_.thread, 0), {take}, {}}, Barrier{}, Let{position_, read(turn, zero_)}});
    append(bind_axes(grid_, position_));
  }

  void scan_tile() {
    // A gap after each warp's worth keeps the threads' runs in different banks.
    const auto slot = [](Expr at) { return at + at / kWarp; };
    const Tensor* values = local(group.stage->type, kScanTile + kScanTile / kWarp);
    const Expr own_slot = slot(x - tiles_.begin);
    const auto for_tile = [&](const Store& store) {
      return block_loop(kernel_, x, tiles_.begin, tiles_.end, 1, {store});
    };
    append({for_tile({values, own_slot, setting_.flatten(group.values), {}}), Barrier{}});

    const Expr first = kernel_.thread * kThreadElements;
    Exprs terms;
    for (int i = 0; i < kThreadElements; ++i) {
      terms.push_back(select(lt(first + i, tiles_.end - tiles_.begin),
                             cast(read(values, slot(first) + i), type), nothing()));
    }
    Exprs results = prefixes_of(terms);
    const Tree own = new_tree();
    append({Store{own.shares, kernel_.thread, {results.back()}, {}}});
    add_teams(own);

    Exprs levels = look_back(over(own.teams, zero_, zero_ + kScanTeam));
    llvm::append_range(levels, before(own, kernel_.thread));
    for (Expr& value : results) value = cast(after(levels, value), values->type);
    append({Store{values, slot(first), results, {}}, Barrier{},
            for_tile(result(read(values, own_slot)))});
  }

  /// Posts the tile's `total`, and gives the levels of what comes before the tile.
  Exprs look_back(Expr total) {
    const Expr thread = kernel_.thread;
    const Expr rank = tiles_.piece % kScanThreads;
    const Expr first = position_ - rank;
    // The last thread has no tile of the batch to wait for, so it fetches the batches before.
    const Expr last = zero_ + (kScanThreads - 1);
    const Expr fetches = eq(thread, last);
    const Tree earlier = new_tree();
    Statements waits;
    const Expr posted = await(max(0, select(fetches, first - 1, first + thread)), waits);
    waits.emplace_back(Store{earlier.shares, thread, {posted}, {}});
    const Expr posts = several_ & eq(thread, 0);
    append({Branch{posts & ne(rank, last), post(total), {}},
            Branch{several_ & select(fetches, ne(rank, tiles_.piece), lt(thread, rank)),
                   waits,
                   {Store{earlier.shares, thread, {nothing()}, {}}}}});
    add_teams(earlier);
    Exprs levels{read(earlier.shares, last)};
    llvm::append_range(levels, before(earlier, rank));
    append({Branch{posts & eq(rank, last), post(after(levels, total)), {}}});
    return levels;
  }

  Tree new_tree() { return {local(type, kScanThreads), local(type, kScanTeam)}; }

  /// For a tree whose shares the threads have stored.
  void add_teams(const Tree& tree) {
    const Expr thread = kernel_.thread;
    const Expr team = over(tree.shares, thread * kScanTeam, thread * kScanTeam + kScanTeam);
    append({Barrier{}, Branch{lt(thread, kScanTeam), {Store{tree.teams, thread, {team}, {}}}, {}},
            Barrier{}});
  }

  /// What comes before a share: the earlier teams, and the earlier shares of its own.
  Exprs before(const Tree& tree, Expr share) const {
    return {over(tree.teams, zero_, share / kScanTeam),
            over(tree.shares, share / kScanTeam * kScanTeam, share)};
  }

  DType bits_type() const { return words_ == 2 ? DType::Int64 : DType::Int32; }

  /// Each word says by itself that it is written, so no fence is needed.
  Statements post(Expr total) const {
    const Expr bits = cast(is_float(type) ? bitcast(total, bits_type()) : total, DType::Int64);
    const Expr held = word_var(context);
    Statements atomics{Let{held, bits}};
    for (int word = 0; word < words_; ++word) {
      atomics.emplace_back(Atomic{Combiner::Max, board_, position_ * words_ + word,
                                  ((held >> (32 * word)) & (kPosted - 1)) | kPosted});
    }
    return atomics;
  }

  /// What the tile at `position` posts, after the `waits` that this adds.
  Expr await(Expr position, Statements& waits) const {
    Expr bits = zero_;
    for (int word = 0; word < words_; ++word) {
      const Expr seen = word_var(context);
      waits.emplace_back(Await{seen, board_, position * words_ + word, zero_ + kPosted, false});
      bits = bits | (seen & (kPosted - 1)) << (32 * word);
    }
    bits = cast(bits, bits_type());
    return is_float(type) ? bitcast(bits, type) : cast(bits, type);
  }

  Setting& setting_;
  Expr zero_;
  Pieces tiles_;
  /// Uniform: whether a row has more than one tile.
  Expr several_;
  Exprs grid_;
  /// How many words a total takes on the board.
  int words_;
  const Tensor* board_ = nullptr;
  Kernel kernel_;
  /// Of the block's tile, in the grid.
  Expr position_;
};

}  // namespace

Outcome scan(const Request& request) {
  return request.accept(TileScanner(request.group, request.setting).run());
}

}  // namespace detfuse::scheduler::cuda
