#include "scheduler/common/separable.h"
#include "ir/core/rewrite.h"
#include "scheduler/cuda/cooperation.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// The bins of a tile of float32 sums.
constexpr int64_t kPositions = 64;
constexpr int kThreads = 256;
/// A thread reads this many rows of cells at a time, so that their loads overlap.
constexpr int kBatch = 2;
/// The most threads that share a bin.
constexpr int64_t kTeam = kWarp;

/// Has one thread work out what depends on the block's region alone, and tell the others.
class Briefing {
 public:
  Briefing(Exprs region, Kernel& kernel, Setting& setting)
      : region_(std::move(region)),
        kernel_(kernel),
        setting_(setting),
        told_(setting.context, [this](Expr e, Rewriter&) { return tell(e); }) {}

  /// `e`, with those parts read from shared memory.
  Expr operator()(Expr e) { return told_(e); }

  /// What that thread must run before a Barrier, and what all must run after it.
  Statements stores, lets;

 private:
  static constexpr size_t kMaxTold = 64;
  static constexpr int64_t kMaxChoices = 255;

  Expr tell(Expr e) {
    if (used_by(e, region_).size() < e->vars.size()) return {};
    if (e->vars.empty() || e.is(Op::Var) || e.is(Op::Reduce) || e.is(Op::Fold) ||
        stores.size() == kMaxTold) {
      return e;
    }
    // An index keeps the bounds that say how wide its offsets can be.
    const bool is_index = e->type == DType::Int64;
    const bool is_choice = is_index && e->range.within({0, kMaxChoices});
    if ((is_index && !is_choice && (e->bounded_below || e->bounded_above)) ||
        (e.is(Op::Eq) && e[0]->type == DType::Int64)) {
      return {};
    }
    Context& context = setting_.context;
    const Expr zero = context.integer(0);
    const Tensor* local = setting_.add_local(kernel_, e->type, 1);
    stores.emplace_back(Store{local, zero, {e}, {}});
    if (!is_index) return read(local, zero);
    // What follows from a Var can leave the loops that use it.
    const Expr var = is_choice ? context.var(literal(e, e->range.min), literal(e, e->range.max + 1))
                               : word_var(context);
    lets.emplace_back(Let{var, read(local, zero)});
    return var;
  }

  Exprs region_;
  Kernel& kernel_;
  Setting& setting_;
  Rewriter told_;
};

class CudaSeparable : SeparableKernel {
 public:
  CudaSeparable(const Group& group, const SeparableSum& sum, Setting& setting)
      : SeparableKernel(group, sum, kPositions * 4 / size_of(sum.sum->type), setting),
        // Strided channels are read in calls with few regions, which need many blocks.
        team_(has_adjacent_channels() ? kTeam : std::clamp<int64_t>(kThreads / depth(), 1, kTeam)),
        pitch_(depth() | 1),
        // Regions overlap, so the cache serves more of them if all take the same channels at once.
        channels_(start_kernel(team_ * kGroupLanes, kThreads, true)),
        sums_(setting.add_local(kernel_, sum.sum->type, team_ * kGroupLanes * pitch_)),
        briefing_(region_axes(group_, sum_), kernel_, setting) {}

  Kernel run() {
    const Expr whole = channels_.end / kGroupLanes * kGroupLanes;
    const Statement add = add_bins(channels_.begin, whole, team_, kGroupLanes);
    const Branch add_rest{
        lt(whole, channels_.end), {add_bins(whole, channels_.end, kGroupLanes - 1, 1)}, {}};
    const Statement finish = write_out();
    Statements passes{prepare(), Barrier{}};
    llvm::append_range(passes, briefing_.lets);
    llvm::append_range(passes, Statements{add, add_rest, Barrier{}});
    for (const CellLists* lists : {&columns_, &rows_}) {
      Loop loop = serial_loop(lists->pass, lists->pass[0], lists->pass[1], 1, std::move(passes));
      if (!lists->has_one_pass()) loop.kind = Loop::Until{lists->is_last_pass()};
      passes = {std::move(loop)};
    }
    llvm::append_range(kernel_.body, passes);
    llvm::append_range(kernel_.body, briefing_.lets);
    kernel_.body.push_back(finish);
    return std::move(kernel_);
  }

