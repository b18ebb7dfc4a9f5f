#include "runtime/cuda/backend.h"

#include <map>
#include <mutex>

#include "ir/support/error.h"
#include "runtime/cache/kernel_cache.h"
#include "runtime/cuda/borrowed.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/event.h"
#include "runtime/cuda/held_owners.h"
#include "runtime/cuda/mailbox.h"
#include "runtime/cuda/modules.h"
#include "runtime/cuda/platform.h"
#include "runtime/cuda/staging.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/caching_allocator.h"
#include "runtime/support/interrupt.h"

namespace detfuse::runtime::cuda {
namespace {

/// Memory is cached here rather than in a driver pool, whose every free needs the stream. So an
/// array is dropped with no driver call, which is safe after its stream
/// is destroyed, during a capture, in a forked child and at exit.
class CudaBackend final : public Backend, private MemorySource {
 public:
  explicit CudaBackend(int index) : index_(index), context_(index, [this] { reclaim(); }) {}

  const Platform& platform() const override { return kPlatform; }
  const Target& target() const override { return target_; }

  std::shared_ptr<void> allocate(size_t bytes, Stream stream) override {
    const ContextScope scope = context_.enter();
    const std::optional<Capture> capture = Capture::for_work(context_, stream);
    if (!capture) return allocator_.allocate(bytes, context_.queue_of(stream));
    std::shared_ptr<void> memory = allocator_.allocate_for_graph(bytes, stream);
    if (memory) capture->keep(memory);
    return memory;
  }

  LoadedKernels load(std::span<const KernelSource> sources) override {
    return kernels_.load(sources);
  }
  std::optional<Target> target_for(const ImageKind& kind) const override {
    return modules_.target_for(kind);
  }
  std::shared_ptr<const LoadedKernel> link(const std::string& name,
                                           const std::string& image) override {
    return modules_.link(name, image);
  }

  void launch_many(Stream stream, const std::function<void(const Launcher&)>& body) override {
    modules_.launch_many(stream, body);
  }

  std::shared_ptr<Mailbox> mailbox(size_t words, Stream stream) override {
    return std::make_shared<PinnedMailbox>(mailboxes_, words, stream);
  }

  void upload(void* destination, const void* source, size_t bytes, Stream stream) override {
    const ContextScope scope = context_.enter();
    if (const std::optional<Capture> capture = Capture::for_work(context_, stream)) {
      return captured_uploads_.upload(destination, source, bytes, stream, *capture);
    }
    staging_.upload(destination, source, bytes, stream);
  }

  void download_parts(void* destination, const void* source, std::span<const Part> parts,
                      Stream stream) override {
    const ContextScope scope = context_.enter();
    context_.refuse_capture(stream, "copy to the host");
    if (!staging_.download(destination, source, parts, stream)) {
      poll_until_idle(stream);
      const CUresult copied = context_.copy_to_host(destination, source, parts, stream);
      // This comes even after a failure, since no copy may outlive `destination`.
      context_.check(api().stream_synchronize(native(stream)), "waiting for a stream");
      context_.check(copied, "copying to the host");
    }
    held_owners_.release_finished(stream);
  }

  void copy(void* destination, const void* source, size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    const ContextScope scope = context_.enter();
    context_.check(api().copy_on_device(device_pointer(destination), device_pointer(source), bytes,
                                        native(stream)),
                   "copying on the device");
  }

  void synchronize(Stream stream) override {
    const ContextScope scope = context_.enter();
    context_.refuse_capture(stream, "wait");
    poll_until_idle(stream);
    context_.check(api().stream_synchronize(native(stream)), "waiting for a stream");
    held_owners_.release_finished(stream);
  }

  void synchronize_device() override {
    const ContextScope scope = context_.enter();
    context_.check(api().context_synchronize(), "waiting for queued work");
  }

  void order(Stream producer, Stream consumer) override {
    if (producer == consumer) return;
    const ContextScope scope = context_.enter();
    const std::optional<Capture> from = Capture::of(context_, producer);
    const std::optional<Capture> to = Capture::of(context_, consumer);
    // A graph cannot follow work outside it. Whoever launches it has to.
    if (to && !from) return;
    if (from != to) context_.refuse_capture(producer, "use a result outside its capture");
    fence(producer)->hold_back(consumer);
  }

