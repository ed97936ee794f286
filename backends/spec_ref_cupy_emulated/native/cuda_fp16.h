// Stands in for CUDA's header. It has conversions and comparisons: kernels compute in float.
#pragma once

#include "cuda_shim.h"

struct __half { unsigned short bits; };

__forceinline__ float __half2float(__half value) { return emulator::from_half(value.bits); }
__forceinline__ __half __float2half(float value) { return {emulator::to_half(value)}; }
__forceinline__ __half __double2half(double value) { return {emulator::to_half(value)}; }

struct alignas(4) __half2 { __half x, y; };

__forceinline__ float __low2float(__half2 pair) { return __half2float(pair.x); }
__forceinline__ float __high2float(__half2 pair) { return __half2float(pair.y); }
__forceinline__ __half2 __floats2half2_rn(float low, float high) {
  return {__float2half(low), __float2half(high)};
}
__forceinline__ __half2 __hmin2_nan(__half2 a, __half2 b) {
  return emulator::lesser_or_nan<__half2float>(a, b, 1);
}
__forceinline__ __half2 __hmax2_nan(__half2 a, __half2 b) {
  return emulator::lesser_or_nan<__half2float>(a, b, -1);
}
