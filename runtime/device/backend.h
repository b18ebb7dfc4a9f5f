#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/device/array.h"
#include "runtime/device/compiler.h"

/// The interface through which calls use a device. runtime/cpu/ and runtime/cuda/ implement it.
namespace detfuse::runtime {

class CachingAllocator;
class Mailbox;
struct Platform;

/// A kernel that is ready to launch on one device.
struct LoadedKernel {
  virtual ~LoadedKernel() = default;
};

struct Launch {
  /// Blocks are independent, and may run in any order. With none, nothing is launched.
  int64_t blocks = 1;
  /// In each block, along x. Always 1 on the CPU.
  int threads = 1;
  /// One for each kernel parameter, whose value is in its low bytes. On CUDA the last parameter
  /// may be a struct, which takes all the words that are left.
  std::span<const uint64_t> arguments;
  /// A rough count of scalar operations. The CPU runs small launches on the calling thread.
  double work = 0;
  /// The memory that each block has to itself. On the CPU it lies on the stack.
  size_t local_bytes = 0;
};

/// One device: its memory, its compiler and its queue. Any thread may call any member. Operations
/// on one stream happen in order; on the CPU they are done when the member returns.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const Platform& platform() const = 0;
  virtual const Target& target() const = 0;

  /// Memory for use on `stream`, aligned to 256 bytes; null for 0 bytes. Dropping the last
  /// reference returns it to the cache, after the work that `stream` holds by then. Under
  /// capture, the graph holds a reference too.
  virtual std::shared_ptr<void> allocate(size_t bytes, Stream stream) = 0;

  struct LoadedKernels {
    std::vector<std::shared_ptr<const LoadedKernel>> kernels;
    /// Whether any had to be compiled, being in neither the memory cache nor the disk cache.
    bool compiled = false;
  };
  virtual LoadedKernels load(std::span<const KernelSource> sources) = 0;
  /// The target that a CrossCompiler of that kind has, if this device can run its images.
  virtual std::optional<Target> target_for(const ImageKind& kind) const = 0;
  /// Loads such an image, past every cache.
  virtual std::shared_ptr<const LoadedKernel> link(const std::string& name,
                                                   const std::string& image) = 0;

  using Launcher = std::function<void(const LoadedKernel&, const Launch&)>;
  /// Gives `body` what launches on `stream`. The driver is set up for that only once.
  virtual void launch_many(Stream stream, const std::function<void(const Launcher&)>& body) = 0;
  void launch(const LoadedKernel& kernel, const Launch& launch, Stream stream) {
    launch_many(stream, [&](const Launcher& launcher) { launcher(kernel, launch); });
  }

  /// For a report of that many words. Null on the CPU, where the host reads the report itself.
  virtual std::shared_ptr<Mailbox> mailbox(size_t words, Stream stream) = 0;

  /// Copies from the host without waiting for the stream. `source` may be reused on return.
  virtual void upload(void* destination, const void* source, size_t bytes, Stream stream) = 0;
  /// Copies to the host, and waits for the stream.
  void download(void* destination, const void* source, size_t bytes, Stream stream) {
    const Part whole{0, bytes};
    download_parts(destination, source, {&whole, 1}, stream);
  }
  struct Part {
    size_t start = 0;
    size_t bytes = 0;
  };
  /// The same for some of the bytes, in rising order, with one wait.
  virtual void download_parts(void* destination, const void* source, std::span<const Part> parts,
                              Stream stream) = 0;
  /// Copies between two ranges of this device's memory that do not overlap, with no wait.
  virtual void copy(void* destination, const void* source, size_t bytes, Stream stream) = 0;
  /// Waits for the stream.
  virtual void synchronize(Stream stream) = 0;
  /// Waits for all streams, other libraries' too.
  virtual void synchronize_device() = 0;
  /// Makes later work on `consumer` follow what `producer` holds now, with no host wait. If only
  /// `consumer` is being captured, it does nothing.
  virtual void order(Stream producer, Stream consumer) = 0;
  /// Says that work already queued on `stream` uses the memory at `address`. If this backend
  /// allocated it for another stream, its next user follows that work. It never throws.
  virtual void record_use(const void* address, Stream stream) = 0;
  /// Whether work on `stream` that uses the array must `hold` its owner, since the memory could be
  /// reused before that work has run.
  virtual bool needs_holding(const Array& array, Stream stream) const = 0;
  using Owners = std::vector<std::shared_ptr<void>>;
  /// Keeps `owners` until the work that `stream` holds now is done, or under capture, while the
  /// graph lives. It never throws or waits.
  virtual void hold(Owners owners, Stream stream) = 0;
  /// Drops the held owners whose work is done, unless `stream` is being captured. Each wait and
  /// `trim` do so too.
  virtual void release_finished(Stream stream) = 0;
  /// Says that other code may use the memory at `address` on `stream` until it is freed. If this
  /// backend allocated it for another stream, it is reused only after the first `lend` to
  /// `stream` since it was freed, which shows that the stream is alive and can mark its work.
  virtual void lend(const void* address, Stream stream) = 0;

  virtual bool is_capturing(Stream stream) = 0;
  /// Throws DeviceError, "cannot `action`", if `stream` is being captured into a CUDA graph. The
  /// capture stays valid. It must come before `load`, and before a call that will have to wait.
  virtual void refuse_capture(Stream stream, std::string_view action) = 0;

  /// What stands behind `allocate`.
  virtual CachingAllocator& allocator() = 0;
  /// Gives back all memory that is kept only for reuse.
  virtual void trim() = 0;
};

}  // namespace detfuse::runtime
