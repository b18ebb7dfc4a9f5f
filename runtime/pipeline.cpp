#include "runtime/pipeline.h"

#include <llvm/ADT/Hashing.h>

#include <array>
#include <atomic>
#include <mutex>

#include "ir/analysis/verifier.h"
#include "ir/autodiff/backward.h"
#include "ir/passes/copy.h"
#include "ir/support/error.h"
#include "ir/support/stack.h"
#include "runtime/ahead.h"
#include "runtime/call.h"
#include "runtime/call_key.h"
#include "runtime/explain/explain.h"
#include "runtime/support/memo.h"

namespace detfuse {

using codegen::IndexWidth;
using runtime::Arguments;
using runtime::Backend;
using runtime::Choice;
using runtime::Executable;
using runtime::Machine;
using runtime::Memo;
using runtime::memo_mutex;
using scheduler::Counts;

namespace {

std::atomic<uint64_t> compilations{0};
std::atomic<uint64_t> calls{0};
/// Counts stay on the device while what that takes is within this plus this many times the inputs.
constexpr int64_t kAffordableBytes = 64 << 20;
constexpr int64_t kAffordableFactor = 4;

}  // namespace

class Pipeline::State : public std::enable_shared_from_this<State> {
 public:
  /// `program` is `given` without what only gradients need.
  State(const ir::Program& given, const ir::Program& program)
      : source(ir::copy(given)), signature(program), compilable(program) {}
  State(const State& other, std::shared_ptr<const std::string> kernels)
      : source(other.source),
        signature(other.signature),
        compilable(other.compilable),
        stored_(std::in_place, compilable, std::move(kernels)) {}

  runtime::Variant variant_of(Arguments arguments, bool fixes_channels = true) const {
    return {arguments, compilable.likely_sizes, fixes_channels};
  }

  Device check(Arguments arguments, const CallOptions& options) const {
    signature.check(arguments);
    return signature.device_of(arguments).value_or(options.device.value_or(Device()));
  }

  Choice choose(Arguments arguments, const Machine& machine, Counts counts,
                IndexWidth least = IndexWidth::Narrow, bool fixes_channels = true) {
    if (counts == Counts::Padded && !compilable.can_pad) {
      throw ArgumentError(source.name +
                          ": a padded call needs a capacity for each size, so sizes that come from "
                          "data may only be added, subtracted, multiplied, divided and compared");
    }
    Key key{{variant_of(arguments, fixes_channels), least}, machine.target, counts};
    if (stored_ && machine.backend) {
      if (auto choice =
              stored_->choose(arguments, key.form.variant, *machine.backend, counts, least))
        return std::move(*choice);
    }
    for (; true; key.form.width = IndexWidth::Wide) {
      const Executable& executable =
          executables_.get(key, [&] { return compilable.build(key.form, machine, counts); });
      Choice choice{&executable, runtime::evaluate(executable.tape, arguments)};
      if (executable.fits(choice.values)) return choice;
      if (key.form.width == IndexWidth::Wide) refuse_sizes();
    }
  }

  /// A read costs the CPU nothing. A GPU keeps its counts if it can afford their capacities.
  Choice choose(Arguments arguments, const Machine& machine) {
    if (!compilable.allows(Counts::Kept, machine.platform))
      return choose(arguments, machine, Counts::Read);
    double affordable = kAffordableBytes;
    for (const Argument& argument : arguments) {
      for (const Array& array : runtime::arrays_of(argument)) {
        affordable += static_cast<double>(kAffordableFactor * size_of(array.dtype())) *
                      static_cast<double>(array.numel());
      }
    }
    try {
      Choice kept = choose(arguments, machine, Counts::Kept);
      const auto bytes = static_cast<double>(kept.executable->scratch_bytes(kept.values)) +
                         static_cast<double>(kept.executable->output_bytes(kept.values));
      if (bytes <= affordable) return kept;
    } catch (const ShapeError&) {
      // The capacities overflow, which the real sizes need not.
    }
    return choose(arguments, machine, Counts::Read);
  }

