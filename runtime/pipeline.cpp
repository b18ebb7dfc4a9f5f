#include "runtime/pipeline.h"

#include <llvm/ADT/Hashing.h>

#include <array>
#include <atomic>
#include <list>
#include <mutex>

#include "ir/analysis/verifier.h"
#include "ir/autodiff/backward.h"
#include "ir/passes/copy.h"
#include "ir/passes/specialise.h"
#include "ir/support/error.h"
#include "ir/support/stack.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/call_key.h"
#include "runtime/explain/explain.h"
#include "runtime/support/threads.h"

namespace detfuse {

using codegen::IndexWidth;
using runtime::Arguments;
using runtime::Backend;
using runtime::Executable;
using runtime::Machine;
using scheduler::Counts;

namespace {

std::atomic<uint64_t> compilations{0};
std::atomic<uint64_t> calls{0};
/// Counts stay on the device while what that takes is within this plus this many times the inputs.
constexpr int64_t kAffordableBytes = 64 << 20;
constexpr int64_t kAffordableFactor = 4;

runtime::ForkSafeMutex& memo_mutex() {
  static auto* const mutex = new runtime::ForkSafeMutex;
  return *mutex;
}
// Made at load, so that no thread is making it when another forks.
[[maybe_unused]] const runtime::ForkSafeMutex& kMemoMutex = memo_mutex();

/// Values by key, made on first use. The lock is not held while one is made, so threads may make
/// the same one at once, and then share the first.
template <class Key, class Value>
class Memo {
 public:
  template <class Make>
  const Value& get(const Key& key, Make make) {
    if (const Value* known = find(key, nullptr)) return *known;
    Value made = make();
    return *find(key, &made);
  }

 private:
  const Value* find(const Key& key, Value* to_add) {
    const std::lock_guard lock(memo_mutex());
    for (const auto& entry : entries_) {
      if (entry.first == key) return &entry.second;
    }
    return to_add ? &entries_.emplace_back(key, std::move(*to_add)).second : nullptr;
  }

  std::list<std::pair<Key, Value>> entries_;
};

}  // namespace

class Pipeline::State : public std::enable_shared_from_this<State> {
 public:
  /// An executable that suits a call, and what its tape gives before any count is known.
  struct Choice {
    const Executable* executable;
    runtime::TapeValues values;
  };

  /// `program` is `given` without what only gradients need.
  State(const ir::Program& given, const ir::Program& program)
      : source(ir::copy(given)),
        signature(program),
        program_(ir::specialise(program)),
        likely_sizes_(scheduler::find_likely_sizes(program_)),
        can_keep_(!program_.counts.empty() && supports(program_, Counts::Kept)),
        can_pad_(program_.counts.empty() || supports(program_, Counts::Padded)) {}

  runtime::Variant variant_of(Arguments arguments, bool fixes_channels = true) const {
    return {arguments, likely_sizes_, fixes_channels};
  }

  Device check(Arguments arguments, const CallOptions& options) const {
    signature.check(arguments);
    return signature.device_of(arguments).value_or(options.device.value_or(Device()));
  }

  Choice choose(Arguments arguments, const Machine& machine, Counts counts,
                IndexWidth least = IndexWidth::Narrow, bool fixes_channels = true) {
    if (counts == Counts::Padded && !can_pad_) {
      throw ArgumentError(program_.name +
                          ": a padded call needs a capacity for each size, so sizes that come from "
                          "data may only be added, subtracted, multiplied, divided and compared");
    }
    Key key{variant_of(arguments, fixes_channels), machine.target, least, counts};
    for (; true; key.width = IndexWidth::Wide) {
      const Executable& executable = executables_.get(key, [&] {
        const runtime::NvtxRange range("schedule");
        return ir::with_deep_stack([&] {
          return Executable(program_, key.variant, machine.platform, machine.target, key.width,
                            counts);
        });
      });
      Choice choice{&executable, runtime::evaluate(executable.tape, arguments)};
      if (executable.fits(choice.values)) return choice;
      if (key.width == IndexWidth::Wide) refuse_sizes();
    }
  }

