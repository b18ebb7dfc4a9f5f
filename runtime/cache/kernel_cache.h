#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/device/backend.h"
#include "runtime/support/threads.h"

/// Spares a program the compilation of a kernel that it, or an earlier process, has compiled
/// before. The key is a hash of the kernel's source and of the compiler's identity.
namespace detfuse::runtime {

/// How a back end turns source into something that it can launch.
class Toolchain : public Compiler {
 public:
  virtual std::shared_ptr<const LoadedKernel> link(const std::string& name,
                                                   const std::string& image) = 0;
};

/// A SHA-256 digest, in lower-case hexadecimal.
std::string key_of(const std::string& identity, const KernelSource& source);

/// The image of each of `sources`, from the disk cache or else compiled in parallel.
std::vector<std::string> images_of(Compiler& compiler, std::span<const KernelSource> sources);

/// Finds kernels in memory, then on disk, and compiles the rest in parallel. It is thread-safe.
class KernelCache {
 public:
  static constexpr size_t kDefaultCapacity = 1024;

  /// Beyond `capacity`, the least recently loaded kernels live only while a caller holds them.
  explicit KernelCache(Toolchain& toolchain, size_t capacity = kDefaultCapacity)
      : toolchain_(toolchain), capacity_(capacity) {}

  Backend::LoadedKernels load(std::span<const KernelSource> sources);

 private:
  using Kernel = std::shared_ptr<const LoadedKernel>;
  struct Entry {
    std::string key;
    Kernel kernel;
  };

  Kernel find(const std::string& key);
  /// Returns the kernel now cached for `key`, which is another thread's if that came first.
  Kernel insert(const std::string& key, const Kernel& kernel);

  Toolchain& toolchain_;
  const size_t capacity_;
  ForkSafeMutex mutex_;
  /// The most recently used first.
  std::list<Entry> entries_;
  std::unordered_map<std::string, std::list<Entry>::iterator> by_key_;
};

}  // namespace detfuse::runtime
