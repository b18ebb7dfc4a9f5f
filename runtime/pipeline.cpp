#include "runtime/pipeline.h"

#include <llvm/ADT/StringRef.h>

#include <atomic>
#include <list>
#include <mutex>

#include "ir/error.h"
#include "ir/specialise.h"
#include "ir/verifier.h"
#include "runtime/executable.h"
#include "runtime/threads.h"

namespace detfuse {

using codegen::IndexWidth;
using runtime::Arguments;
using runtime::Executable;

namespace {

std::atomic<uint64_t> compilations{0};
std::atomic<uint64_t> calls{0};
std::atomic<uint64_t> launches{0};

Target named_target(std::string_view name) {
  if (name == "cpu") return runtime::backend_for(Device::cpu()).target();
  llvm::StringRef digits(name.data(), name.size());
  Target target;
  if (!digits.consume_front("sm_") || digits.getAsInteger(10, target.sm) || target.sm <= 0) {
    throw ArgumentError("explain: target must be 'cpu' or like 'sm_90', got '" + std::string(name) +
                        "'");
  }
  return target;
}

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
    static auto* const mutex = new runtime::ForkSafeMutex;
    const std::lock_guard lock(*mutex);
    for (const auto& entry : entries_) {
      if (entry.first == key) return &entry.second;
    }
    return to_add ? &entries_.emplace_back(key, std::move(*to_add)).second : nullptr;
  }

  std::list<std::pair<Key, Value>> entries_;
};

}  // namespace

class Pipeline::State {
 public:
  explicit State(const ir::Program& program)
      : signature(program),
        program_(ir::specialise(program)),
        records_(scheduler::find_records(program_)) {}

  /// The executable for a call, and what its tape gives.
  auto prepare(Arguments arguments, const Target& target) {
    Key key{runtime::Variant(arguments, records_), target, IndexWidth::Narrow};
    for (const IndexWidth width : {IndexWidth::Narrow, IndexWidth::Wide}) {
      key.width = width;
      const Executable& executable =
          executables_.get(key, [&] { return Executable(program_, key.variant, target, width); });
      auto values = runtime::evaluate(executable.tape(), arguments);
      if (executable.fits(values)) return std::pair(&executable, std::move(values));
    }
    throw ShapeError(program_.name + ": index arithmetic at these sizes could overflow 64 bits");
  }

  Executable::Kernels load(const Executable& executable, runtime::Backend& backend) {
    const auto compile = [&] {
      runtime::Backend::Loaded loaded = backend.load(executable.sources());
      if (loaded.compiled) ++compilations;
      return loaded;
    };
    return loaded_.get({&executable, &backend}, compile).kernels;
  }

  const runtime::Signature signature;

 private:
  struct Key {
    runtime::Variant variant;
    Target target;
    IndexWidth width;
    bool operator==(const Key&) const = default;
  };

  const ir::Program program_;
  const std::vector<scheduler::Record> records_;
  Memo<Key, Executable> executables_;
  Memo<std::pair<const Executable*, runtime::Backend*>, runtime::Backend::Loaded> loaded_;
};

Pipeline::Pipeline(const ir::Program& program) {
  ir::verify(program);
  state_ = std::make_shared<State>(program);
}

std::vector<Array> Pipeline::run(Arguments arguments, const CallOptions& options) const {
  state_->signature.check(arguments);
  const Device device =
      state_->signature.device_of(arguments).value_or(options.device.value_or(Device()));
  runtime::Backend& backend = runtime::backend_for(device);
  const auto [executable, values] = state_->prepare(arguments, backend.target());
  std::vector<Array> outputs = executable->allocate(values, device, options.stream);
  const Executable::Kernels kernels = state_->load(*executable, backend);
  ++calls;
  launches += executable->run(arguments, values, outputs, kernels, backend, options.stream);
  return outputs;
}

bool Pipeline::accepts(Arguments arguments) const { return state_->signature.accepts(arguments); }

Plan Pipeline::explain(Arguments arguments, std::string_view target, bool) const {
  state_->signature.check(arguments);
  const Device device = state_->signature.device_of(arguments).value_or(Device());
  const auto [executable, values] = state_->prepare(
      arguments, target.empty() ? runtime::backend_for(device).target() : named_target(target));
  return executable->plan(values);
}

Stats stats() { return {compilations, calls, launches}; }

}  // namespace detfuse
