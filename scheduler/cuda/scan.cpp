#include "scheduler/common/scan.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// A tile has 16 teams of 16 threads, with 8 elements each.
constexpr int kScanTeam = 16;
constexpr int kScanThreads = kScanTeam * kScanTeam;
constexpr int kThreadElements = 8;
constexpr int64_t kScanTile = int64_t{kScanThreads} * kThreadElements;

class TreeScanner final : public Scanner {
 public:
  TreeScanner(const Group& group, Setting& setting)
      : Scanner(group, setting, kScanTile, kScanThreads, 1) {}

 private:
  /// A value from each thread, and the total of each team's.
  struct Tree {
    const Tensor* shares;
    const Tensor* teams;
  };

  Expr own_share(const Tensor* values) const {
    const Expr first = kernel_.thread * kThreadElements;
    return over(values, first, min(first + kThreadElements, tiles_.end - tiles_.begin));
  }

  Tree tree_of(Expr share) {
    const Expr thread = kernel_.thread;
    const Tree tree{local(kScanThreads), local(kScanTeam)};
    const Expr team = over(tree.shares, thread * kScanTeam, thread * kScanTeam + kScanTeam);
    append({Store{tree.shares, thread, {share}, {}}, Barrier{},
            Branch{lt(thread, kScanTeam), {Store{tree.teams, thread, {team}, {}}}, {}}, Barrier{}});
    return tree;
  }

  /// What comes before a thread's share: the earlier teams, and the earlier shares of its own.
  Exprs before(const Tree& tree, Expr thread) const {
    return {over(tree.teams, zero_, thread / kScanTeam),
            over(tree.shares, thread / kScanTeam * kScanTeam, thread)};
  }

  void store_total(const Tensor* values) override {
    const Store store = total(over(tree_of(own_share(values)).teams, zero_, zero_ + kScanTeam));
    append({Branch{eq(kernel_.thread, 0), {store}, {}}});
  }

  /// Each thread reduces its share of the earlier totals and of the tile, and each team its
  /// threads' results. What precedes any element is then a few short runs of those.
  void scan_tile(const Tensor* values) override {
    const Expr thread = kernel_.thread;
    const Expr run = max(1, ceil_div(tiles_.piece[1], kScanThreads));
    const Tree earlier = tree_of(over_totals(thread * run, min(thread * run + run, tiles_.piece)));
    const Expr last = clamp(tiles_.piece / run, zero_, zero_ + (kScanThreads - 1));
    Exprs levels = before(earlier, last);
    levels.push_back(read(earlier.shares, last));
    llvm::append_range(levels, before(tree_of(own_share(values)), thread));
    const auto combined = [&](llvm::ArrayRef<Expr> outer, Expr sum) {
      for (const Expr level : llvm::reverse(outer)) sum = combine(combiner_, level, sum);
      return sum;
    };
    if (!ordered_) levels = {combined(levels, nothing())};

    const Expr at = x_ - tiles_.begin;
    for (Expr& level : levels) {
      const Tensor* table = local(kScanThreads);
      append({Store{table, thread, {level}, {}}});
      level = read(table, at / kThreadElements);
    }
    const Expr own = over(values, at / kThreadElements * kThreadElements, at + 1);
    append({Barrier{},
            shared_loop(x_, tiles_.begin, tiles_.end, 1, thread, {result(combined(levels, own))})});
  }
};

}  // namespace

Outcome scan(const Request& request) {
  return request.accept(TreeScanner(request.group, request.setting).run());
}

}  // namespace detfuse::scheduler::cuda
