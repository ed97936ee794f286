// Stands in for CUDA's header, as cuda_fp16.h does. Conversions from and to float keep subnormals.
#pragma once

#include "cuda_shim.h"

struct __nv_bfloat16 { unsigned short bits; };

__forceinline__ unsigned short __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }
__forceinline__ float __bfloat162float(__nv_bfloat16 value) {
  return __builtin_bit_cast(float, unsigned(value.bits) << 16);
}
__forceinline__ __nv_bfloat16 __float2bfloat16(float value) {
  const unsigned bits = __builtin_bit_cast(unsigned, value);
  const unsigned nearest_even = bits + 0x7fff + (bits >> 16 & 1);
  return {static_cast<unsigned short>(value != value ? 0x7fff : nearest_even >> 16)};
}
__forceinline__ __nv_bfloat16 __double2bfloat16(double value) {
  return {emulator::to_bfloat16(value)};
}

struct alignas(4) __nv_bfloat162 { __nv_bfloat16 x, y; };

__forceinline__ __nv_bfloat162 __floats2bfloat162_rn(float low, float high) {
  return {__float2bfloat16(low), __float2bfloat16(high)};
}
__forceinline__ __nv_bfloat162 __hmin2_nan(__nv_bfloat162 a, __nv_bfloat162 b) {
  return emulator::lesser_or_nan<__bfloat162float>(a, b, 1);
}
__forceinline__ __nv_bfloat162 __hmax2_nan(__nv_bfloat162 a, __nv_bfloat162 b) {
  return emulator::lesser_or_nan<__bfloat162float>(a, b, -1);
}
