#include "runtime/cpu/backend.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "ir/support/stack.h"
#include "runtime/cache/kernel_cache.h"
#include "runtime/cpu/compute.h"
#include "runtime/cpu/jit.h"
#include "runtime/cpu/platform.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/caching_allocator.h"
#include "runtime/support/environment.h"
#include "runtime/support/threads.h"

namespace detfuse::runtime::cpu {
namespace {

/// Below this many scalar operations, waking other threads costs more than they save.
constexpr double kLeastParallelWork = 50'000;
constexpr size_t kStackBesidesLocals = 64 << 10;
constexpr size_t kHugePage = size_t{2} << 20;

/// Large blocks are mappings of their own, on huge pages: first touching a fresh output costs more
/// than computing it, and this takes one fault where small pages take 512.
class HostMemory final : public MemorySource {
 public:
  void* acquire(size_t bytes) override {
    if (bytes >= kHugePage) return map_aligned(bytes);
    void* address = nullptr;
    return posix_memalign(&address, 256, bytes) == 0 ? address : nullptr;
  }

  void release(std::span<const MemoryBlock> blocks) override {
    for (const MemoryBlock& block : blocks) {
      if (block.bytes >= kHugePage) {
        munmap(block.address, block.bytes);
      } else {
        std::free(block.address);
      }
    }
  }

  void reclaim() override { call_out_of_memory_handler(Device::cpu()); }

  void poison(MemoryBlock block, Stream) override {
    compute([&] { std::memset(block.address, 0xFF, block.bytes); });
  }

 private:
  static void* map_aligned(size_t bytes) {
    const size_t page = getpagesize();
    bytes = (bytes + page - 1) / page * page;
    void* const mapping = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    const size_t before = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
    char* const block = static_cast<char*>(mapping) + before;
    if (before != 0) munmap(mapping, before);
    munmap(block + bytes, kHugePage - before);
    madvise(block, bytes, MADV_HUGEPAGE);
    return block;
  }
};

CachingAllocator::Options allocator_options() {
  struct sysinfo system {};
  sysinfo(&system);
  const size_t ram = system.totalram * system.mem_unit;
  return {.device_name = Device::cpu().name(),
          .capacity = ram + system.totalswap * system.mem_unit,
          .cache_limit = std::min(ram / 8, size_t{2} << 30)};
}

void run_blocks(const LoadedKernel& kernel, const Launch& launch) {
  if (launch.blocks <= 0) return;
  const NativeKernel::Entry entry = static_cast<const NativeKernel&>(kernel).entry;
  const uint64_t* const arguments = launch.arguments.data();
  if (launch.work < kLeastParallelWork) return compute([&] { entry(arguments, 0, launch.blocks); });
  compute_in_parallel(launch.blocks,
                      [=](int64_t first, int64_t end) { entry(arguments, first, end); });
}

void run_kernel(const LoadedKernel& kernel, const Launch& launch) {
  if (launch.local_bytes == 0) return run_blocks(kernel, launch);
  ir::run_with_stack(kStackBesidesLocals + launch.local_bytes, [&] { run_blocks(kernel, launch); });
}

class CpuBackend final : public Backend {
 public:
  const Platform& platform() const override { return kPlatform; }
  const Target& target() const override { return jit_.target(); }

  std::shared_ptr<void> allocate(size_t bytes, Stream) override {
    return allocator_.allocate(bytes);
  }

  LoadedKernels load(std::span<const KernelSource> sources) override {
    return kernels_.load(sources);
  }
  std::optional<Target> target_for(const ImageKind& kind) const override {
    return jit_.target_for(kind);
  }
  std::shared_ptr<const LoadedKernel> link(const std::string& name,
                                           const std::string& image) override {
    return jit_.link(name, image);
  }

  void launch_many(Stream, const std::function<void(const Launcher&)>& body) override {
    body(run_kernel);
  }
  std::shared_ptr<Mailbox> mailbox(size_t, Stream) override { return nullptr; }

  void upload(void* destination, const void* source, size_t bytes, Stream) override {
    const auto move = [&] { std::memcpy(destination, source, bytes); };
    if (bytes != 0) bytes < kHugePage ? move() : compute(move);
  }
  void download_parts(void* destination, const void* source, std::span<const Part> parts,
                      Stream stream) override {
    for (const auto& [start, bytes] : parts)
      upload(static_cast<char*>(destination) + start, static_cast<const char*>(source) + start,
             bytes, stream);
  }
  void copy(void* destination, const void* source, size_t bytes, Stream stream) override {
    upload(destination, source, bytes, stream);
  }
  void synchronize(Stream) override {}
  void synchronize_device() override {}
  void order(Stream, Stream) override {}
  void record_use(const void*, Stream) override {}
  bool needs_holding(const Array&, Stream) const override { return false; }
  void hold(Owners, Stream) override {}
  void release_finished(Stream) override {}
  void lend(const void*, Stream) override {}
  bool is_capturing(Stream) override { return false; }
  void refuse_capture(Stream, std::string_view) override {}

  CachingAllocator& allocator() override { return allocator_; }
  void trim() override { allocator_.empty_cache(); }

 private:
  HostMemory memory_;
  CachingAllocator allocator_{memory_, allocator_options()};
  Jit jit_{environment("DETFUSE_CPU_ISA")};
  KernelCache kernels_{jit_};
};

}  // namespace

Backend& backend() {
  static std::atomic<Backend*> made = nullptr;
  if (Backend* const known = made) return *known;
  const ForkDelay delay;
  // Never destroyed, since arrays and pipelines may outlive every static object.
  static auto* const instance = new CpuBackend;
  made = instance;
  return *instance;
}

}  // namespace detfuse::runtime::cpu
