#include "codegen/lower.h"

#include <functional>

#include "codegen/analysis/kernel_name.h"
#include "codegen/cpu/cache_hints.h"
#include "codegen/cpu/gathers.h"
#include "codegen/cpu/remainders.h"
#include "codegen/cpu/selector.h"
#include "codegen/cuda/horizontal_fusion.h"
#include "codegen/cuda/native_instructions.h"
#include "codegen/cuda/parameters.h"
#include "codegen/cuda/quotient_tests.h"
#include "codegen/cuda/selector.h"
#include "codegen/cuda/spaced_loads.h"
#include "codegen/loop_ir/verifier.h"
#include "codegen/passes/casts.h"
#include "codegen/passes/dead_code.h"
#include "codegen/passes/float_division.h"
#include "codegen/passes/integer_division.h"
#include "codegen/passes/min_max.h"
#include "codegen/passes/sink.h"
#include "codegen/passes/strided_loads.h"
#include "codegen/passes/transposed_stores.h"
#include "codegen/passes/vector_calls.h"
#include "ir/core/builder.h"
#include "ir/support/verification.h"

namespace detfuse::codegen {
namespace {

using enum Opcode;

struct Pass {
  const char* name;
  std::function<Function(Function)> run;
  /// The pseudo-instructions that are not legal after it.
  OpcodeSet removes;
};
using Passes = std::vector<Pass>;

Passes join(std::initializer_list<Passes> lists) {
  Passes all;
  for (const Passes& list : lists) llvm::append_range(all, list);
  return all;
}

/// What both back ends do, once each has taken the cases that it has a better way for.
Passes shared_passes(const Target& target) {
  return {
      {"expand_strided_loads", expand_strided_loads, {StridedLoad}},
      {"expand_transposed_stores", expand_transposed_stores, {TransposedStore}},
      {"scalarise_calls", scalarise_calls, {VectorCall}},
      {"expand_float_division", expand_float_division, {DivByScalar}},
      {"expand_integer_division", expand_integer_division, {FloorDiv, MagicDiv}},
      {"expand_casts", std::bind_front(expand_casts, target), {Cast}},
      {"expand_min_max", expand_min_max, {Min, Max}},
      {"remove_dead_code", remove_dead_code},
  };
}

Passes cpu_passes(const Target& target) {
  const Passes first{
      {"pad_locals", std::bind_front(pad_locals, target)},
      {"expand_gathers", expand_gathers, {RecordGather, WindowGather, NearbyGather}},
      {"load_short_strides", load_short_strides},
      {"shorten_remainders", shorten_remainders},
      {"split_prefetches", split_prefetches, {PrefetchRange}},
      {"fence_nontemporal_stores", fence_nontemporal_stores},
  };
  return join({first, shared_passes(target)});
}

Passes cuda_passes(const Target& target) {
  const Passes first{
      {"expand_spaced_loads", expand_spaced_loads, {SpacedLoad}},
      {"expand_quotient_tests", expand_quotient_tests, {CompareQuotient}},
      {"use_native_instructions", use_native_instructions},
  };
  const Passes last{
      {"sink_into_branches", sink_into_branches},
      {"reserve_short_lists", std::bind_front(reserve_short_lists, target)},
  };
  return join({first, shared_passes(target), last});
}

struct Backend {
  std::unique_ptr<Selector> (*make_selector)();
  Passes passes;
  Printers printer;
};

Backend backend_for(const Target& target) {
  if (target.is_cuda()) return {make_cuda_selector, cuda_passes(target), Printers::Cuda};
  return {make_cpu_selector, cpu_passes(target), Printers::Llvm};
}

class Driver {
 public:
  Driver(const Target& target, IndexWidth width, StepObserver observe)
      : target_(target), width_(width), observe_(observe), backend_(backend_for(target)) {}

  Lowered lower_alone(const scheduler::Kernel& kernel) const {
    Lowered lowered = translate(kernel, target_, width_, *backend_.make_selector());
    llvm::ArrayRef<Pass> passes = backend_.passes;
    finish_step("translate", lowered.function, passes);
    for (const Pass& pass : backend_.passes) {
      lowered.function = pass.run(std::move(lowered.function));
      passes = passes.drop_front();
      finish_step(pass.name, lowered.function, passes);
    }
    return lowered;
  }

  /// Each part is lowered alone, so that none of its work is hoisted into the blocks of another.
  Lowered lower_with_guests(const scheduler::Kernel& kernel) const {
    std::vector<LaunchPart> parts;
    std::vector<ir::Expr> peaks;
    for (const scheduler::Kernel* part : parts_of(kernel)) {
      if (part->apart) continue;
      auto [function, peak] = lower_alone(*part);
      parts.push_back({std::move(function), running_blocks(*part), part->level});
      peaks.push_back(select(gt(parts.back().blocks, 0), peak, literal(peak, 0)));
    }
    const ir::Expr peak = ir::largest(*kernel.block->context, std::move(peaks));
    Function whole = reserve_short_lists(
        target_, fuse_horizontally(kernel_name(kernel), kernel.threads(), parts,
                                   kernel.chain ? kernel.chain->counters : nullptr));
    finish_step("fuse_horizontally", whole, {});
    return {std::move(whole), peak};
  }

 private:
  void finish_step(const char* step, const Function& function, llvm::ArrayRef<Pass> to_come) const {
    if (observe_) observe_(step, function);
    if (!ir::verifies_passes()) return;
    OpcodeSet legal = OpcodeSet::printed_by(backend_.printer);
    for (const Pass& pass : to_come) legal.insert(pass.removes);
    verify(function, legal, step);
  }

  const Target& target_;
  const IndexWidth width_;
  const StepObserver observe_;
  const Backend backend_;
};

}  // namespace

Lowered lower(const scheduler::Kernel& kernel, const Target& target, IndexWidth width,
              StepObserver observe) {
  const Driver driver(target, width, observe);
  return kernel.guests.empty() ? driver.lower_alone(kernel) : driver.lower_with_guests(kernel);
}

}  // namespace detfuse::codegen