  /// What `choose` gives a plain or a padded call. A tape is most of a warm call's work on the
  /// host, and sizes often repeat, so recent answers are kept.
  Choice recall(Arguments arguments, const Backend& backend, bool padded) {
    runtime::CallKey key = runtime::key_of(arguments);
    key.append({reinterpret_cast<intptr_t>(&backend), padded});
    auto& slot = recent_[llvm::hash_combine_range(key.begin(), key.end()) % recent_.size()];
    std::unique_lock lock(memo_mutex());
    std::shared_ptr<const Recent> recent = slot;
    lock.unlock();
    if (recent && recent->key == key) return recent->choice;

    const Machine machine = machine_of(backend);
    Choice choice =
        padded ? choose(arguments, machine, Counts::Padded) : choose(arguments, machine);
    recent = std::make_shared<const Recent>(Recent{std::move(key), choice});
    lock.lock();
    slot.swap(recent);
    return choice;
  }

  runtime::LoadedExecutable load(const Choice& choice, Device device, Backend& backend,
                                 Stream stream) {
    const auto fetch = [&] {
      backend.refuse_capture(stream, "load kernels, which a first call outside the capture does");
      const runtime::NvtxRange range("compile and load");
      return choice.images ? stored_->link(choice, backend) : compile(*choice.executable, backend);
    };
    return {shared_from_this(), &signature,
            choice.executable,  device,
            &backend,           loaded_.get({choice.executable, &backend}, fetch).kernels};
  }

  [[noreturn]] void refuse_sizes() const {
    throw ShapeError(source.name + ": index arithmetic at these sizes could overflow 64 bits");
  }

  const ir::Program source;
  const runtime::Signature signature;
  const runtime::Compilable compilable;

 private:
  struct Key {
    runtime::Form form;
    Target target;
    Counts counts;
    bool operator==(const Key&) const = default;
  };

  struct Recent {
    runtime::CallKey key;
    Choice choice;
  };

  Backend::LoadedKernels compile(const Executable& executable, Backend& backend) const {
    try {
      Backend::LoadedKernels loaded = backend.load(executable.sources);
      if (loaded.compiled) ++compilations;
      return loaded;
    } catch (const DeviceError& error) {
      if (!stored_) throw;
      throw DeviceError(source.name +
                        ": the kernels that were compiled ahead do not serve this call (" +
                        stored_->why_unused(backend) + "), and compiling failed: " + error.what());
    }
  }

