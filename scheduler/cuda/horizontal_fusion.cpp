#include "scheduler/cuda/horizontal_fusion.h"

#include <bit>

#include "ir/core/rewrite.h"
#include "scheduler/cuda/rows.h"
#include "scheduler/passes/simplify_reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// These bound the code that is added: the riders of one launch, and the launches that hold a copy
/// of one rider, since sizes decide which of them a call makes.
constexpr size_t kMaxRiders = 8;
constexpr int kMaxRiderCopies = 4;
/// All blocks of a launch get the registers of its neediest, so a rider with more operations than
/// this, or with nested loops, would slow the work that it rides with.
constexpr int64_t kMaxRiderOperations = 128;
/// How many cases `without_contradiction` may try.
constexpr int kMaxCases = 64;

bool may_hold(Expr condition, int& cases) {
  if (condition.is(Op::Const)) return condition.equals(1);
  if (--cases < 0) return true;
  Expr test = condition;
  while (test.is(Op::And) || test.is(Op::Or) || test.is(Op::Not)) test = test[0];
  return llvm::any_of(std::array{true, false}, [&](bool value) {
    Rewriter given(*condition->context);
    given.replace(test, literal(test, value));
    given.replace(~test, literal(test, !value));
    return may_hold(given(condition), cases);
  });
}

/// False if that is what `condition` comes to, however the tests in it turn out; else itself.
Expr without_contradiction(Expr condition) {
  int cases = kMaxCases;
  return may_hold(condition, cases) ? condition : literal(condition, 0);
}

/// A call leaves out such a kernel only if its result is empty.
bool is_scatter(const Kernel& kernel) {
  return !kernel.stages.empty() && kernel.stages.back()->kind == Tensor::Kind::Scatter;
}

bool takes_riders(const Kernel& kernel) {
  // These take the longest to compile, and are the same text in many programs.
  const auto is_shared = [](const Tensor* stage) {
    return stage->kind == Tensor::Kind::Sort || stage->kind == Tensor::Kind::Suppress;
  };
  int64_t local_bytes = 0;
  for (const Tensor* local : kernel.locals)
    local_bytes += local->shape[0]->imm * size_of(local->type);
  return kernel.role == Kernel::Role::Work && llvm::none_of(kernel.stages, is_shared) &&
         local_bytes <= kMaxLocalBytes && kernel.threads() > kWarp &&
         kernel.threads() <= kRowThreads && std::has_single_bit<unsigned>(kernel.threads());
}

bool is_light(const Kernel& kernel) {
  const std::vector<Expr> nodes = nodes_of(expressions_of(kernel.body));
  // A sum of floats would round differently for each size of block.
  const auto forbids = [](Expr e) {
    return e.is(Op::Reduce) && (has_long_terms(e) || sums_floats(e));
  };
  return llvm::none_of(nodes, forbids) &&
         llvm::count_if(nodes, [](Expr e) { return !e->uniform; }) <= kMaxRiderOperations;
}

bool can_ride(const Kernel& kernel) {
  return kernel.role == Kernel::Role::Check && (kernel.rows || kernel.threads() == 1);
}

class LaunchSharer {
 public:
  LaunchSharer(std::vector<Kernel> kernels, const Setting& setting)
      : kernels_(std::move(kernels)), setting_(setting) {
    for (size_t place = 0; place < kernels_.size(); ++place) {
      results_.push_back(results_of(kernels_[place]));
      std::vector<const Tensor*>& inputs = inputs_.emplace_back(tensors_of(kernels_[place]));
      std::erase_if(inputs,
                    [&](const Tensor* t) { return llvm::is_contained(results_[place], t); });
      if (can_ride(kernels_[place])) add_rider(place);
    }
  }

  std::vector<Kernel> run() {
    for (size_t place = 0; place < kernels_.size(); ++place) {
      const Kernel& kernel = kernels_[place];
      if (place > 0 && kernel.phase != kernels_[place - 1].phase) launch_those_before(place);
      if (can_ride(kernel)) continue;
      const auto must_precede = [&](const Rider& rider) {
        return rider.place < place && !rider.pending.equals(0) && reads_result(place, rider.place);
      };
      if (llvm::any_of(riders_, must_precede)) launch_those_before(place);
      Kernel& launch = launches_.emplace_back(kernel);
      if (!takes_riders(kernel)) continue;
      board(launch, [&](const Rider& rider) {
        return rider.light && rider.earliest <= place && rider.copies < kMaxRiderCopies &&
               kernels_[rider.place].phase == kernel.phase;
      });
    }
    launch_those_before(kernels_.size());
    return std::move(launches_);
  }

