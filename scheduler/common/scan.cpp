#include "ir/core/rewrite.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/common/stages.h"
#include "scheduler/cuda/rows.h"
#include "scheduler/passes/simplify_reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Up to this length, each element just reduces those before it.
constexpr int64_t kShort = 32;
/// A CUDA tile has 16 teams of 16 threads, with 8 elements each.
constexpr int kScanTeam = 16;
constexpr int kScanThreads = kScanTeam * kScanTeam;
constexpr int kThreadElements = 8;
constexpr int64_t kCudaScanTile = int64_t{kScanThreads} * kThreadElements;
constexpr int64_t kCpuScanTile = 4096;

/// The totals of tiles first, and then each tile by itself, from the totals before it.
///
/// Floats are added in float64, and `ordered_`: a result is a + (b + (c + ...)), where each term is
/// the sum, in order, of the earlier parts at one level, and a part's total is what its own last
/// element has from the levels below. So a sum of terms that are not negative never falls.
class Scanner {
 public:
  Scanner(const Group& group, Setting& setting)
      : group_(group),
        setting_(setting),
        context_(setting.context),
        combiner_(group.stage->combiner),
        ordered_(is_float_sum({combiner_, group.values[0]})),
        type_(ordered_ ? DType::Float64 : group.stage->type),
        cuda_(setting.target.is_cuda()),
        x_(group.axes.back()),
        zero_(context_.integer(0)),
        width_(cuda_ ? kCudaScanTile : kCpuScanTile),
        tiles_(x_, context_.integer(width_)),
        grid_(group.axes) {
    grid_.back() = tiles_.piece;
    totals_ = context_.buffer("totals", type_, shape_of(grid_));
  }

  std::vector<Kernel> run() {
    std::vector<Kernel> kernels;
    const auto add = [&](Expr when, auto make) {
      if (!when.equals(0)) kernels.emplace_back(make()).when = when;
    };
    add(le(x_[1], kShort), [&] { return short_kernel(); });
    add(gt(x_[1], width_), [&] {
      Kernel kernel = ordered_ ? ordered_totals_kernel() : totals_kernel();
      kernel.reason = "each tile of a scan needs the totals of those before it";
      return kernel;
    });
    add(gt(x_[1], kShort), [&] { return tile_kernel(); });
    return kernels;
  }

 private:
  Expr nothing() const { return context_.constant(identity(combiner_, type_), type_); }
  Expr over(Expr lo, Expr hi, llvm::function_ref<Expr(Expr)> term) const {
    const Expr var = context_.var(lo, hi);
    const Expr value = cast(term(var), type_);
    if (!ordered_) return reduce(combiner_, var, value);
    const Expr sum = context_.carry(var, type_);
    return fold(var, sum, nothing(), sum + value)[0];
  }
  Expr over(const Tensor* table, Expr lo, Expr hi) const {
    return over(lo, hi, [&](Expr i) { return read(table, i); });
  }
  Expr over_totals(Expr lo, Expr hi) const {
    return setting_.flatten(over(lo, hi, [&](Expr tile) {
      Exprs indices = grid_;
      indices.back() = tile;
      return load(context_, totals_, indices);
    }))[0];
  }
  Expr value_at(Expr position) const { return substitute(group_.values[0], x_, position); }
  Store result(Expr value) const {
    return {group_.stage,
            ravel(context_, group_.axes, group_.stage->shape),
            {cast(value, group_.stage->type)},
            {}};
  }
  const Tensor* local(int64_t size) { return setting_.add_local(kernel_, type_, size); }
  void append(const Statements& statements) { llvm::append_range(kernel_.body, statements); }

  Kernel short_kernel() const {
    Group prefixes = group_;
    prefixes.values = {
        cast(over(x_[0], x_ + 1, [&](Expr j) { return value_at(j); }), group_.stage->type)};
    return stream_kernel(prefixes, setting_);
  }

  Kernel totals_kernel() const {
    Group totals = group_;
    totals.axes = totals.indices = grid_;
    totals.outputs = {totals_};
    totals.values = {over(x_[0], min(width_, x_[1] - tiles_.begin),
                          [&](Expr j) { return value_at(tiles_.begin + j); })};
    return rows_kernel(totals, setting_);
  }

