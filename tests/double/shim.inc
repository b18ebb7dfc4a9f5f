// The part of CUDA C++ that generated kernels use, for g++. It goes before each kernel's source.
// It includes nothing, which keeps a compile short. grid.cpp and monitor.cpp define what it calls.

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time, so a static will do. Shared memory is thus the library's .bss.
#define __shared__ static

struct uint3 { unsigned x, y, z; };
struct __align__(8) uint2 { unsigned x, y; };
struct __align__(16) uint4 { unsigned x, y, z, w; };
typedef __SIZE_TYPE__ size_t;

extern "C" {
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
unsigned long long cudouble_shuffle_xor(unsigned mask, unsigned long long bits, int lanes, int width);
unsigned __ballot_sync(unsigned mask, int predicate);
void* cudouble_memcpy(void* destination, const void* source, size_t bytes);
void cudouble_read_only(const void* address, size_t bytes);
void cudouble_atomic(void* address, size_t bytes);
void cudouble_enter(unsigned line);

#define CUDOUBLE_UNARY(name) double name(double); float name##f(float);
#define CUDOUBLE_BINARY(name) double name(double, double); float name##f(float, float);
CUDOUBLE_UNARY(fabs) CUDOUBLE_UNARY(floor) CUDOUBLE_UNARY(ceil) CUDOUBLE_UNARY(trunc)
CUDOUBLE_UNARY(rint) CUDOUBLE_UNARY(sqrt)
CUDOUBLE_UNARY(exp) CUDOUBLE_UNARY(expm1) CUDOUBLE_UNARY(erf)
CUDOUBLE_UNARY(log) CUDOUBLE_UNARY(log1p)
CUDOUBLE_UNARY(sin) CUDOUBLE_UNARY(cos) CUDOUBLE_UNARY(tan) CUDOUBLE_UNARY(tanh)
CUDOUBLE_BINARY(pow) CUDOUBLE_BINARY(fmod) CUDOUBLE_BINARY(atan2)
CUDOUBLE_BINARY(fmin) CUDOUBLE_BINARY(fmax)
double fma(double, double, double);
float fmaf(float, float, float);
}
#define memcpy cudouble_memcpy

#define __float_as_int(x) __builtin_bit_cast(int, (float)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))

__forceinline__ uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
__forceinline__ uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) {
  return {x, y, z, w};
}
__forceinline__ unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
__forceinline__ unsigned __funnelshift_l(unsigned low, unsigned high, unsigned count) {
  return ((unsigned long long)high << 32 | low) << count % 32 >> 32;
}
__forceinline__ unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned word = 0;
  for (int i = 0; i < 4; ++i) word |= (unsigned)(bytes >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
  return word;
}
__forceinline__ int __float2int_rz(float x) {
  return x != x ? 0 : x >= 0x1p31f ? 0x7FFFFFFF : x <= -0x1p31f ? -0x7FFFFFFF - 1 : (int)x;
}
template <typename T>
__forceinline__ T min(T a, T b) { return a < b ? a : b; }
template <typename T>
__forceinline__ T max(T a, T b) { return a > b ? a : b; }
__forceinline__ int __popc(unsigned x) { return __builtin_popcount(x); }
__forceinline__ int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }

template <typename T>
__forceinline__ T __ldg(const T* address) {
  cudouble_read_only(address, sizeof(T));
  return *address;
}

// Threads take turns, so every access is in order already.
__forceinline__ void __threadfence() {}

// `result` is of `old` and `value`. The update itself is hidden from the monitor and the profiler.
#define CUDOUBLE_ATOMIC(name, T, result)                                     \
  __attribute__((no_sanitize("thread", "undefined"), no_sanitize_coverage)) \
  inline T cudouble_##name(T* address, T value) {                            \
    const T old = *address;                                                  \
    *address = result;                                                       \
    return old;                                                              \
  }                                                                          \
  __forceinline__ T name(T* address, T value) {                              \
    cudouble_atomic(address, sizeof(T));                                     \
    return cudouble_##name(address, value);                                  \
  }
#define CUDOUBLE_EXTREMA(T)                                 \
  CUDOUBLE_ATOMIC(atomicMin, T, value < old ? value : old) \
  CUDOUBLE_ATOMIC(atomicMax, T, value > old ? value : old)
CUDOUBLE_ATOMIC(atomicAdd, int, (unsigned)old + value)
CUDOUBLE_ATOMIC(atomicAdd, unsigned, old + value)
CUDOUBLE_ATOMIC(atomicAdd, unsigned long long, old + value)
CUDOUBLE_EXTREMA(int)
CUDOUBLE_EXTREMA(unsigned)
CUDOUBLE_EXTREMA(long long)
CUDOUBLE_EXTREMA(unsigned long long)

template <typename T>
__forceinline__ T __shfl_xor_sync(unsigned mask, T value, int lanes, int width = 32) {
  union { unsigned long long bits; T value; } word = {0};
  word.value = value;
  word.bits = cudouble_shuffle_xor(mask, word.bits, lanes, width);
  return word.value;
}

// What the double needs of a kernel. CUDOUBLE_EXPORT(name) goes after its source.
template <typename Kernel>
struct CudoubleSignature;
template <typename... Parameters>
struct CudoubleSignature<void(Parameters...)> {
  static constexpr unsigned sizes[] = {sizeof(Parameters)..., 0};

  template <size_t... I>
  __attribute__((no_sanitize("thread", "undefined"), no_sanitize_coverage))
  static void call(void (*kernel)(Parameters...), const unsigned long long* words) {
    kernel(*(const Parameters*)(words + I)...);
  }
  template <void (*kernel)(Parameters...)>
  static void run(const unsigned long long* words) {
    call<__integer_pack(sizeof...(Parameters))...>(kernel, words);
  }
};

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];

#define CUDOUBLE_EXPORT(name)                                                          \
  extern "C" __attribute__((visibility("default"))) const struct CudoubleExport {      \
    void (*run)(const unsigned long long*);                                            \
    const unsigned* sizes;                                                             \
    char *library_begin, *shared_begin, *shared_end;                                   \
  } cudouble_export = {CudoubleSignature<decltype(name)>::run<name>,                   \
                       CudoubleSignature<decltype(name)>::sizes, __ehdr_start, __bss_start, _end};