 private:
  struct Rider {
    /// Where it is in `kernels_`, and the first place after all that it reads but for `sources`.
    size_t place = 0;
    size_t earliest = 0;
    /// The riders whose results it reads.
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

  void add_rider(size_t place) {
    Rider rider{.place = place,
                .pending = without_contradiction(kernels_[place].when),
                .light = is_light(kernels_[place])};
    for (size_t i = 0; i < riders_.size(); ++i) {
      if (reads_result(place, riders_[i].place)) rider.sources.push_back(i);
    }
    for (size_t i = 0; i < place; ++i) {
      if (!can_ride(kernels_[i]) && reads_result(place, i)) rider.earliest = i + 1;
    }
    riders_.push_back(std::move(rider));
  }

  /// Adds to `launch` the riders that `accepts`, for the calls in which their sources have run.
  void board(Kernel& launch, llvm::function_ref<bool(const Rider&)> accepts) {
    std::vector<std::pair<Rider*, Expr>> boarded;
    for (Rider& rider : riders_) {
      if (boarded.size() == kMaxRiders || rider.pending.equals(0) || !accepts(rider)) continue;
      Expr when = rider.pending;
      for (const size_t source : rider.sources) when = when & ~riders_[source].pending;
      if (without_contradiction(when & launch.when).equals(0)) continue;
      // The other calls then make this launch for the rider alone, and need no further copy of it.
      const bool is_last = rider.copies + 1 == kMaxRiderCopies || is_scatter(launch);
      boarded.emplace_back(&rider, is_last ? when : when & launch.when);
    }
    for (const auto& [rider, when] : boarded) {
      launch.fused_checks.push_back(fitted(kernels_[rider->place], launch.threads()));
      launch.fused_checks.back().when = when;
      rider->pending = without_contradiction(rider->pending & ~when);
      ++rider->copies;
    }
  }

  /// Gives the riders that come before `place` launches of their own, where they still need one.
  void launch_those_before(size_t place) {
    const auto has_run = [&](size_t source) { return riders_[source].pending.equals(0); };
    const auto is_due = [&](const Rider& rider) {
      return rider.place < place && !rider.pending.equals(0) &&
             llvm::all_of(rider.sources, has_run);
    };
    while (true) {
      std::vector<Kernel> due;
      std::vector<Rider*> chosen;
      for (Rider& rider : riders_) {
        if (chosen.size() < kMaxRiders && is_due(rider)) chosen.push_back(&rider);
      }
      if (chosen.empty()) return;
      for (Rider* rider : chosen) {
        due.push_back(kernels_[rider->place]);
        due.back().when = std::exchange(rider->pending, literal(rider->pending, 0));
      }
      launches_.push_back(due.size() == 1 ? std::move(due[0]) : launch_for(std::move(due)));
    }
  }

  /// A kernel with no blocks of its own.
  Kernel launch_for(std::vector<Kernel> riders) const {
    Context& context = setting_.context;
    Kernel launch;
    launch.when = context.boolean(false);
    for (const Kernel& rider : riders) launch.when = launch.when | rider.when;
    launch.stages = riders[0].stages;
    launch.reason = riders[0].reason;
    launch.work = context.real(0, DType::Float64);
    launch.block = context.axis(context.integer(0));
    launch.thread = context.axis(context.integer(kRowThreads));
    launch.phase = riders[0].phase;
    launch.fused_checks = std::move(riders);
    return launch;
  }

  /// For a block of `threads`, with one lane in each, which takes the fewest registers.
  Kernel fitted(const Kernel& kernel, int threads) const {
    if (!kernel.rows) return kernel;
    Kernel rider = rows_kernel(*kernel.rows, setting_, threads);
    rider.spread.lanes = 1;
    rider.role = kernel.role;
    return rider;
  }

  const std::vector<Kernel> kernels_;
  const Setting& setting_;
  /// For each of `kernels_`, what it writes, and what it only reads.
  std::vector<std::vector<const Tensor*>> results_, inputs_;
  std::vector<Rider> riders_;
  std::vector<Kernel> launches_;
};

}  // namespace

std::vector<Kernel> share_launches(std::vector<Kernel> kernels, const Setting& setting) {
  return LaunchSharer(std::move(kernels), setting).run();
}

}  // namespace detfuse::scheduler
