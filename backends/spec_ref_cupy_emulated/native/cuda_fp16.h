// Stands in for CUDA's header. It has conversions only: kernels compute in float.
#pragma once

#include "cuda_shim.h"

struct __half { unsigned short bits; };

__forceinline__ float __half2float(__half value) { return emulator::from_half(value.bits); }
__forceinline__ __half __float2half(float value) { return {emulator::to_half(value)}; }
__forceinline__ __half __double2half(double value) { return {emulator::to_half(value)}; }
