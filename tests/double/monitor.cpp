#include "tests/double/monitor.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "tests/double/status.h"

namespace cudouble {
namespace {

Monitor* active = nullptr;

constexpr uint64_t kMaxPolls = 1 << 22;

std::string name_of(Access kind) {
  constexpr std::array kNames = {"a load", "a store", "an atomic"};
  return kNames[static_cast<size_t>(kind)];
}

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
      uses_(shared_.bytes) {
  active = this;
}

Monitor::~Monitor() { active = nullptr; }

void Monitor::begin_block() {
  ++phase_;
  std::memset(reinterpret_cast<void*>(shared_.begin), Memory::kPoison, shared_.bytes);
  if (profiler_) profiler_->begin_block(constants_.begin);
}

void Monitor::access_range(uintptr_t site, uintptr_t address, size_t bytes, Access kind) {
  if (stack_.holds(address, bytes)) return;
  for (size_t i = 0; i < bytes; ++i) check(site, address + i, 1, kind);
}

void Monitor::poll(uintptr_t site, uintptr_t address, size_t bytes) {
  if (++polls_ > kMaxPolls) {
    throw Fault{CUDA_ERROR_LAUNCH_TIMEOUT,
                "a spin that never ends: only a block that started earlier is sure to run"};
  }
  access(site, address, bytes, Access::Load);
}

// A bad address is left for the load itself to report.
void Monitor::read_only(uintptr_t site, uintptr_t address, size_t bytes) {
  if (stack_.holds(address, bytes) || shared_.holds(address, bytes)) {
    throw Fault{CUDA_ERROR_INVALID_ADDRESS_SPACE, "an __ldg outside global memory"};
  }
  if (address % bytes != 0) return;
  const Shadow* shadow = nullptr;
  try {
    shadow = &shadow_of(site, address, bytes);
  } catch (const Fault&) {
    return;
  }
  mark(*shadow, address, bytes, /*stored=*/false);
}

const Monitor::Shadow& Monitor::shadow_of(uintptr_t site, uintptr_t address, size_t bytes) {
  Shadow& shadow = recent_[static_cast<uint32_t>(site) % recent_.size()];
  if (shadow.window.holds(address, bytes)) return shadow;
  shadow.window = memory_.open(address, bytes, device_);
  auto& marks = marks_[shadow.window.begin];
  if (!marks) {
    marks.reset(static_cast<Shadow::Marks*>(
        std::calloc(shadow.window.bytes / 16 + 1, sizeof(Shadow::Marks))));
  }
  shadow.marks = marks.get();
  shadow.written = memory_.written(shadow.window.begin);
  return shadow;
}

void Monitor::mark(const Shadow& shadow, uintptr_t address, size_t bytes, bool stored) {
  Shadow::Marks& marks = shadow.marks[(address - shadow.window.begin) / 16];
  (stored ? marks.stored : marks.read_only) |= ((1U << bytes) - 1) << address % 16;
  if (stored) std::fill_n(shadow.written + (address - shadow.window.begin), bytes, true);
  if ((marks.stored & marks.read_only) == 0) return;
  throw Fault{CUDA_ERROR_LAUNCH_FAILED, stored ? "to memory that the same launch reads with __ldg"
                                               : "an __ldg of memory that the same launch writes"};
}

void Monitor::check(uintptr_t site, uintptr_t address, size_t bytes, Access kind) {
  const bool is_store = kind != Access::Load;
  try {
    if ((address & (bytes - 1)) != 0) {
      throw Fault{CUDA_ERROR_MISALIGNED_ADDRESS, "at a misaligned address"};
    }
    if (shared_.holds(address, bytes)) {
      if (profiler_) profiler_->shared_access();
      return check_for_race(address - shared_.begin, bytes, kind);
    }
    if (!is_store && constants_.holds(address, bytes)) return;
    const Shadow& shadow = shadow_of(site, address, bytes);
    if (kind == Access::Atomic && memory_.holds(address, bytes, Memory::kHost))
      throw Fault{CUDA_ERROR_INVALID_ADDRESS_SPACE, "in host memory, where it is not atomic"};
    if (is_store) mark(shadow, address, bytes, /*stored=*/true);
  } catch (Fault& fault) {
    fault.reason = name_of(kind) + " of " + std::to_string(bytes) + " bytes " + fault.reason;
    throw;
  }
  if (profiler_) profiler_->access(thread_, site, address, bytes, is_store);
}

// Two accesses of one kind are let pass, even stores: threads whose indices are clamped store the
// same value.
void Monitor::check_for_race(size_t offset, size_t bytes, Access kind) {
  for (std::array<Use, 3>& uses : std::span(uses_).subspan(offset, bytes)) {
    const auto by_another = [&](Access which) {
      const Use& use = uses[static_cast<size_t>(which)];
      return use.phase == phase_ && use.thread != thread_;
    };
    for (const Access other : {Access::Load, Access::Store, Access::Atomic}) {
      if (other == kind || !by_another(other)) continue;
      throw Fault{CUDA_ERROR_LAUNCH_FAILED, "in shared memory races with " + name_of(other) +
                                                " of another thread: a barrier is missing"};
    }
    uses[static_cast<size_t>(kind)] = {phase_, by_another(kind) ? Use::kSeveral : thread_};
  }
}

// What kernels call. compiler.cpp has the linker add "__wrap_" to the sanitisers' names.
#pragma GCC visibility push(default)
extern "C" {

#define CUDOUBLE_SITE number(__builtin_return_address(0))
#define CUDOUBLE_ACCESS(bytes)                                            \
  void __wrap___tsan_read##bytes(void* address) {                         \
    active->access(CUDOUBLE_SITE, number(address), bytes, Access::Load);  \
  }                                                                       \
  void __wrap___tsan_write##bytes(void* address) {                        \
    active->access(CUDOUBLE_SITE, number(address), bytes, Access::Store); \
  }                                                                       \
  void __wrap___tsan_volatile_read##bytes(void* address) {                \
    active->poll(CUDOUBLE_SITE, number(address), bytes);                  \
  }                                                                       \
  void __wrap___tsan_volatile_write##bytes(void* address) {               \
    active->access(CUDOUBLE_SITE, number(address), bytes, Access::Store); \
  }
CUDOUBLE_ACCESS(1)
CUDOUBLE_ACCESS(2)
CUDOUBLE_ACCESS(4)
CUDOUBLE_ACCESS(8)
CUDOUBLE_ACCESS(16)

void __wrap___tsan_read_range(void* address, size_t bytes) {
  active->access_range(CUDOUBLE_SITE, number(address), bytes, Access::Load);
}
void __wrap___tsan_write_range(void* address, size_t bytes) {
  active->access_range(CUDOUBLE_SITE, number(address), bytes, Access::Store);
}
void* cudouble_memcpy(void* destination, const void* source, size_t bytes) {
  active->access_range(CUDOUBLE_SITE, number(source), bytes, Access::Load);
  active->access_range(CUDOUBLE_SITE + 1, number(destination), bytes, Access::Store);
  return std::memcpy(destination, source, bytes);
}
void cudouble_read_only(const void* address, size_t bytes) {
  active->read_only(CUDOUBLE_SITE, number(address), bytes);
}
void cudouble_atomic(void* address, size_t bytes) {
  active->access(CUDOUBLE_SITE, number(address), bytes, Access::Atomic);
}
// A library's initialiser is traced too, and runs outside any launch.
void __wrap___sanitizer_cov_trace_pc() {
  if (active) active->step(CUDOUBLE_SITE);
}
void cudouble_enter(unsigned line) { active->step(CUDOUBLE_SITE, line); }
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
