#pragma once

#include <array>
#include <string_view>

namespace detfuse::codegen {

/// Source that a CUDA kernel starts with if its own text, or a later part's, contains `trigger`.
struct PreludePart {
  std::string_view trigger;
  std::string_view text;
};

inline constexpr std::array kCudaPrelude{
    PreludePart{"u32", "typedef unsigned int u32;\n"},
    PreludePart{"i64", "typedef long long i64;\n"},
    PreludePart{"u64", "typedef unsigned long long u64;\n"},
    PreludePart{"u16", "typedef unsigned short u16;\n"},
    PreludePart{"i16", "typedef short i16;\n"},
    PreludePart{"i8", "typedef signed char i8;\n"},
    PreludePart{"u8", "typedef unsigned char u8;\n"},
    PreludePart{"Tables<", "template <int Words> struct Tables { long long words[Words]; };\n"},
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
    PreludePart{"read_words<", R"(
template <class Word, class T, int N> __device__ __forceinline__ void read_words(T (&to)[N], const T* from) {
  Word words[sizeof(to) / sizeof(Word)];
#pragma unroll
  for (unsigned i = 0; i < sizeof(to) / sizeof(Word); ++i) words[i] = ((const Word*)from)[i];
  memcpy(to, words, sizeof(to));
}
)"},
    PreludePart{"read_run<", R"(
template <class Word, class T, int N> __device__ __forceinline__ void read_run(T (&to)[N], const T* from, bool is_aligned) {
  if (is_aligned) {
    read_words<Word>(to, from);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) to[i] = from[i];
  }
}
)"},
    PreludePart{"load_run<", R"(
template <class Word, class T, int N> __device__ __forceinline__ void load_run(T (&to)[N], const T* from, bool is_aligned) {
  if (is_aligned) {
    load_words<Word>(to, from);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) to[i] = __ldg(from + i);
  }
}
)"},
    PreludePart{"load_bytes(", R"(
template <int N> __device__ __forceinline__ void load_bytes(u32 (&words)[N], const u8* from, bool is_aligned) {
  if (is_aligned) {
    load_words<uint4>(words, (const u32*)from);
  } else {
    // The aligned words within the run, and the four bytes that are left at its ends.
    const int head = -(unsigned long long)from % 4;
    u32 ends = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) ends |= (u32)__ldg(from + (i < head ? i : 4 * N - 4 + i)) << 8 * i;
    u32 low = __funnelshift_l(ends, ends, 32 - 8 * head);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const u32 high = i + 1 < N ? __ldg((const u32*)(from + head) + i) : ends >> 8 * head;
      words[i] = __funnelshift_l(low, high, 8 * head);
      low = high;
    }
  }
}
)"},
    PreludePart{"byte_of(", R"(
__device__ __forceinline__ u8 byte_of(u32 word, int index) { return word >> 8 * index; }
)"},
    PreludePart{"float_of_byte_of(", R"(
// A whole word is converted several times faster than a byte is.
__device__ __forceinline__ float float_of_byte_of(u32 word, int index) {
  return (float)__byte_perm(word, 0, 0x4440 + index);
}
)"},
    PreludePart{"store_run<", R"(
template <class Word, class T, int N> __device__ __forceinline__ void store_run(T* to, const T (&from)[N], bool is_aligned) {
  if (is_aligned) {
    store_words<Word>(to, from);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) to[i] = from[i];
  }
}
)"},
    PreludePart{"minimumf(", R"(
__device__ __forceinline__ float minimumf(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  if (a == b) return __int_as_float(__float_as_int(a) | __float_as_int(b));
  return a < b || a != a ? a : b;
#endif
}
)"},
    PreludePart{"maximumf(", R"(
__device__ __forceinline__ float maximumf(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  if (a == b) return __int_as_float(__float_as_int(a) & __float_as_int(b));
  return a > b || a != a ? a : b;
#endif
}
)"},
    PreludePart{"divide_sparsef(", R"(
// A dividend of 0 would take the slow path of division.
__device__ __forceinline__ float divide_sparsef(float x, float y) {
  if (x != 0.0f || !(y > 0.0f)) x /= y;
  return x;
}
)"},
    PreludePart{"from_bits<", R"(
template <class T> __device__ __forceinline__ T from_bits(unsigned long long bits) {
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}
)"},
    PreludePart{"post_word(", R"(
// Hands a word to the host, in halves that each bear the tag.
__device__ __forceinline__ void post_word(volatile i64* mailbox, i64 tag, i64 index, i64 word) {
  if (mailbox == nullptr) return;
  mailbox[2 * index] = tag | (word & 0xFFFFFFFFLL);
  mailbox[2 * index + 1] = tag | (word >> 32 & 0xFFFFFFFFLL);
}
)"},
    PreludePart{"claim<", R"(
// counters[bin]++ for each thread of the warp, in order.
template <int Bits> __device__ __forceinline__ int claim(int* counters, int bin) {
  unsigned peers = 0xFFFFFFFFu;
#pragma unroll
  for (int bit = 0; bit < Bits; ++bit) {
    const int ones = (int)((unsigned)bin << (31 - bit)) >> 31;
    peers &= ~(__ballot_sync(0xFFFFFFFFu, ones) ^ ones);
  }
  const int lane = threadIdx.x % 32, leader = 31 - __clz(peers);
  int first = 0;
  if (lane == leader) first = atomicAdd(counters + bin, __popc(peers));
  return __shfl_xor_sync(0xFFFFFFFFu, first, lane ^ leader) + __popc(peers & ((1u << lane) - 1));
}
)"},
    PreludePart{"atomic_extreme<", R"(
// Floats with a clear sign bit rise with their bits as signed integers, and the others fall with
// theirs as unsigned ones. A NaN takes the bits that beat all others, and -0 is less than +0.
template <bool Max, class Signed, class Unsigned, class Real>
__device__ __forceinline__ Real atomic_extreme(Real* at, Real value) {
  Signed bits;
  memcpy(&bits, &value, sizeof(bits));
  if (value != value) bits = (Signed)(~(Unsigned)0 >> Max);
  if (bits >= 0) bits = Max ? atomicMax((Signed*)at, bits) : atomicMin((Signed*)at, bits);
  else bits = Max ? atomicMin((Unsigned*)at, (Unsigned)bits) : atomicMax((Unsigned*)at, (Unsigned)bits);
  memcpy(&value, &bits, sizeof(bits));
  return value;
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
