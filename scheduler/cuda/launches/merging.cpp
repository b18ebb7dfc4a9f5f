// A launch costs the host more than a small kernel costs the GPU. So this pass puts such kernels in
// each other's launches, where each keeps its own blocks and statements, and so its results.
//
// - A fill joins the last launch before its tensor is used.
// - A check joins the first launch after its inputs are written (fused_checks.h).
// - Kernels that do not depend on each other share a launch if both are light, or both are tables,
//   or one is a light table. guests.h defines those words.
// - Tables that do depend on each other become the levels of a Chain. Where a call's levels have
//   few blocks, one launch runs them all.
//
//     before:  keys;  fill;  sort;  count;  offsets(count);  boxes(offsets);  scores(offsets)
//     after:   keys and fill;  sort;  count, then offsets, then boxes and scores

#include "scheduler/cuda/launches/fused_checks.h"
#include "scheduler/cuda/launches/guests.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// Blocks that wait hold on to a multiprocessor's room, and each costs two atomic operations on the
/// same words. With more than this many in a level for each multiprocessor, a launch is cheaper.
constexpr int64_t kMaxChainedBlocks = 3;
/// The launches that may hold a copy of one fill, since sizes decide which of them a call makes.
constexpr int kMaxFillCopies = 4;

size_t levels_of(const Kernel& launch) {
  return launch.guests.empty() ? 1 : launch.guests.back().level + 1;
}

/// The first level of `launch` that is above all that `kernel` depends on.
size_t level_in(const Kernel& launch, const Kernel& kernel) {
  if (!depend(launch, kernel)) return 0;
  size_t level = 1;
  for (const Kernel& guest : launch.guests) {
    if (depend(guest, kernel)) level = std::max(level, guest.level + 1);
  }
  return level;
}

/// A launch for each level of `launch`, after one for each guest of that level that is apart.
std::vector<Kernel> unchained(const Kernel& launch) {
  std::vector<Kernel> launches;
  for (size_t level = 0; level < levels_of(launch); ++level) {
    Kernel host = empty_host(launch);
    host.stages.clear();
    host.thread = launch.thread;
    for (Kernel guest : launch.guests) {
      if (std::exchange(guest.level, 0) != level) continue;
      if (std::exchange(guest.apart, false)) {
        launches.push_back(std::move(guest));
      } else {
        add_guest(host, std::move(guest));
      }
    }
    if (!host.guests.empty()) launches.push_back(std::move(host));
  }
  return launches;
}

/// Which of some launches use each tensor.
class Users {
 public:
  explicit Users(llvm::ArrayRef<Kernel> launches) : launches_(launches) {
    for (size_t place = 0; place < launches.size(); ++place) {
      for (const Kernel* part : parts_of(launches[place])) {
        for (const Tensor* tensor : tensors_of(*part)) places_[tensor].push_back(place);
      }
    }
  }

  /// The first place of a launch, other than `fill` itself, that depends on it.
  std::optional<size_t> first_of(const Kernel& fill) const {
    std::optional<size_t> first;
    for (const Tensor* tensor : results_of(fill)) {
      for (const size_t place : places_.lookup(tensor)) {
        if ((!first || place < *first) && &launches_[place] != &fill &&
            depend(fill, launches_[place]))
          first = place;
      }
    }
    return first;
  }

 private:
  llvm::ArrayRef<Kernel> launches_;
  llvm::DenseMap<const Tensor*, llvm::SmallVector<size_t, 4>> places_;
};

/// Merges the launches of one phase.
class LaunchMerger {
 public:
  explicit LaunchMerger(Setting& setting) : setting_(setting), context_(setting.context) {}

  std::vector<Kernel> run(std::vector<Kernel> kernels) && {
    kernels = fuse_checks(without_fills(kernels), setting_);
    for (const Kernel& kernel : kernels) {
      if (!join_earlier_tables(kernel) && !join_last_launch(kernel, kernels))
        launches_.push_back(kernel);
    }
    place_fills();
    return std::move(launches_);
  }