 private:
  /// The rows, the columns and what the first pass finds out for all have a warp each.
  Statement prepare() const {
    Statements warps;
    for (const CellLists* lists : {&rows_, &columns_}) {
      Loop bins = lists->make(kernel_.thread ^ (kWarp * std::ssize(warps)), setting_);
      bins.step = {};
      warps.emplace_back(std::move(bins));
    }
    Statements once = briefing_.stores;
    for (const CellLists* lists : {&rows_, &columns_}) llvm::append_range(once, lists->counting);
    warps.emplace_back(
        Branch{eq(kernel_.thread, 2 * kWarp) & is_first_pass(), std::move(once), {}});
    return only_if(le(kernel_.thread, 2 * kWarp), std::move(warps));
  }

  /// The region is bound anew within the Branch, so that its arithmetic stays there. Hoisted, that
  /// would be done by every thread, and would take registers through all the passes.
  Statement only_if(Expr condition, Statements body) const {
    Rewriter rename(context_);
    Statements lets;
    for (const Expr axis : region_axes(group_, sum_)) {
      const Expr own = context_.axis(axis[1]);
      rename.replace(axis, own);
      lets.emplace_back(Let{own, axis});
    }
    rewrite_all(body, [&](Expr e) { return rename(e); });
    llvm::append_range(lets, body);
    return Branch{condition, std::move(lets), {}};
  }

  /// Gives each bin `team` threads, for the channels from `begin` below `end`, `lanes` at a time.
  /// Threads that follow each other read memory that does: other channels, or else other bins.
  Statement add_bins(Expr begin, Expr end, int64_t team, int lanes) {
    const Expr task = context_.axis(context_.integer(team * depth()));
    const bool adjacent = has_adjacent_channels();
    const Expr position = adjacent ? task / team : task % depth();
    const Expr slot = (sum_.channel - channels_.begin) * pitch_ + position;
    Loop own = serial_loop(
        sum_.channel, begin + (adjacent ? task % team : task / depth()) * lanes, end, lanes,
        {Store{sums_, slot, {briefing_(running_sum(sums_, slot, lanes > 1 ? kBatch : 1))}, {}}});
    own.step = {};
    Statements body = bind_bins(position);
    body.emplace_back(std::move(own));
    return block_loop(kernel_, task, task[0], task[1], 1,
                      {Branch{lt(position, positions()), std::move(body), {}}});
  }

  /// In the order of the outputs.
  Statement write_out() {
    const int64_t span = team_ * kGroupLanes;
    const bool runs = stores_runs();
    const Expr channels = channels_.end - channels_.begin;
    const Expr at = context_.axis(context_.integer(span * depth()));
    const Expr lane = runs ? at / depth() : at % span;
    const Expr position = runs ? at % depth() : at / span;
    const Expr slot = runs ? at + lane * (pitch_ - depth()) : lane * pitch_ + position;
    Statements body = bind_bins(position);
    body.emplace_back(Let{sum_.channel, channels_.begin + lane});
    const Exprs values = results(read(sums_, slot));
    for (size_t i = 0; i < values.size(); ++i) {
      const Expr offset =
          runs ? output_offset(i, channels_.begin + lane, at - lane * depth()) : output_offset(i);
      body.emplace_back(Store{group_.outputs[i], offset, {briefing_(values[i])}, {}});
    }
    Expr exists = lt(position, positions());
    if (!runs) exists = exists & lt(lane, channels);
    return block_loop(kernel_, at, at[0], runs ? channels * depth() : at[1], 1,
                      {Branch{exists, std::move(body), {}}});
  }

  /// A block's channels are this many groups of lanes.
  const int64_t team_;
  /// It is odd, which spreads the channels over the banks.
  const int64_t pitch_;
  const Pieces channels_;
  const Tensor* sums_;
  Briefing briefing_;
};

}  // namespace

Kernel separable_kernel(const Group& group, const SeparableSum& sum, Setting& setting) {
  return CudaSeparable(group, sum, setting).run();
}

Outcome separable(const Request& request) {
  return separate_samples(request, [&](const SeparableSum& sum) {
    return std::vector{separable_kernel(request.group, sum, request.setting)};
  });
}

}  // namespace detfuse::scheduler::cuda
