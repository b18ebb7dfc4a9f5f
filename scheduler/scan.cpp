#include "ir/rewrite.h"
#include "scheduler/rows.h"
#include "scheduler/stages.h"
#include "scheduler/stream.h"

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
class Scanner {
 public:
  Scanner(const Group& group, Setting& setting)
      : group_(group),
        setting_(setting),
        context_(setting.context),
        combiner_(group.stage->combiner),
        x_(group.axes.back()),
        width_(setting.target.is_cuda() ? kCudaScanTile : kCpuScanTile),
        tiles_(x_, context_.integer(width_)),
        grid_(group.axes) {
    grid_.back() = tiles_.piece;
    totals_ = context_.buffer("totals", group.stage->type, shape_of(grid_));
  }

  std::vector<Kernel> run() {
    std::vector<Kernel> kernels;
    const auto add = [&](Expr when, auto make) {
      if (!when.equals(0)) kernels.emplace_back(make()).when = when;
    };
    add(le(x_[1], kShort), [&] { return short_kernel(); });
    add(gt(x_[1], width_), [&] { return totals_kernel(); });
    add(gt(x_[1], kShort), [&] { return tile_kernel(); });
    return kernels;
  }

 private:
  Expr over(Expr lo, Expr hi, llvm::function_ref<Expr(Expr)> term) const {
    const Expr var = context_.var(lo, hi);
    return reduce(combiner_, var, term(var));
  }
  Expr value_at(Expr position) const { return substitute(group_.values[0], x_, position); }
  Expr total_of(Expr tile) const {
    Exprs indices = grid_;
    indices.back() = tile;
    return load(context_, totals_, indices);
  }
  Store result(Expr value) const {
    return {group_.stage, ravel(context_, group_.axes, group_.stage->shape), {value}, {}};
  }
  const Tensor* local(int64_t size) {
    return setting_.add_local(kernel_, group_.stage->type, size);
  }

  Kernel short_kernel() const {
    Group prefixes = group_;
    prefixes.values = {over(x_[0], x_ + 1, [&](Expr j) { return value_at(j); })};
    return stream_kernel(prefixes, setting_);
  }

  Kernel totals_kernel() const {
    Group totals = group_;
    totals.axes = totals.indices = grid_;
    totals.outputs = {totals_};
    totals.reason = "each tile of a scan needs the totals of those before it";
    totals.values = {over(x_[0], min(width_, x_[1] - tiles_.begin),
                          [&](Expr j) { return value_at(tiles_.begin + j); })};
    return rows_kernel(totals, setting_);
  }

  Kernel tile_kernel() {
    const bool cuda = setting_.target.is_cuda();
    kernel_ = new_kernel(group_, grid_, cuda ? kScanThreads : 1);
    const Tensor* values = local(width_);
    const Statements fill{Store{values, x_ - tiles_.begin, setting_.flatten(group_.values), {}}};
    if (cuda) {
      kernel_.body.emplace_back(shared_loop(x_, tiles_.begin, tiles_.end, 1, kernel_.thread, fill));
      scan_in_parallel(values);
    } else {
      kernel_.body.emplace_back(
          serial_loop(x_, tiles_.begin, tiles_.end, setting_.cpu_lanes(), fill));
      scan_in_order(values);
    }
    kernel_.description = "scan, in tiles of " + std::to_string(width_);
    return std::move(kernel_);
  }

  void scan_in_order(const Tensor* values) {
    const Tensor* running = local(1);
    const Expr zero = context_.integer(0);
    const Expr before = over(zero, tiles_.piece, [&](Expr tile) { return total_of(tile); });
    kernel_.body.emplace_back(Store{running, zero, setting_.flatten(before), {}});
    const Expr next = combine(combiner_, read(running, zero), read(values, x_ - tiles_.begin));
    kernel_.body.emplace_back(serial_loop(x_, tiles_.begin, tiles_.end, 1,
                                          {result(next), Store{running, zero, {next}, {}}}));
  }

  /// Each thread reduces its share of the tile and of the earlier totals, and each team its
  /// threads' results. What precedes any element is then a few short runs of those.
  void scan_in_parallel(const Tensor* values) {
    const Expr zero = context_.integer(0);
    const Expr thread = kernel_.thread;
    const auto sum = [&](const Tensor* from, Expr lo, Expr hi) {
      return over(lo, hi, [&](Expr i) { return read(from, i); });
    };
    const auto put = [&](const Tensor* to, Expr value) { return Store{to, thread, {value}, {}}; };
    // The second half of each is for the earlier totals.
    const Tensor* shares = local(2 * int64_t{kScanThreads});
    const Tensor* teams = local(2 * int64_t{kScanTeam});
    const Tensor* before = local(kScanThreads);
    const Expr earlier = over(zero, ceil_div(tiles_.piece - thread, kScanThreads),
                              [&](Expr round) { return total_of(round * kScanThreads + thread); });
    const Expr own =
        sum(values, thread * kThreadElements,
            min(thread * kThreadElements + kThreadElements, tiles_.end - tiles_.begin));
    const Expr prefix = combine(combiner_, sum(teams, zero + kScanTeam, zero + 2 * kScanTeam),
                                combine(combiner_, sum(teams, zero, thread / kScanTeam),
                                        sum(shares, thread / kScanTeam * kScanTeam, thread)));
    const Expr at = x_ - tiles_.begin;
    const Expr element = combine(combiner_, read(before, at / kThreadElements),
                                 sum(values, at / kThreadElements * kThreadElements, at + 1));
    llvm::append_range(
        kernel_.body,
        Statements{
            Store{shares, thread + kScanThreads, setting_.flatten(earlier), {}}, Barrier{},
            put(shares, own), Barrier{},
            Branch{lt(thread, 2 * kScanTeam),
                   {put(teams, sum(shares, thread * kScanTeam, thread * kScanTeam + kScanTeam))},
                   {}},
            Barrier{}, put(before, prefix), Barrier{},
            shared_loop(x_, tiles_.begin, tiles_.end, 1, thread, {result(element)})});
  }

  const Group& group_;
  Setting& setting_;
  Context& context_;
  Combiner combiner_;
  Expr x_;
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