 private:
  struct Fill {
    /// Its `when` is narrowed to the calls that still need it as it finds launches.
    Kernel kernel;
    /// The first launch that uses its tensor.
    size_t user = 0;
    int copies = 0;
  };

  /// Sets aside the fills that a later kernel needs, and no earlier one touches.
  std::vector<Kernel> without_fills(llvm::ArrayRef<Kernel> kernels) {
    const Users users(kernels);
    std::vector<Kernel> others;
    for (size_t place = 0; place < kernels.size(); ++place) {
      const Kernel& kernel = kernels[place];
      if (is_fill(kernel) && users.first_of(kernel) > place) {
        fills_.push_back({kernel});
      } else {
        others.push_back(kernel);
      }
    }
    return others;
  }

  /// Takes a table past the last launch, if the one before has a level of tables for it. What needs
  /// the table may then still join the last.
  bool join_earlier_tables(const Kernel& kernel) {
    if (launches_.size() < 2 || !is_table(kernel) || depend(launches_.back(), kernel)) return false;
    Kernel& host = launches_.end()[-2];
    const size_t level = level_in(host, kernel);
    if (level >= levels_of(host) || !is_table(host) || !can_host(host, kernel, setting_.target) ||
        without_contradiction(calls_launching(host, level) & calls_launching(kernel)).equals(0))
      return false;
    add_guest(host, kernel, level);
    return true;
  }

  /// Puts `kernel`, which is one of `all`, in the last launch if it can go there.
  bool join_last_launch(Kernel kernel, llvm::ArrayRef<Kernel> all) {
    if (launches_.empty()) return false;
    Kernel& last = launches_.back();
    const size_t level = level_in(last, kernel);
    // An earlier launch must clear a chain's counters.
    const bool may_chain = launches_.size() > 1 && is_table(last);
    if (is_table(kernel) && is_table(last)) {
      if (level > 0 && !may_chain) return false;
    } else if (may_chain && level > 0 && stands_in_for_table(kernel, all)) {
      kernel.apart = true;
    } else if (level > 0 || levels_of(last) > 1 || !pair_up(last, kernel)) {
      return false;
    }
    if (!kernel.apart && !can_host(last, kernel, setting_.target)) return false;
    add_guest(last, std::move(kernel), level);
    return true;
  }

  /// Whether `kernel` serves the sizes that some table does not, as a long scan does for a short
  /// one. A chain goes on past it, for the sake of the other calls.
  static bool stands_in_for_table(const Kernel& kernel, llvm::ArrayRef<Kernel> all) {
    return kernel.guests.empty() && !kernel.stages.empty() &&
           llvm::any_of(all, [&](const Kernel& other) {
             return llvm::is_contained(other.stages, kernel.stages.back()) &&
                    llvm::is_contained(results_of(other), kernel.stages.back()) &&
                    is_table(other) && without_contradiction(other.when & kernel.when).equals(0);
           });
  }

  /// Whether two independent kernels had best share a launch. If so, the heavier becomes `host`.
  bool pair_up(Kernel& host, Kernel& guest) const {
    if (without_contradiction(calls_launching(host) & calls_launching(guest)).equals(0))
      return false;
    if (is_light(guest)) return is_light(host) || is_table(guest);
    if (!is_light(host) || !is_table(host) || !can_host(guest, host, setting_.target)) return false;
    std::swap(host, guest);
    return true;
  }

