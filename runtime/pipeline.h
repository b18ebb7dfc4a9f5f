#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/argument.h"
#include "runtime/plan.h"

namespace detfuse {

namespace ir {
struct Program;
}

struct CallOptions {
  Stream stream;
  /// Where to run if no argument is an array; by default the CPU.
  std::optional<Device> device;
};

/// A graph that is ready to call. Kernels are compiled, or fetched from the cache, at the first
/// call for each device and class of layouts; sizes are free to change. Copies share their state,
/// and any number of threads may call at once.
class Pipeline {
 public:
  /// Copies `program`, whose context may change or go afterwards.
  explicit Pipeline(const ir::Program& program);

  /// Returns new, row-major arrays on the arguments' device. On CUDA it waits for the stream only
  /// if there is a run-time bounds check. Arguments are never written.
  std::vector<Array> run(std::span<const Argument> arguments,
                         const CallOptions& options = {}) const;
  std::vector<Array> operator()(const std::vector<Argument>& arguments,
                                const CallOptions& options = {}) const {
    return run(arguments, options);
  }

  /// Whether the arguments have the kinds, types and ranks of the parameters, and meet every
  /// requirement on sizes.
  bool accepts(std::span<const Argument> arguments) const;

  /// `target` is "cpu", "sm_NN", or empty for the arguments' device. It compiles and runs
  /// nothing, and needs no GPU for a named target.
  Plan explain(std::span<const Argument> arguments, std::string_view target = {}) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

/// Counts for this process.
struct Stats {
  /// The pipelines for which a kernel had to be compiled, rather than loaded from a cache.
  uint64_t compilations = 0;
  uint64_t calls = 0;
  uint64_t launches = 0;
};
Stats stats();

}  // namespace detfuse
