#include "scheduler/cuda/launches/fused_checks.h"

#include <bit>

#include "ir/core/rewrite.h"
#include "scheduler/analysis/reductions.h"
#include "scheduler/cuda/launches/guests.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// These bound the code that is added: the checks of one launch, and the launches that hold a copy
/// of one check, since sizes decide which of them a call makes.
constexpr size_t kMaxFusedChecks = 8;
constexpr int kMaxCheckCopies = 4;
/// All blocks of a launch get the registers of its neediest, so a check with more operations than
/// this, or with nested loops, would slow the work in its launch.
constexpr int64_t kMaxCheckOperations = 128;

/// A call leaves out such a kernel only if its result is empty.
bool is_scatter(const Kernel& kernel) {
  return !kernel.stages.empty() && kernel.stages.back()->kind == Tensor::Kind::Scatter;
}

bool takes_checks(const Kernel& kernel, const Target& target) {
  // These take the longest to compile, and are the same text in many programs.
  const auto is_shared = [](const Tensor* stage) {
    return stage->kind == Tensor::Kind::Sort || stage->kind == Tensor::Kind::Suppress;
  };
  return kernel.role == Kernel::Role::Work && llvm::none_of(kernel.stages, is_shared) &&
         local_bytes(kernel) <= tile_bytes(target) && kernel.threads() > kWarp &&
         kernel.threads() <= kRowThreads && std::has_single_bit<unsigned>(kernel.threads());
}

bool is_light_check(const Kernel& kernel) {
  const std::vector<Expr> nodes = nodes_of(expressions_of(kernel.body));
  // A sum of floats would round differently for each size of block.
  const auto forbids = [](Expr e) {
    return e.is(Op::Reduce) && (has_long_terms(e) || sums_floats(e));
  };
  return llvm::none_of(nodes, forbids) &&
         llvm::count_if(nodes, [](Expr e) { return !e->uniform; }) <= kMaxCheckOperations;
}

bool is_fusible(const Kernel& kernel) {
  return kernel.role == Kernel::Role::Check && (kernel.rows || kernel.threads() == 1);
}

class CheckFuser {
 public:
  CheckFuser(std::vector<Kernel> kernels, const Setting& setting)
      : kernels_(std::move(kernels)), setting_(setting) {
    for (size_t place = 0; place < kernels_.size(); ++place) {
      results_.push_back(results_of(kernels_[place]));
      std::vector<const Tensor*>& inputs = inputs_.emplace_back(tensors_of(kernels_[place]));
      std::erase_if(inputs,
                    [&](const Tensor* t) { return llvm::is_contained(results_[place], t); });
      if (is_fusible(kernels_[place])) add_check(place);
    }
  }

  std::vector<Kernel> run() {
    for (size_t place = 0; place < kernels_.size(); ++place) {
      const Kernel& kernel = kernels_[place];
      if (is_fusible(kernel)) continue;
      const auto must_precede = [&](const WaitingCheck& check) {
        return check.place < place && !check.pending.equals(0) && reads_result(place, check.place);
      };
      if (llvm::any_of(checks_, must_precede)) launch_those_before(place);
      Kernel& launch = launches_.emplace_back(kernel);
      if (!takes_checks(kernel, setting_.target)) continue;
      fuse_into(launch, [&](const WaitingCheck& check) {
        return check.light && check.earliest <= place && check.copies < kMaxCheckCopies;
      });
    }
    launch_those_before(kernels_.size());
    return std::move(launches_);
  }

 private:
  struct WaitingCheck {
    /// Where it is in `kernels_`, and the first place after all that it reads but for `sources`.
    size_t place = 0;
    size_t earliest = 0;
    /// The checks whose results it reads.
    std::vector<size_t> sources;
    /// Uniform: the calls that need it, and have not run it in the launches so far.
    Expr pending;
    bool light = false;
    int copies = 0;
  };

