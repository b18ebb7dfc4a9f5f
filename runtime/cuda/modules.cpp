#include "runtime/cuda/modules.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "ir/support/error.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/cuda/platform.h"
#include "runtime/support/format.h"

namespace detfuse::runtime::cuda {
namespace {

/// 4 KiB of parameters, which every driver and GPU takes.
constexpr size_t kMaxArguments = 4096 / sizeof(uint64_t);
/// Unloading waits for the device, so it is done in batches.
constexpr size_t kUnloadBatch = 64;

/// A cubin runs on later GPUs of its major version. NVIDIA does not promise that for Tegra's.
bool runs_on(int cubin, int gpu) {
  constexpr int kTegras[] = {53, 62, 72, 87, 101};
  if (llvm::is_contained(kTegras, cubin) || llvm::is_contained(kTegras, gpu)) return cubin == gpu;
  return cubin / 10 == gpu / 10 && cubin <= gpu;
}

}  // namespace

struct Modules::Kernel final : LoadedKernel, std::enable_shared_from_this<Kernel> {
  Kernel(Modules& modules, const std::string& entry) : owner(modules), name(entry) {}
  ~Kernel() override {
    const std::lock_guard lock(owner.mutex_);
    if (module) owner.dropped_.push_back(module);
  }

  Modules& owner;
  std::string name;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  int max_threads = 0;
  int local_bytes = 0;
};

std::string Modules::identity() { return nvrtc().identity() + " " + architecture(); }

std::string Modules::compile(const KernelSource& source) {
  CompiledCuda compiled = nvrtc().compile(source.text, architecture());
  // A cubin also runs on a driver that is older than NVRTC within a major version; PTX does not.
  return std::move(compiled.cubin.empty() ? compiled.ptx : compiled.cubin);
}

std::shared_ptr<const LoadedKernel> Modules::link(const std::string& name,
                                                  const std::string& image) {
  if (count_dropped() >= kUnloadBatch) unload_dropped();
  const ContextScope scope = context_.enter();
  const Driver& api = context_.api();
  const auto kernel = std::make_shared<Kernel>(*this, name);
  const auto step = [&](auto call) { context_.check(context_.retrying(call), "loading " + name); };

  CUmodule module = nullptr;
  const auto load = [&] { return api.module_load(&module, image.c_str()); };
  context_.check(context_.retrying(load),
                 "loading " + name + " (" + format_bytes(image.size()) + " of code)");
  kernel->module = module;
  step([&] { return api.module_function(&kernel->function, module, name.c_str()); });
  const auto read = [&](int& value, CUfunction_attribute which) {
    step([&] { return api.function_attribute(&value, which, kernel->function); });
  };
  read(kernel->max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  read(kernel->local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
  return kernel;
}

std::optional<Target> Modules::target_for(const ImageKind& kind) const {
  // A target's other properties decide only how fast a schedule is.
  const std::optional<Target> target = kPlatform.target_named(kind.target);
  const bool runs =
      target && runs_on(target->sm, context_.sm()) && kind.version <= context_.api().major &&
      target->gpu.shared_bytes_per_block <= context_.target().gpu.shared_bytes_per_block;
  return runs ? target : std::nullopt;
}

void Modules::launch_many(Stream stream,
                          const std::function<void(const Backend::Launcher&)>& body) const {
  const ContextScope scope = context_.enter();
  const std::optional<Capture> capture = Capture::for_work(context_, stream);
  const auto launcher = [&](const LoadedKernel& kernel, const Launch& each) {
    launch(kernel, each, stream, capture ? &*capture : nullptr);
  };
  body(std::cref(launcher));
}

void Modules::launch(const LoadedKernel& loaded, const Launch& launch, Stream stream,
                     const Capture* capture) const {
  const auto& kernel = static_cast<const Kernel&>(loaded);
  ensure(&kernel.owner == this, "a kernel was launched on a device that did not load it");
  const auto require = [&](int64_t count, int64_t limit, const char* what) {
    if (count <= limit) return;
    throw ArgumentError(kernel.name + " needs " + std::to_string(count) + " " + what + ", but " +
                        context_.name() + " allows " + std::to_string(limit));
  };
  require(launch.blocks, std::numeric_limits<int32_t>::max(), "blocks");
  require(launch.threads, kernel.max_threads, "threads in a block");
  require(std::ssize(launch.arguments), kMaxArguments, "parameters");
  if (launch.blocks <= 0) return;

  // The driver only reads these, and takes each one's width from the kernel's image.
  llvm::SmallVector<void*, 64> parameters;
  for (const uint64_t& word : launch.arguments) parameters.push_back(const_cast<uint64_t*>(&word));
  const auto enqueue = [&] {
    return context_.api().launch(kernel.function, static_cast<unsigned>(launch.blocks), 1, 1,
                                 launch.threads, 1, 1, /*sharedMemBytes=*/0, native(stream),
                                 parameters.data(), nullptr);
  };

  if (capture) capture->keep(std::const_pointer_cast<Kernel>(kernel.shared_from_this()));
  // A launch reserves local memory for every thread that the device can hold, and so can run out.
  const CUresult status = context_.retrying(stream, enqueue);
  if (status == CUDA_SUCCESS) return;
  context_.check(status, "launching " + kernel.name + " (" + format_bytes(kernel.local_bytes) +
                             " of local memory for each thread)");
}

void Modules::unload_dropped() {
  std::vector<CUmodule> modules;
  {
    const std::lock_guard lock(mutex_);
    modules.swap(dropped_);
  }
  if (modules.empty()) return;
  try {
    const ContextScope scope = context_.enter();
    context_.check(context_.api().context_synchronize(), "waiting for queued work");
    // An unload fails only if the context is lost, which the next checked call reports.
    for (CUmodule module : modules) context_.api().module_unload(module);
  } catch (const Error&) {
    const std::lock_guard lock(mutex_);
    dropped_.insert(dropped_.end(), modules.begin(), modules.end());
    throw;
  }
}

const Nvrtc& Modules::nvrtc() const { return Nvrtc::get(context_.api().major, context_.sm()); }

std::string Modules::architecture() const {
  const std::vector<int>& known = nvrtc().architectures();
  const auto newer = std::ranges::upper_bound(known, context_.sm());
  if (newer == known.begin()) {
    throw DeviceError(context_.name() + " is sm_" + std::to_string(context_.sm()) +
                      ", which is too old for NVRTC " + nvrtc().version() +
                      ": install an older one, as with pip install nvidia-cuda-nvrtc-cu12");
  }
  const int nearest = *std::prev(newer);
  return (nearest == context_.sm() ? "sm_" : "compute_") + std::to_string(nearest);
}

size_t Modules::count_dropped() {
  const std::lock_guard lock(mutex_);
  return dropped_.size();
}

}  // namespace detfuse::runtime::cuda
