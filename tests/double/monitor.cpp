#include "tests/double/monitor.h"

#include <cstring>
#include <string>

#include "tests/double/status.h"

namespace cudouble {
namespace {

Monitor* active = nullptr;

uintptr_t number(const void* address) { return reinterpret_cast<uintptr_t>(address); }
Window between(const char* begin, const char* end) {
  return {number(begin), static_cast<size_t>(end - begin)};
}

/// The start of what each check of -fsanitize=undefined passes to its handler.
struct SourceLocation {
  const char* file;
  uint32_t line;
};

[[noreturn]] void undefined(const SourceLocation* where, CUresult status, const std::string& what) {
  throw Fault{status, what + " on line " + std::to_string(where->line)};
}

}  // namespace

Monitor::Monitor(const HostKernel& kernel, Memory& memory, int device, Profiler* profiler)
    : memory_(memory),
      device_(device),
      profiler_(profiler),
      constants_(between(kernel.library_begin, kernel.shared_begin)),
      shared_(between(kernel.shared_begin, kernel.shared_end)),
      reads_(shared_.bytes),
      writes_(shared_.bytes) {
  active = this;
}

Monitor::~Monitor() { active = nullptr; }

void Monitor::begin_block() {
  ++phase_;
  std::memset(reinterpret_cast<void*>(shared_.begin), Memory::kPoison, shared_.bytes);
  if (profiler_) profiler_->begin_block(constants_.begin);
}

void Monitor::access_range(uintptr_t site, uintptr_t address, size_t bytes, bool is_store) {
  if (stack_.holds(address, bytes)) return;
  for (size_t i = 0; i < bytes; ++i) check(site, address + i, 1, is_store);
}

void Monitor::check(uintptr_t site, uintptr_t address, size_t bytes, bool is_store) {
  try {
    if ((address & (bytes - 1)) != 0) {
      throw Fault{CUDA_ERROR_MISALIGNED_ADDRESS, "at a misaligned address"};
    }
    if (shared_.holds(address, bytes)) {
      return check_for_race(address - shared_.begin, bytes, is_store);
    }
    if (!is_store && constants_.holds(address, bytes)) return;
    Window& allocation = recent_[static_cast<uint32_t>(site) % recent_.size()];
    if (!allocation.holds(address, bytes)) allocation = memory_.open(address, bytes, device_);
  } catch (Fault& fault) {
    fault.reason = (is_store ? "a store of " : "a load of ") + std::to_string(bytes) + " bytes " +
                   fault.reason;
    throw;
  }
  if (profiler_) profiler_->access(thread_, site, address, bytes, is_store);
}

// Two stores alone are let pass: threads whose indices are clamped store the same value.
void Monitor::check_for_race(size_t offset, size_t bytes, bool is_store) {
  const Use* const conflicting = &(is_store ? reads_ : writes_)[offset];
  Use* const own = &(is_store ? writes_ : reads_)[offset];
  for (size_t i = 0; i < bytes; ++i) {
    if (conflicting[i].phase == phase_ && conflicting[i].thread != thread_) {
      throw Fault{CUDA_ERROR_LAUNCH_FAILED, std::string("in shared memory races with another ") +
                                                (is_store ? "thread's load" : "thread's store") +
                                                ": a barrier is missing"};
    }
    const bool several = own[i].phase == phase_ && own[i].thread != thread_;
    own[i] = {phase_, several ? Use::kSeveral : thread_};
  }
}

// What kernels call. compiler.cpp has the linker add "__wrap_" to the sanitisers' names.
#pragma GCC visibility push(default)
extern "C" {

#define CUDOUBLE_SITE number(__builtin_return_address(0))
#define CUDOUBLE_ACCESS(bytes)                                    \
  void __wrap___tsan_read##bytes(void* address) {                 \
    active->access(CUDOUBLE_SITE, number(address), bytes, false); \
  }                                                               \
  void __wrap___tsan_write##bytes(void* address) {                \
    active->access(CUDOUBLE_SITE, number(address), bytes, true);  \
  }
CUDOUBLE_ACCESS(1)
CUDOUBLE_ACCESS(2)
CUDOUBLE_ACCESS(4)
CUDOUBLE_ACCESS(8)
CUDOUBLE_ACCESS(16)

void __wrap___tsan_read_range(void* address, size_t bytes) {
  active->access_range(CUDOUBLE_SITE, number(address), bytes, false);
}
void __wrap___tsan_write_range(void* address, size_t bytes) {
  active->access_range(CUDOUBLE_SITE, number(address), bytes, true);
}
void* cudouble_memcpy(void* destination, const void* source, size_t bytes) {
  active->access_range(CUDOUBLE_SITE, number(source), bytes, false);
  active->access_range(CUDOUBLE_SITE + 1, number(destination), bytes, true);
  return std::memcpy(destination, source, bytes);
}
// A library's initialiser is traced too, and runs outside any launch.
void __wrap___sanitizer_cov_trace_pc() {
  if (active) active->step(CUDOUBLE_SITE);
}
void __wrap___tsan_init() {}

#define CUDOUBLE_UNDEFINED(check, status, what)                             \
  void __wrap___ubsan_handle_##check##_abort(const SourceLocation* where) { \
    undefined(where, status, what);                                         \
  }
CUDOUBLE_UNDEFINED(out_of_bounds, CUDA_ERROR_ILLEGAL_ADDRESS, "an index outside its array")
CUDOUBLE_UNDEFINED(shift_out_of_bounds, CUDA_ERROR_LAUNCH_FAILED, "a shift that is too wide")
CUDOUBLE_UNDEFINED(add_overflow, CUDA_ERROR_LAUNCH_FAILED, "signed overflow in +")
CUDOUBLE_UNDEFINED(sub_overflow, CUDA_ERROR_LAUNCH_FAILED, "signed overflow in -")
CUDOUBLE_UNDEFINED(mul_overflow, CUDA_ERROR_LAUNCH_FAILED, "signed overflow in *")
CUDOUBLE_UNDEFINED(negate_overflow, CUDA_ERROR_LAUNCH_FAILED, "signed overflow in negation")
CUDOUBLE_UNDEFINED(divrem_overflow, CUDA_ERROR_LAUNCH_FAILED, "an undefined integer division")

}  // extern "C"
#pragma GCC visibility pop

}  // namespace cudouble