  bool reads_result(size_t reader, size_t writer) const {
    return llvm::any_of(inputs_[reader], [&](const Tensor* tensor) {
      return llvm::is_contained(results_[writer], tensor);
    });
  }

  void add_check(size_t place) {
    WaitingCheck check{.place = place,
                       .pending = without_contradiction(kernels_[place].when),
                       .light = is_light_check(kernels_[place])};
    for (size_t i = 0; i < checks_.size(); ++i) {
      if (reads_result(place, checks_[i].place)) check.sources.push_back(i);
    }
    for (size_t i = 0; i < place; ++i) {
      if (!is_fusible(kernels_[i]) && reads_result(place, i)) check.earliest = i + 1;
    }
    checks_.push_back(std::move(check));
  }

  /// Adds to `launch` the checks that `accepts`, for the calls in which their sources have run.
  void fuse_into(Kernel& launch, llvm::function_ref<bool(const WaitingCheck&)> accepts) {
    std::vector<std::pair<WaitingCheck*, Expr>> fused;
    for (WaitingCheck& check : checks_) {
      if (fused.size() == kMaxFusedChecks || check.pending.equals(0) || !accepts(check)) continue;
      Expr when = check.pending;
      for (const size_t source : check.sources) when = when & ~checks_[source].pending;
      if (without_contradiction(when & launch.when).equals(0)) continue;
      // The other calls then make this launch for the check alone, and need no further copy of it.
      const bool is_last = check.copies + 1 == kMaxCheckCopies || is_scatter(launch);
      fused.emplace_back(&check, is_last ? when : when & launch.when);
    }
    for (const auto& [check, when] : fused) {
      launch.guests.push_back(fitted(kernels_[check->place], launch.threads()));
      launch.guests.back().when = when;
      check->pending = without_contradiction(check->pending & ~when);
      ++check->copies;
    }
  }

  /// Gives the checks that come before `place` launches of their own, where they still need one.
  void launch_those_before(size_t place) {
    const auto has_run = [&](size_t source) { return checks_[source].pending.equals(0); };
    const auto is_due = [&](const WaitingCheck& check) {
      return check.place < place && !check.pending.equals(0) &&
             llvm::all_of(check.sources, has_run);
    };
    while (true) {
      std::vector<Kernel> due;
      std::vector<WaitingCheck*> chosen;
      for (WaitingCheck& check : checks_) {
        if (chosen.size() < kMaxFusedChecks && is_due(check)) chosen.push_back(&check);
      }
      if (chosen.empty()) return;
      for (WaitingCheck* check : chosen) {
        due.push_back(kernels_[check->place]);
        due.back().when = std::exchange(check->pending, literal(check->pending, 0));
      }
      launches_.push_back(due.size() == 1 ? std::move(due[0]) : launch_for(std::move(due)));
    }
  }

  static Kernel launch_for(std::vector<Kernel> checks) {
    Kernel launch = empty_host(checks[0]);
    launch.guests = std::move(checks);
    return launch;
  }

  /// For a block of `threads`, with one lane in each, which takes the fewest registers.
  Kernel fitted(const Kernel& kernel, int threads) const {
    if (!kernel.rows) return kernel;
    Kernel check = rows_kernel_for(threads, *kernel.rows, setting_);
    check.spread.lanes = 1;
    check.role = kernel.role;
    check.schedule = kernel.schedule;
    check.declined = kernel.declined;
    return check;
  }

  const std::vector<Kernel> kernels_;
  const Setting& setting_;
  /// For each of `kernels_`, what it writes, and what it only reads.
  std::vector<std::vector<const Tensor*>> results_, inputs_;
  std::vector<WaitingCheck> checks_;
  std::vector<Kernel> launches_;
};

}  // namespace

std::vector<Kernel> fuse_checks(std::vector<Kernel> kernels, const Setting& setting) {
  return CheckFuser(std::move(kernels), setting).run();
}

}  // namespace detfuse::scheduler::cuda
