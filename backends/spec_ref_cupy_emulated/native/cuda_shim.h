// The part of CUDA C++ that the emulator offers, for g++. Anything else fails to compile.
// It includes no standard header, as NVRTC has none.
#pragma once

#include "interface.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// All of a block's threads are fibers on one host thread, so this is one copy for the block.
#define __shared__ thread_local

#define threadIdx (::emulator::thread_index())
#define blockIdx (::emulator::block_index())
#define blockDim (::emulator::block_size())
#define gridDim (::emulator::grid_size())

#define EMULATOR_UNCHECKED __attribute__((no_sanitize("thread", "alignment")))

constexpr int warpSize = 32;

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) double2 { double x, y; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

#define EMULATOR_MATH(name)                                            \
  __forceinline__ double name(double x) { return __builtin_##name(x); } \
  __forceinline__ float name(float x) { return __builtin_##name##f(x); } \
  __forceinline__ float name##f(float x) { return __builtin_##name##f(x); }
EMULATOR_MATH(sqrt)
EMULATOR_MATH(fabs)
EMULATOR_MATH(floor)
EMULATOR_MATH(round)
EMULATOR_MATH(rint)
EMULATOR_MATH(trunc)
EMULATOR_MATH(exp2)
EMULATOR_MATH(log2)
EMULATOR_MATH(logb)
EMULATOR_MATH(ceil)
EMULATOR_MATH(exp)
EMULATOR_MATH(expm1)
EMULATOR_MATH(log)
EMULATOR_MATH(log1p)
EMULATOR_MATH(tanh)
EMULATOR_MATH(sin)
EMULATOR_MATH(cos)
EMULATOR_MATH(acos)
EMULATOR_MATH(erf)
EMULATOR_MATH(erfc)
#define EMULATOR_MATH_OF_TWO(name)                                                   \
  __forceinline__ double name(double x, double y) { return __builtin_##name(x, y); } \
  __forceinline__ float name(float x, float y) { return __builtin_##name##f(x, y); } \
  __forceinline__ float name##f(float x, float y) { return __builtin_##name##f(x, y); }
EMULATOR_MATH_OF_TWO(pow)
EMULATOR_MATH_OF_TWO(fmod)
EMULATOR_MATH_OF_TWO(copysign)
__forceinline__ double erfinv(double x) { return emulator::inverse_erf(x); }
__forceinline__ float erfinv(float x) { return emulator::inverse_erf(x); }
__forceinline__ double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
__forceinline__ float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
__forceinline__ float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
// The fast forms take the steps that a GPU's do, though each step is more exact here.
__forceinline__ float __expf(float x) { return __builtin_exp2f(x * 1.44269504f); }
__forceinline__ float __log2f(float x) { return __builtin_log2f(x); }
__forceinline__ float __logf(float x) { return __builtin_log2f(x) * 0.693147181f; }
__forceinline__ float __fdividef(float x, float y) { return x * (1 / y); }
__forceinline__ float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
__forceinline__ int __popc(unsigned bits) { return __builtin_popcount(bits); }
__forceinline__ int __ffs(int bits) { return __builtin_ffs(bits); }
__forceinline__ int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
template <class A> __forceinline__ A fmin(A a, A b) { return b < a || a != a ? b : a; }
template <class A> __forceinline__ A fmax(A a, A b) { return b > a || a != a ? b : a; }
__forceinline__ float fminf(float a, float b) { return fmin(a, b); }
__forceinline__ float fmaxf(float a, float b) { return fmax(a, b); }
__forceinline__ unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
__forceinline__ unsigned __umulhi(unsigned a, unsigned b) {
  return static_cast<unsigned long long>(a) * b >> 32;
}
__forceinline__ unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned chosen = 0;
#pragma GCC unroll 4
  for (int n = 0; n < 4; ++n) chosen |= (bytes >> 8 * (selectors >> 4 * n & 7) & 0xff) << 8 * n;
  return chosen;
}
__forceinline__ unsigned long __cvta_generic_to_global(const void* address) {
  return reinterpret_cast<unsigned long>(address);
}
__forceinline__ void* __cvta_global_to_generic(unsigned long address) {
  return reinterpret_cast<void*>(address);
}
__forceinline__ float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
__forceinline__ float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
__forceinline__ int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
__forceinline__ unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
__forceinline__ long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
__forceinline__ double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
__forceinline__ float rsqrtf(float x) { return 1 / __builtin_sqrtf(x); }
__forceinline__ double rsqrt(double x) { return 1 / __builtin_sqrt(x); }

__forceinline__ void __syncthreads() { emulator::barrier(); }

namespace emulator {

template <class T>
__forceinline__ T shuffled(Shuffle kind, unsigned mask, T value, int operand, int width) {
  static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
  union { unsigned long long bits; T value; } word = {0};
  word.value = value;
  word.bits = shuffle(kind, mask, word.bits, operand, width);
  return word.value;
}

// For each element of two 16-bit pairs: a's if it is NaN or `sign` times it is the lesser, and
// otherwise b's, which may be NaN. Bits are compared, since a bfloat16 subnormal would flush.
template <auto widen, class Two> __forceinline__ Two lesser_or_nan(Two a, Two b, int sign) {
  const auto rank = [sign](auto value) {
    return value.bits & 0x8000 ? -sign * (value.bits & 0x7fff) : sign * value.bits;
  };
  const auto lesser = [&](auto p, auto q) {
    return widen(p) != widen(p) || (widen(q) == widen(q) && rank(p) < rank(q)) ? p : q;
  };
  return {lesser(a.x, b.x), lesser(a.y, b.y)};
}

template <class T> constexpr Kind kind_of = VALUE;
template <class T> constexpr Kind kind_of<T*> = POINTER;
template <class T> constexpr Kind kind_of<const T*> = READ_ONLY_POINTER;

template <class T> EMULATOR_UNCHECKED T unpacked(const void* bytes) {
  T value;
  __builtin_memcpy(&value, bytes, sizeof value);
  return value;
}

// Takes a kernel's signature from the compiler, and calls it with a launch's packed arguments.
template <auto kernel> struct Exported;
template <class... P, void (*kernel)(P...)> struct Exported<kernel> {
  static constexpr Parameter parameters[sizeof...(P) + 1] = {{sizeof(P), kind_of<P>}...};
  static constexpr int count = sizeof...(P);

  template <int... I> EMULATOR_UNCHECKED static void call(void** arguments) {
    kernel(unpacked<P>(arguments[I])...);
  }
  static void run(void** arguments) { call<__integer_pack(count)...>(arguments); }
};

}  // namespace emulator

#define EMULATOR_SHUFFLE(name, kind)                                                         \
  template <class T> __forceinline__ T name(unsigned mask, T value, int operand, int width = 32) { \
    return emulator::shuffled(emulator::kind, mask, value, operand, width);                  \
  }
EMULATOR_SHUFFLE(__shfl_sync, FROM_LANE)
EMULATOR_SHUFFLE(__shfl_up_sync, UP)
EMULATOR_SHUFFLE(__shfl_down_sync, DOWN)
EMULATOR_SHUFFLE(__shfl_xor_sync, BUTTERFLY)

__forceinline__ unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulator::shuffle(emulator::BALLOT, mask, predicate != 0, 0, 32);
}
__forceinline__ int __any_sync(unsigned mask, int predicate) {
  return __ballot_sync(mask, predicate) != 0;
}

// Every `extern __shared__` array is linked to this one.
extern "C" {
thread_local __align__(16) unsigned char emulator_dynamic_shared[emulator::MAX_DYNAMIC_SHARED];
}

#define EMULATOR_EXPORT(max_threads, ...)                                                  \
  using EmulatorKernel = emulator::Exported<&__VA_ARGS__>;                                 \
  extern "C" const emulator::Entry emulator_entry = {                                      \
      EmulatorKernel::run, [] { return +emulator_dynamic_shared; }, EmulatorKernel::parameters, \
      EmulatorKernel::count, max_threads};