  std::optional<runtime::StoredKernels> stored_;
  Memo<Key, Executable> executables_;
  Memo<std::pair<const Executable*, Backend*>, Backend::LoadedKernels> loaded_;
  /// By the hash of the key.
  std::array<std::shared_ptr<const Recent>, 32> recent_;
};

Pipeline::Pipeline(const ir::Program& program) {
  ir::run_with_deep_stack([&] {
    ir::verify(program);
    state_ = std::make_shared<State>(program, ir::without_surrogates(program));
  });
}

const ir::Program& Pipeline::program() const { return state_->source; }

std::string Pipeline::compile_ahead(Arguments example, std::span<const std::string> targets) const {
  state_->signature.check(example);
  return runtime::compile_ahead(state_->compilable, state_->variant_of(example), targets);
}

Pipeline Pipeline::with_kernels(std::shared_ptr<const std::string> kernels) const {
  if (!kernels) throw ArgumentError("with_kernels: the kernels are null");
  Pipeline result = *this;
  result.state_ = std::make_shared<State>(*state_, std::move(kernels));
  return result;
}

Backward Pipeline::backward(std::span<const size_t> outputs,
                            std::span<const size_t> parameters) const {
  ir::BackwardProgram derived = ir::with_deep_stack([&] {
    return ir::backward_of(program(), {outputs.data(), outputs.size()},
                           {parameters.data(), parameters.size()});
  });
  return {Pipeline(derived.program), std::move(derived.outputs), std::move(derived.parameters),
          std::move(derived.reads)};
}

std::vector<Array> Pipeline::run(Arguments arguments, const CallOptions& options) const {
  const Device device = state_->check(arguments, options);
  Backend& backend = runtime::backend_for(device);
  ++calls;
  for (Choice choice = state_->recall(arguments, backend, /*padded=*/false); true;
       choice = state_->choose(arguments, machine_of(backend), Counts::Read, IndexWidth::Wide)) {
    const runtime::LoadedExecutable loaded = state_->load(choice, device, backend, options.stream);
    runtime::Call call(loaded, arguments, std::move(choice.values), options.stream,
                       options.allocator);
    if (auto outputs = call.run(options)) return std::move(*outputs);
    if (choice.executable->width == IndexWidth::Wide) state_->refuse_sizes();
  }
}

Padded Pipeline::run_padded(Arguments arguments, const CallOptions& options) const {
  const Device device = state_->check(arguments, options);
  Backend& backend = runtime::backend_for(device);
  Choice choice = state_->recall(arguments, backend, /*padded=*/true);
  const runtime::LoadedExecutable loaded = state_->load(choice, device, backend, options.stream);
  ++calls;
  return runtime::Call(loaded, arguments, std::move(choice.values), options.stream,
                       options.allocator)
      .run_padded();
}

bool Pipeline::accepts(Arguments arguments) const { return state_->signature.accepts(arguments); }

Plan Pipeline::explain(Arguments arguments, std::string_view target, bool padded) const {
  const Device device = state_->check(arguments, {});
  const Machine chosen =
      target.empty() ? machine_of(runtime::backend_for(device)) : runtime::machine_named(target);
  const Choice choice = padded ? state_->choose(arguments, chosen, Counts::Padded)
                               : state_->choose(arguments, chosen);
  return runtime::plan_of(*choice.executable, arguments);
}

struct Prepared::State {
  /// What looks like an image's few channels may be a count, such as that of masks, which a later
  /// call may have fewer of. So a form that fixes channels is followed by one that does not.
  std::vector<runtime::LoadedExecutable> forms;
  std::vector<Output> outputs;
  int64_t workspace_bytes = 0;
};

Prepared Pipeline::prepare(Arguments largest, const CallOptions& options) const {
  const Device device = state_->check(largest, options);
  Backend& backend = runtime::backend_for(device);
  Prepared::State state;
  for (const bool fixes_channels : {true, false}) {
    const Choice choice = state_->choose(largest, machine_of(backend), Counts::Padded,
                                         IndexWidth::Narrow, fixes_channels);
    const Executable* const executable = choice.executable;
    const runtime::TapeValues& values = choice.values;
    if (!state.forms.empty() && state.forms[0].executable == executable) break;
    state.forms.push_back(state_->load(choice, device, backend, options.stream));
    state.workspace_bytes = std::max(state.workspace_bytes,
                                     runtime::Call::workspace_bytes(*executable, largest, values));
    state.outputs.clear();
    for (const Executable::Output& output : executable->outputs) {
      state.outputs.push_back({output.type, runtime::sizes_at(values, output.capacity)});
    }
  }
  Prepared prepared;
  prepared.state_ = std::make_shared<const Prepared::State>(std::move(state));
  return prepared;
}

const std::vector<Prepared::Output>& Prepared::outputs() const { return state_->outputs; }

int64_t Prepared::workspace_bytes() const { return state_->workspace_bytes; }

Padded Prepared::run(Arguments arguments, std::span<const Array> outputs, const Array& workspace,
                     Stream stream) const {
  const std::vector<runtime::LoadedExecutable>& forms = state_->forms;
  const auto require = [&](bool condition, const char* what) {
    if (!condition) throw ArgumentError(forms[0].executable->program.name + ": " + what);
  };
  forms[0].signature->check(arguments);
  const runtime::LoadedExecutable& loaded =
      forms[0].executable->variant.admits(arguments) ? forms[0] : forms.back();
  require(loaded.signature->device_of(arguments).value_or(loaded.device) == loaded.device,
          "the arguments are not on the device that it was prepared for");
  require(loaded.executable->variant.admits(arguments),
          "the arguments' layouts are not those that it was prepared for");
  require(outputs.size() == state_->outputs.size(), "there must be one array for each output");
  require(
      workspace.dtype() == DType::UInt8 && workspace.device() == loaded.device &&
          workspace.is_contiguous() &&
          reinterpret_cast<uintptr_t>(workspace.data()) % scheduler::BufferPlan::kAlignment == 0,
      "the workspace must be row-major uint8 on the arguments' device, aligned to 256 bytes");
  runtime::TapeValues values = runtime::evaluate(loaded.executable->tape, arguments);
  require(loaded.executable->fits(values),
          "the arguments are larger than those that it was prepared for");
  ++calls;
  return runtime::Call(loaded, arguments, std::move(values), stream)
      .run_padded(outputs, &workspace);
}

Stats stats() { return {compilations, calls, runtime::Call::launches()}; }

}  // namespace detfuse