  /// A read costs the CPU nothing. A GPU keeps its counts if it can afford their capacities.
  Choice choose(Arguments arguments, const Machine& machine) {
    if (!can_keep_ || !machine.platform.reading_waits)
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

  runtime::LoadedExecutable load(const Executable& executable, Device device, Backend& backend,
                                 Stream stream) {
    const auto compile = [&] {
      backend.refuse_capture(stream, "load kernels, which a first call outside the capture does");
      const runtime::NvtxRange range("compile and load");
      Backend::LoadedKernels loaded = backend.load(executable.sources);
      if (loaded.compiled) ++compilations;
      return loaded;
    };
    return {shared_from_this(), &signature,
            &executable,        device,
            &backend,           loaded_.get({&executable, &backend}, compile).kernels};
  }

  [[noreturn]] void refuse_sizes() const {
    throw ShapeError(program_.name + ": index arithmetic at these sizes could overflow 64 bits");
  }

  const ir::Program source;
  const runtime::Signature signature;

 private:
  struct Key {
    runtime::Variant variant;
    Target target;
    IndexWidth width;
    Counts counts;
    bool operator==(const Key&) const = default;
  };

  struct Recent {
    runtime::CallKey key;
    Choice choice;
  };

  const ir::Program program_;
  const std::vector<scheduler::LikelySize> likely_sizes_;
  const bool can_keep_;
  const bool can_pad_;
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
  for (State::Choice choice = state_->recall(arguments, backend, /*padded=*/false); true;
       choice = state_->choose(arguments, machine_of(backend), Counts::Read, IndexWidth::Wide)) {
    const runtime::LoadedExecutable loaded =
        state_->load(*choice.executable, device, backend, options.stream);
    runtime::Call call(loaded, arguments, std::move(choice.values), options.stream,
                       options.allocator);
    if (auto outputs = call.run(options)) return std::move(*outputs);
    if (choice.executable->width == IndexWidth::Wide) state_->refuse_sizes();
  }
}

Padded Pipeline::run_padded(Arguments arguments, const CallOptions& options) const {
  const Device device = state_->check(arguments, options);
  Backend& backend = runtime::backend_for(device);
  State::Choice choice = state_->recall(arguments, backend, /*padded=*/true);
  const runtime::LoadedExecutable loaded =
      state_->load(*choice.executable, device, backend, options.stream);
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
  const State::Choice choice = padded ? state_->choose(arguments, chosen, Counts::Padded)
                                      : state_->choose(arguments, chosen);
  return runtime::plan_of(*choice.executable, arguments);
}

struct Prepared::State {
  struct Form {
    runtime::LoadedExecutable loaded;
    runtime::Variant variant;
  };
  /// What looks like an image's few channels may be a count, such as that of masks, which a later
  /// call may have fewer of. So a form that fixes channels is followed by one that does not.
  std::vector<Form> forms;
  std::vector<Output> outputs;
  int64_t workspace_bytes = 0;
};

Prepared Pipeline::prepare(Arguments largest, const CallOptions& options) const {
  const Device device = state_->check(largest, options);
  Backend& backend = runtime::backend_for(device);
  Prepared::State state;
  for (const bool fixes_channels : {true, false}) {
    const runtime::Variant variant = state_->variant_of(largest, fixes_channels);
    if (!state.forms.empty() && state.forms[0].variant == variant) break;
    const auto [executable, values] = state_->choose(largest, machine_of(backend), Counts::Padded,
                                                     IndexWidth::Narrow, fixes_channels);
    state.forms.push_back({state_->load(*executable, device, backend, options.stream), variant});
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
  const std::vector<State::Form>& forms = state_->forms;
  const auto require = [&](bool condition, const char* what) {
    if (!condition) throw ArgumentError(forms[0].loaded.executable->program.name + ": " + what);
  };
  forms[0].loaded.signature->check(arguments);
  const State::Form& form = forms[0].variant.admits(arguments) ? forms[0] : forms.back();
  const runtime::LoadedExecutable& loaded = form.loaded;
  require(loaded.signature->device_of(arguments).value_or(loaded.device) == loaded.device,
          "the arguments are not on the device that it was prepared for");
  require(form.variant.admits(arguments),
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
