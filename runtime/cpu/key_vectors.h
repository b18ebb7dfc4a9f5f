#pragma once

#include <cstdint>
#include <cstring>

/// Vectors of sort keys, for loops that the compiler would not vectorise well by itself.
namespace detfuse::runtime::cpu {

/// 32 bytes of int32_t or int64_t. A comparison gives -1 in the lanes where it holds.
template <class Key>
struct KeyVector {
  using Lanes [[gnu::vector_size(32)]] = Key;
  static constexpr size_t kLanes = 32 / sizeof(Key);

  explicit KeyVector(const Key* keys) { std::memcpy(&lanes, keys, sizeof(lanes)); }
  void store(Key* keys) const { std::memcpy(keys, &lanes, sizeof(lanes)); }
  /// Lane by lane.
  void keep_lesser(const Key* keys) {
    const KeyVector other(keys);
    lanes = other.lanes < lanes ? other.lanes : lanes;
  }
  bool has_any_up_to(Key bound) const {
    const auto beyond = lanes > bound;
    uint64_t words[4];
    std::memcpy(words, &beyond, sizeof(words));
    return (words[0] & words[1] & words[2] & words[3]) != UINT64_MAX;
  }

  Lanes lanes;
};

#ifdef __x86_64__
template <class Body>
[[gnu::target("avx2,bmi"), gnu::flatten]] void run_with_avx2(const Body& body) {
  body();
}
#endif

/// Runs `body`, with all that it calls inline compiled for registers of 32 bytes if there are any.
template <class Body>
void with_wide_registers(const Body& body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi")) return run_with_avx2(body);
#endif
  body();
}

}  // namespace detfuse::runtime::cpu
