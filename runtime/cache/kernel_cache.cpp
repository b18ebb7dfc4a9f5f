#include "runtime/cache/kernel_cache.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/SHA256.h>

#include <atomic>
#include <exception>
#include <vector>

#include "ir/support/interrupt.h"
#include "runtime/cache/disk_cache.h"

namespace detfuse::runtime {
namespace {

/// A kernel that is not in memory.
struct Miss {
  const KernelSource* source = nullptr;
  std::string key;
  std::string image;
  std::exception_ptr failure;
};

/// Fills in each image, and returns whether any had to be compiled.
bool fetch_images(Compiler& compiler, std::vector<Miss>& misses) {
  const DiskCache disk = DiskCache::from_environment();
  std::vector<Miss*> absent;
  for (Miss& miss : misses) {
    if (auto image = disk.read(miss.key)) {
      miss.image = std::move(*image);
    } else {
      absent.push_back(&miss);
    }
  }
  // Threads take one at a time, the longest first, so that they finish together.
  llvm::stable_sort(absent, [](const Miss* a, const Miss* b) {
    return a->source->text.size() > b->source->text.size();
  });
  std::atomic<size_t> next = 0;
  const auto compile_the_rest = [&] {
    for (size_t i = next++; i < absent.size(); i = next++) {
      Miss* const miss = absent[i];
      try {
        ir::poll_interrupt();
        miss->image = compiler.compile(*miss->source);
        disk.write(miss->key, miss->image);
      } catch (...) {
        miss->failure = std::current_exception();
        next = absent.size();
      }
    }
  };
  absent.size() > 1 ? on_each_thread(compile_the_rest) : compile_the_rest();
  for (const Miss* miss : absent) {
    if (miss->failure) std::rethrow_exception(miss->failure);
  }
  return !absent.empty();
}

}  // namespace

std::string key_of(const std::string& identity, const KernelSource& source) {
  const std::string all = identity + '\0' + source.name + '\0' + source.text;
  return llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(all)), /*LowerCase=*/true);
}

std::vector<std::string> images_of(Compiler& compiler, std::span<const KernelSource> sources) {
  const std::string identity = compiler.identity();
  std::vector<Miss> misses;
  misses.reserve(sources.size());
  for (const KernelSource& source : sources)
    misses.push_back({&source, key_of(identity, source), {}, {}});
  fetch_images(compiler, misses);
  std::vector<std::string> images;
  images.reserve(misses.size());
  for (Miss& miss : misses) images.push_back(std::move(miss.image));
  return images;
}

Backend::LoadedKernels KernelCache::load(std::span<const KernelSource> sources) {
  const std::string identity = toolchain_.identity();
  std::vector<std::string> keys;
  llvm::StringMap<Kernel> kernels;
  std::vector<Miss> misses;
  for (const KernelSource& source : sources) {
    const std::string& key = keys.emplace_back(key_of(identity, source));
    const auto [entry, is_first] = kernels.try_emplace(key, find(key));
    if (is_first && !entry->second) misses.push_back({&source, key, {}, {}});
  }

  Backend::LoadedKernels loaded;
  loaded.compiled = !misses.empty() && fetch_images(toolchain_, misses);
  for (const Miss& miss : misses) {
    kernels[miss.key] = insert(miss.key, toolchain_.link(miss.source->name, miss.image));
  }
  for (const std::string& key : keys) loaded.kernels.push_back(kernels[key]);
  return loaded;
}

KernelCache::Kernel KernelCache::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->kernel;
}

KernelCache::Kernel KernelCache::insert(const std::string& key, const Kernel& kernel) {
  Kernel evicted;  // Unloading takes other locks, so it must outlast this one.
  const std::lock_guard lock(mutex_);
  if (const auto found = by_key_.find(key); found != by_key_.end()) return found->second->kernel;
  entries_.push_front({key, kernel});
  by_key_.emplace(key, entries_.begin());
  if (entries_.size() > capacity_) {
    evicted = std::move(entries_.back().kernel);
    by_key_.erase(entries_.back().key);
    entries_.pop_back();
  }
  return kernel;
}

}  // namespace detfuse::runtime
