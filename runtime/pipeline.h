#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/compile/argument.h"
#include "runtime/explain/plan.h"

/// The top of the runtime. A call checks its arguments (compile/signature.h), finds or builds the
/// executable for their variant (compile/executable.h), loads its kernels (cache/kernel_cache.h)
/// and runs them (call.h).
namespace detfuse {

namespace ir {
struct Program;
}

class Allocator;

struct CallOptions {
  Stream stream;
  /// Where to run if no argument is an array; by default the CPU.
  std::optional<Device> device;
  /// On CUDA, a call that would wait only for its bounds checks does not. A failure is then raised
  /// later: see runtime/deferred.h. A call that is being captured into a graph always does this.
  bool defer_checks = false;
  /// Where the call's results and scratch memory come from (runtime/memory.h); by default the
  /// device's own cache. It must outlive the call.
  Allocator* allocator = nullptr;
  /// On CUDA, a call that waits may return once it knows its sizes and checks, while its last
  /// kernels still run. By default it waits for the whole stream.
  bool return_early = false;
};

/// The results of a call that did not wait. All its arrays are on the call's device.
struct Padded {
  /// An output's axis whose size comes from data.
  struct Length {
    size_t output = 0;
    size_t axis = 0;
    /// A 0-d int64.
    Array value;
  };

  /// Each such axis is at its capacity. Elements past its length are -1 in int64 outputs, else 0.
  std::vector<Array> outputs;
  std::vector<Length> lengths;
  /// A 0-d int64: 0, unless a check or a requirement on a length failed.
  Array status;
  /// Waits for the call's stream, and throws what a plain call would have. It reads the device
  /// anew each time, so it also serves each replay of a CUDA graph.
  std::function<void()> check;
};

/// A pipeline that is compiled and loaded for one device and class of layouts, for serving.
class Prepared {
 public:
  struct Output {
    DType dtype = DType::Float32;
    std::vector<int64_t> shape;
  };
  /// What the largest arguments need. Smaller ones need no more.
  const std::vector<Output>& outputs() const;
  int64_t workspace_bytes() const;

  /// A padded call on the caller's memory, with no device allocation, compilation or wait. Each of
  /// `outputs` is row-major, is aligned to 16 bytes and has at least as many elements as this
  /// call's result, which is a view of its start. `workspace` is uint8 and aligned to 256 bytes,
  /// and holds the lengths and the status too. Throws ArgumentError if any is too small, or the
  /// layouts are of another class.
  Padded run(std::span<const Argument> arguments, std::span<const Array> outputs,
             const Array& workspace, Stream stream = {}) const;

 private:
  friend class Pipeline;
  struct State;
  std::shared_ptr<const State> state_;
};

struct Backward;

/// A graph that is ready to call. Kernels are compiled, or fetched from the cache, at the first
/// call for each device and class of layouts; sizes are free to change. Copies share their state,
/// and any number of threads may call at once.
class Pipeline {
 public:
  /// Copies `program`, whose context may change or go afterwards.
  explicit Pipeline(const ir::Program& program);

  /// Returns new, row-major arrays on the arguments' device. On CUDA it waits for the stream only
  /// if there is a run-time bounds check or a size that comes from data: once, unless the plan
  /// reads a size early. Arguments are never written.
  std::vector<Array> run(std::span<const Argument> arguments,
                         const CallOptions& options = {}) const;
  std::vector<Array> operator()(const std::vector<Argument>& arguments,
                                const CallOptions& options = {}) const {
    return run(arguments, options);
  }

  /// A call that never waits.
  Padded run_padded(std::span<const Argument> arguments, const CallOptions& options = {}) const;
  /// Only the devices, sizes and strides of `largest` matter.
  Prepared prepare(std::span<const Argument> largest, const CallOptions& options = {}) const;

  /// Whether the arguments have the kinds, types and ranks of the parameters, and meet every
  /// requirement on sizes.
  bool accepts(std::span<const Argument> arguments) const;

  /// `target` is "cpu", "sm_NN", or empty for the arguments' device. It compiles and runs
  /// nothing, and needs no GPU for a named target.
  Plan explain(std::span<const Argument> arguments, std::string_view target = {},
               bool padded = false) const;

  /// The backward pass from some `outputs` to some `parameters`, both given by position. It
  /// compiles nothing yet. Throws GradientError if something between the two has no gradient, or if
  /// one of `parameters` is a list whose length is free.
  Backward backward(std::span<const size_t> outputs, std::span<const size_t> parameters) const;

  /// Compiles all that plain, padded and prepared calls can need on each of `targets`, whatever
  /// their sizes and layouts, and gives it as bytes for `with_kernels`. Calls with the layouts of
  /// `example` get the fastest kernels. Its data and its device do not matter.
  ///
  /// A target is like "sm_90", which needs NVRTC but no GPU; or "x86-64", "x86-64-v2", "x86-64-v3"
  /// or "x86-64-v4"; or "cpu", for the highest such level that this host has.
  std::string compile_ahead(std::span<const Argument> example,
                            std::span<const std::string> targets) const;
  /// The same function, which runs `kernels` where they serve, and compiles where they do not: on
  /// another target, or if another program or version of detfuse made them. No other pipeline sees
  /// them. They are machine code, so they must come from someone who is trusted.
  Pipeline with_kernels(std::shared_ptr<const std::string> kernels) const;

  /// What it was made from; include ir/core/program.h to use it. Nothing may be added to its
  /// context.
  const ir::Program& program() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

/// A backward pass. It computes anew what it needs of the forward pass, so only arguments have to
/// be kept for it, and it does not check again what that has checked.
struct Backward {
  /// Takes the forward pass's arguments, and then the gradient of each of `outputs`, in that
  /// output's type and shape. Gives that of each of `parameters`. It has a backward pass too.
  Pipeline pipeline;
  /// Those asked for that a gradient links, in the order asked. Others have none, or a zero one.
  std::vector<size_t> outputs;
  std::vector<size_t> parameters;
  /// For each forward argument, whether its elements are read. If not, any array of its type,
  /// shape and device can stand in, such as one element with strides of 0.
  std::vector<bool> reads;
};

/// Counts for this process.
struct Stats {
  /// The variants of pipelines for which a kernel had to be compiled, not loaded from a cache.
  uint64_t compilations = 0;
  uint64_t calls = 0;
  uint64_t launches = 0;
};
Stats stats();

}  // namespace detfuse