  void record_use(const void* address, Stream stream) override {
    try {
      const ContextScope scope = context_.enter();
      if (!Capture::of(context_, stream)) {
        return allocator_.record_use(address, context_.queue_of(stream));
      }
    } catch (const Error&) {
      // Lending is safe without the driver, and a lost device fails the next call too.
    }
    allocator_.lend(address, {stream, kGraphQueue});
  }

  bool needs_holding(const Array& array, Stream stream) const override {
    return cuda::needs_holding(array, stream);
  }

  void hold(Owners owners, Stream stream) override { held_owners_.hold(std::move(owners), stream); }

  void release_finished(Stream stream) override { held_owners_.release_finished(stream); }

  void lend(const void* address, Stream stream) override {
    const ContextScope scope = context_.enter();
    const bool captured = Capture::of(context_, stream).has_value();
    allocator_.lend(address, captured ? Queue{stream, kGraphQueue} : context_.queue_of(stream));
  }

  bool is_capturing(Stream stream) override {
    const ContextScope scope = context_.enter();
    return context_.is_capturing(stream);
  }

  void refuse_capture(Stream stream, std::string_view action) override {
    const ContextScope scope = context_.enter();
    context_.refuse_capture(stream, action);
  }

  CachingAllocator& allocator() override { return allocator_; }

  void trim() override {
    const ContextScope scope = context_.enter();
    held_owners_.release_all();
    allocator_.empty_cache();
    modules_.unload_dropped();
    staging_.trim();
    captured_uploads_.trim();
    mailboxes_.trim();
  }

 private:
  const Driver& api() const { return context_.api(); }

  /// Comes before a driver call that would block, since nothing can interrupt one.
  void poll_until_idle(Stream stream) {
    if (is_interruptible()) poll_until([&] { return context_.is_idle(stream); });
  }

  void* acquire(size_t bytes) override {
    CUdeviceptr address = 0;
    const CUresult status = api().allocate(&address, bytes);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    context_.check(status, "allocating memory");
    return reinterpret_cast<void*>(address);
  }

  void release(std::span<const MemoryBlock> blocks) override {
    const ContextScope scope = context_.enter();
    synchronize_device();
    // A free fails only if the context is lost, which the next checked call reports.
    for (const MemoryBlock& block : blocks) api().free(device_pointer(block.address));
  }

  void reclaim() override {
    trim();
    // The handler may change the current context, which is then this scope's to discard.
    const ContextScope scope = context_.enter();
    call_out_of_memory_handler(Device::cuda(index_));
  }

  void poison(MemoryBlock block, Stream stream) override {
    context_.check(api().fill(device_pointer(block.address), 0xFF, block.bytes, native(stream)),
                   "filling memory");
  }

  std::unique_ptr<Fence> fence(Stream stream) override {
    auto event = std::make_unique<Event>(context_, stream);
    event->record(stream);
    return event;
  }

  const int index_;
  Context context_;
  const Target target_ = context_.target();
  CachingAllocator allocator_{*this,
                              {.device_name = context_.name(),
                               .capacity = context_.total_memory(),
                               .cache_limit = context_.total_memory() / 4,
                               .release_on_free = false}};
  Staging staging_{context_};
  CapturedUploads captured_uploads_{context_};
  Mailboxes mailboxes_{context_};
  HeldOwners held_owners_{context_};
  Modules modules_{context_};
  KernelCache kernels_{modules_};
};

struct Backends {
  std::mutex mutex;
  std::map<int, CudaBackend> by_index;
};

Backends& backends() {
  // Never destroyed: by the time static objects are, the driver may be gone.
  static auto* const instance = new Backends;
  return *instance;
}

}  // namespace

Backend& backend(int index) {
  const int devices = driver().devices;
  if (index < 0 || index >= devices) {
    throw DeviceError("there is no " + Device::cuda(index).name() + ": the driver has " +
                      std::to_string(devices) + (devices == 1 ? " device" : " devices"));
  }
  const std::lock_guard lock(backends().mutex);
  return backends().by_index.try_emplace(index, index).first->second;
}

std::vector<Backend*> backends_in_use() {
  if (!driver_in_use()) return {};
  const std::lock_guard lock(backends().mutex);
  std::vector<Backend*> result;
  result.reserve(backends().by_index.size());
  for (auto& [index, backend] : backends().by_index) result.push_back(&backend);
  return result;
}

}  // namespace detfuse::runtime::cuda