  Kernel ordered_totals_kernel() {
    const Tensor* values = start_tile();
    const Expr total = cuda_ ? over(tree_of(own_share(values)).teams, zero_, zero_ + kScanTeam)
                             : over(values, zero_, tiles_.end - tiles_.begin);
    const Store store{totals_, ravel(context_, grid_, totals_->shape), {total}, {}};
    append({Branch{cuda_ ? eq(kernel_.thread, 0) : context_.boolean(true), {store}, {}}});
    kernel_.description = "totals of a scan's tiles, in its own order";
    return std::move(kernel_);
  }

  Kernel tile_kernel() {
    const Tensor* values = start_tile();
    cuda_ ? scan_in_parallel(values) : scan_in_order(values);
    kernel_.description = "scan, in tiles of " + std::to_string(width_);
    return std::move(kernel_);
  }

  /// Starts a kernel with a block for each tile, which puts the tile's terms in local memory.
  const Tensor* start_tile() {
    kernel_ = new_kernel(group_, grid_, cuda_ ? kScanThreads : 1);
    const Tensor* values = setting_.add_local(kernel_, group_.stage->type, width_);
    const Statements fill{Store{values, x_ - tiles_.begin, setting_.flatten(group_.values), {}}};
    if (cuda_) {
      append({shared_loop(x_, tiles_.begin, tiles_.end, 1, kernel_.thread, fill), Barrier{}});
    } else {
      append({serial_loop(x_, tiles_.begin, tiles_.end, setting_.cpu_lanes(), fill)});
    }
    return values;
  }

  void scan_in_order(const Tensor* values) {
    const Tensor* running = local(1);
    const Expr before = over_totals(zero_, tiles_.piece);
    const Expr next =
        combine(combiner_, read(running, zero_), cast(read(values, x_ - tiles_.begin), type_));
    append({Store{running, zero_, {ordered_ ? nothing() : before}, {}},
            serial_loop(
                x_, tiles_.begin, tiles_.end, 1,
                {result(ordered_ ? before + next : next), Store{running, zero_, {next}, {}}})});
  }

  /// CUDA: a value from each thread, and the total of each team's.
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

  /// Each thread reduces its share of the earlier totals and of the tile, and each team its
  /// threads' results. What precedes any element is then a few short runs of those.
  void scan_in_parallel(const Tensor* values) {
    const Expr thread = kernel_.thread;
    const Expr run = max(1, ceil_div(tiles_.piece[1], kScanThreads));
    const Tree earlier = tree_of(over_totals(thread * run, min(thread * run + run, tiles_.piece)));
    const Expr last = clamp(tiles_.piece / run, zero_, zero_ + (kScanThreads - 1));
    Exprs levels = before(earlier, last);
    levels.push_back(read(earlier.shares, last));
    llvm::append_range(levels, before(tree_of(own_share(values)), thread));
    const auto nested = [&](llvm::ArrayRef<Expr> outer, Expr sum) {
      for (const Expr level : llvm::reverse(outer)) sum = combine(combiner_, level, sum);
      return sum;
    };
    if (!ordered_) levels = {nested(levels, nothing())};

    const Expr at = x_ - tiles_.begin;
    for (Expr& level : levels) {
      const Tensor* table = local(kScanThreads);
      append({Store{table, thread, {level}, {}}});
      level = read(table, at / kThreadElements);
    }
    const Expr own = over(values, at / kThreadElements * kThreadElements, at + 1);
    append({Barrier{},
            shared_loop(x_, tiles_.begin, tiles_.end, 1, thread, {result(nested(levels, own))})});
  }

  const Group& group_;
  Setting& setting_;
  Context& context_;
  Combiner combiner_;
  bool ordered_;
  /// That of all partial results.
  DType type_;
  bool cuda_;
  Expr x_;
  Expr zero_;
  int64_t width_;
  Pieces tiles_;
  Exprs grid_;
  const Tensor* totals_ = nullptr;
  Kernel kernel_;
};

}  // namespace

std::vector<Kernel> scan_kernels(const Group& group, Setting& setting) {
  return Scanner(group, setting).run();
}

}  // namespace detfuse::scheduler
