#include "runtime/cpu/levels.h"

#include <sys/utsname.h>

namespace detfuse::runtime::cpu {
namespace {

#ifdef __x86_64__
constexpr bool kIsX86 = true;
#else
constexpr bool kIsX86 = false;
#endif

}  // namespace

Target Level::target() const {
  return target_with(
      [this](const std::string& feature) { return llvm::is_contained(features, feature); });
}

std::vector<Level> levels() {
  if (!kIsX86) {
    utsname system{};
    uname(&system);
    return {{system.machine, "generic", {}}};
  }
  // As the x86-64 psABI defines them.
  std::vector<Level> all{{"x86-64", "x86-64", {"sse2"}}};
  const auto add = [&](const char* name, std::vector<std::string> features) {
    llvm::append_range(features, all.back().features);
    all.push_back({name, name, std::move(features)});
  };
  add("x86-64-v2", {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"});
  add("x86-64-v3", {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"});
  add("x86-64-v4", {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"});
  return all;
}

Target target_with(llvm::function_ref<bool(const std::string& feature)> has) {
  if (!kIsX86) return {};
  const bool avx512 = has("avx512f") && has("avx512bw") && has("avx512dq") && has("avx512vl");
  return {.vector_bytes = avx512 ? 64 : (has("avx2") ? 32 : 16),
          .converts_half = has("f16c"),
          .fuses_multiply_add = avx512 || has("avx2")};
}

}  // namespace detfuse::runtime::cpu
