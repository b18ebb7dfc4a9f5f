#pragma once

#include <array>
#include <string_view>

namespace detfuse::codegen {

/// Source that a CUDA kernel starts with if its own text contains `trigger`.
struct PreludePart {
  std::string_view trigger;
  std::string_view text;
};

inline constexpr std::array kCudaPrelude{
    PreludePart{"u32", "typedef unsigned int u32;\n"},
    PreludePart{"i64", "typedef long long i64;\n"},
    PreludePart{"u64", "typedef unsigned long long u64;\n"},
    PreludePart{"u16", "typedef unsigned short u16;\n"},
    PreludePart{"u8", "typedef unsigned char u8;\n"},
    PreludePart{"aligned<", R"(
template <int Bytes> __device__ __forceinline__ bool aligned(const void* p) {
  return (unsigned long long)p % Bytes == 0;
}
)"},
    PreludePart{"load_words<", R"(
template <class Word, class T, int N> __device__ __forceinline__ void load_words(T (&to)[N], const T* from) {
  Word words[sizeof(to) / sizeof(Word)];
#pragma unroll
  for (unsigned i = 0; i < sizeof(to) / sizeof(Word); ++i) words[i] = __ldg((const Word*)from + i);
  memcpy(to, words, sizeof(to));
}
)"},
    PreludePart{"store_words<", R"(
template <class Word, class T, int N> __device__ __forceinline__ void store_words(T* to, const T (&from)[N]) {
  Word words[sizeof(from) / sizeof(Word)];
  memcpy(words, from, sizeof(from));
#pragma unroll
  for (unsigned i = 0; i < sizeof(from) / sizeof(Word); ++i) ((Word*)to)[i] = words[i];
}
)"},
    PreludePart{"from_bits<", R"(
template <class T> __device__ __forceinline__ T from_bits(unsigned long long bits) {
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}
)"},
    PreludePart{"claim<", R"(
// counters[bin]++ for each thread of the warp, in order.
template <int Bits> __device__ __forceinline__ int claim(int* counters, int bin) {
  unsigned peers = 0xFFFFFFFFu;
#pragma unroll
  for (int bit = 0; bit < Bits; ++bit) {
    const bool set = (bin & (1 << bit)) != 0;
    const unsigned votes = __ballot_sync(0xFFFFFFFFu, set);
    peers &= set ? votes : ~votes;
  }
  const int lane = threadIdx.x % 32, leader = 31 - __clz(peers);
  int first = 0;
  if (lane == leader) first = atomicAdd(counters + bin, __popc(peers));
  return __shfl_xor_sync(0xFFFFFFFFu, first, lane ^ leader) + __popc(peers & ((1u << lane) - 1));
}
)"},
    PreludePart{"half_to_float(", R"(
__device__ __forceinline__ float half_to_float(unsigned short h) {
#ifdef __CUDA_ARCH__
  float f;
  asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(h));
  return f;
#else
  _Float16 f;
  memcpy(&f, &h, 2);
  return (float)f;
#endif
}
)"},
    PreludePart{"float_to_half(", R"(
__device__ __forceinline__ unsigned short float_to_half(float f) {
  unsigned short h;
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(f));
#else
  const _Float16 rounded = (_Float16)f;
  memcpy(&h, &rounded, 2);
#endif
  return h;
}
)"},
};

}  // namespace detfuse::codegen