  /// Goes from the last launch to the first, so that each has all its guests before it is chained.
  void place_fills() {
    const Users users(launches_);
    for (Fill& fill : fills_) fill.user = users.first_of(fill.kernel).value_or(launches_.size());
    for (size_t place = launches_.size(); place-- > 0;) {
      const Expr launched = calls_launching(launches_[place]);
      for (Fill& fill : fills_) {
        if (place < fill.user && !fill.kernel.when.equals(0)) offer(fill, place, launched);
      }
      fit_guests(launches_[place]);
      if (levels_of(launches_[place]) > 1) chain_or_split(place);
    }
    // Those that found no launch go first, together.
    std::vector<Kernel> first;
    for (Fill& fill : fills_) {
      if (fill.copies > 0 && fill.kernel.when.equals(0)) continue;
      if (!first.empty() && can_host(first.back(), fill.kernel, setting_.target)) {
        add_guest(first.back(), std::move(fill.kernel));
      } else {
        first.push_back(std::move(fill.kernel));
      }
    }
    llvm::for_each(first, fit_guests);
    launches_.insert(launches_.begin(), first.begin(), first.end());
  }

  /// Levels that no call would join need no chain, whose counters would have no memory.
  void chain_or_split(size_t place) {
    Kernel fill = chain(launches_[place]);
    if (!fill.when.equals(0)) return fills_.push_back({std::move(fill), place});
    const std::vector<Kernel> levels = unchained(launches_[place]);
    launches_.insert(launches_.erase(launches_.begin() + static_cast<ptrdiff_t>(place)),
                     levels.begin(), levels.end());
  }

  /// Copies the fill into a launch for the calls that have `launched` it anyway. Its last copy
  /// takes all the calls.
  void offer(Fill& fill, size_t place, Expr launched) {
    const auto takes = [&](const Kernel& host) {
      return can_host(host, fill.kernel, setting_.target);
    };
    if (!takes(launches_[place])) return;
    const bool is_last = fill.copies + 1 == kMaxFillCopies ||
                         std::none_of(launches_.data(), &launches_[place], takes);
    Kernel copy = fill.kernel;
    if (!is_last) copy.when = without_contradiction(copy.when & launched);
    if (copy.when.equals(0)) return;
    add_guest(launches_[place], std::move(copy));
    fill.kernel.when =
        is_last ? context_.boolean(false) : without_contradiction(fill.kernel.when & ~launched);
    ++fill.copies;
  }

  /// Gives `launch` its Chain, and returns the fill of the counters.
  Kernel chain(Kernel& launch) const {
    const int64_t most = kMaxChainedBlocks * setting_.target.gpu.multiprocessors;
    const Exprs blocks = blocks_by_level(launch);
    Chain& chain = launch.chain.emplace();
    chain.joins.push_back(context_.boolean(false));
    for (size_t level = 1; level < blocks.size(); ++level)
      chain.joins.push_back(le(max(blocks[level - 1], blocks[level]), most));
    for (const Kernel& guest : launch.guests) {
      Expr& joins = chain.joins[guest.level];
      if (guest.apart) joins = joins & eq(running_blocks(guest), 0);
    }
    chain.counters =
        context_.buffer("counters", DType::Int64, context_.integer(2 * std::ssize(blocks)));

    Kernel fill =
        fill_kernel({.values = {context_.integer(0)}}, chain.counters, context_.integer(0));
    fill.reason = "a launch's counters must be 0 before any block adds to them";
    fill.phase = launch.phase;
    // Level 0 is left out, or each such condition would hold those of all the fills after it.
    fill.when = context_.boolean(false);
    for (const Expr own : llvm::drop_begin(blocks))
      fill.when = fill.when | (gt(own, 0) & le(own, most));
    return fill;
  }

  Setting& setting_;
  Context& context_;
  std::vector<Fill> fills_;
  std::vector<Kernel> launches_;
};

}  // namespace

std::vector<Kernel> merge_launches(std::vector<Kernel> kernels, Setting& setting) {
  std::vector<Kernel> launches;
  for (auto begin = kernels.begin(); begin != kernels.end();) {
    const auto end =
        std::ranges::upper_bound(begin, kernels.end(), begin->phase, {}, &Kernel::phase);
    std::vector<Kernel> phase(std::make_move_iterator(begin), std::make_move_iterator(end));
    llvm::move(LaunchMerger(setting).run(std::move(phase)), std::back_inserter(launches));
    begin = end;
  }
  return launches;
}

}  // namespace detfuse::scheduler::cuda
