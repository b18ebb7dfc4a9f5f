#include "tests/double/memory.h"

#include <sys/mman.h>

#include <cstring>

#include "tests/double/status.h"

namespace cudouble {
namespace {

/// On each side of an allocation.
constexpr size_t kMargin = size_t{1} << 20;
constexpr int kReserve = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

bool protect(Window window, int access) {
  return mprotect(pointer(window.begin), window.bytes, access) == 0;
}

}  // namespace

uintptr_t Memory::allocate(size_t bytes, int device) {
  void* const mapping = mmap(nullptr, bytes + 2 * kMargin, PROT_NONE, kReserve, -1, 0);
  const Window window{reinterpret_cast<uintptr_t>(mapping) + kMargin, bytes};
  require(mapping != MAP_FAILED && protect(window, PROT_READ | PROT_WRITE),
          CUDA_ERROR_OUT_OF_MEMORY, "the host has no memory left to stand in for the device's");
  std::memset(pointer(window.begin), kPoison, bytes);
  if (device != kHost) protect(window, PROT_NONE);
  allocations_[window.begin] = {window, device};
  allocations_[window.begin].written.reset(static_cast<bool*>(std::calloc(bytes, sizeof(bool))));
  bytes_in_use_[device] += bytes;
  return window.begin;
}

bool Memory::free(uintptr_t address, int device) {
  if (!allocations_.contains(address) || !holds(address, 1, device)) return false;
  Allocation& allocation = allocations_.at(address);
  allocation.live = false;
  allocation.written.reset();
  bytes_in_use_[device] -= allocation.window.bytes;
  // The pages go, and the addresses stay taken.
  mmap(pointer(address - kMargin), allocation.window.bytes + 2 * kMargin, PROT_NONE,
       kReserve | MAP_FIXED, -1, 0);
  return true;
}

size_t Memory::bytes_in_use(int device) const {
  return bytes_in_use_.contains(device) ? bytes_in_use_.at(device) : 0;
}

bool Memory::holds(uintptr_t address, size_t bytes, int device) const {
  const uintptr_t begin = nearest(address);
  if (begin == 0) return false;
  const Allocation& allocation = allocations_.at(begin);
  return allocation.live && allocation.device == device && allocation.window.holds(address, bytes);
}

Window Memory::open(uintptr_t address, size_t bytes, int device) {
  const uintptr_t begin = nearest(address);
  if (begin == 0) throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, "outside device memory"};
  Allocation& allocation = allocations_.at(begin);
  const auto refuse = [&](const std::string& how) {
    throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS,
                "at offset " + std::to_string(static_cast<intptr_t>(address - begin)) + " of " +
                    how + " of " + std::to_string(allocation.window.bytes) + " bytes"};
  };
  if (!allocation.live) refuse("a freed allocation");
  if (!allocation.window.holds(address, bytes)) refuse("an allocation");
  if (allocation.device == kHost) return allocation.window;
  if (allocation.device != device) refuse("another device's allocation");

  if (!allocation.open) {
    protect(allocation.window, PROT_READ | PROT_WRITE);
    allocation.open = true;
    open_.push_back(&allocation);
  }
  return allocation.window;
}

void Memory::close() {
  for (Allocation* allocation : open_) {
    protect(allocation->window, PROT_NONE);
    allocation->open = false;
  }
  open_.clear();
}

bool* Memory::written(uintptr_t address) {
  const uintptr_t begin = nearest(address);
  return allocations_.at(begin).written.get() + (address - begin);
}

uintptr_t Memory::nearest(uintptr_t address) const {
  const auto after = allocations_.upper_bound(address + kMargin);
  if (after == allocations_.begin()) return 0;
  const Window window = std::prev(after)->second.window;
  return address < window.begin + window.bytes + kMargin ? window.begin : 0;
}

}  // namespace cudouble
