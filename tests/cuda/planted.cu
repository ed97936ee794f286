// Small kernels for the emulator's tests. FAULT plants one mistake; with NONE they are right.
#include <cuda_fp16.h>

enum Fault {
  NONE,
  READ_PAST_END,
  READ_BEFORE_START,
  WRITE_PAST_END,
  WRITE_TO_INPUT,
  SKIP_LAST,
  BLOCKS_SHARE_A_CELL,
  MISALIGNED,
  INDEX_OVERFLOW,
  NO_FIRST_BARRIER,
  NO_LOOP_BARRIER,
  UNWRITTEN_SHARED,
  EXIT_BEFORE_BARRIER,
  EXIT_BEFORE_SHUFFLE,
};

template <Fault FAULT>
__global__ void twice(const float* x, float* y, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count - (FAULT == SKIP_LAST)) return;
  float value = 2 * x[i + (FAULT == READ_PAST_END) - (FAULT == READ_BEFORE_START)];
  if (FAULT == WRITE_TO_INPUT) const_cast<float*>(x)[i] = value;
  if (FAULT == INDEX_OVERFLOW) value += i * count * count * count * count;
  if (FAULT == BLOCKS_SHARE_A_CELL) i = threadIdx.x;
  y[i + (FAULT == WRITE_PAST_END)] = value;
}

template <Fault FAULT>
__global__ void copy_fours(const float* x, float* y, int count) {
  if (4 * (threadIdx.x + 2) > count) return;
  const float4* from = reinterpret_cast<const float4*>(x + (FAULT == MISALIGNED));
  reinterpret_cast<float4*>(y)[threadIdx.x] = from[threadIdx.x];
}

template <Fault FAULT>
__global__ void block_sums(const float* x, float* y, int count) {
  extern __shared__ float partial[];
  int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  if (FAULT == EXIT_BEFORE_BARRIER && i >= count) return;
  if (FAULT != UNWRITTEN_SHARED || i < count) partial[t] = i < count ? x[i] : 0;
  if (FAULT != NO_FIRST_BARRIER) __syncthreads();
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    if (t < half) partial[t] += partial[t + half];
    if (FAULT != NO_LOOP_BARRIER) __syncthreads();
  }
  if (t == 0) y[blockIdx.x] = partial[0];
}

template <Fault FAULT>
__global__ void warp_sums(const float* x, float* y, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (FAULT == EXIT_BEFORE_SHUFFLE && i >= count) return;
  float sum = i < count ? x[i] : 0;
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (i % 32 == 0) y[i / 32] = sum;
}

__global__ void to_half_and_back(const float* x, __half* narrow, float* wide, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  narrow[i] = __float2half(x[i]);
  wide[i] = __half2float(narrow[i]);
}

enum Operation { COPY, ADD, MULTIPLY, DIVIDE, ROOT, LESS, MAXIMUM, EXPONENT, POWER, MULTIPLY_ADD };

template <Operation OPERATION, class T>
__device__ __forceinline__ T calculated(T a, T b, T c) {
  switch (OPERATION) {
    case COPY: return a;
    case ADD: return a + b;
    case MULTIPLY: return a * b;
    case DIVIDE: return a / b;
    case ROOT: return sqrt(a);
    case LESS: return a < b;
    case MAXIMUM: return a > b ? a : b;
    case EXPONENT: return logb(a);
    case POWER: return exp2(a);
    case MULTIPLY_ADD: return a * b + c;
  }
}

// Both types in one kernel, as a GPU treats them differently within one.
template <Operation OPERATION>
__global__ void calculate(const float* x, const double* wide_x, float* y, double* wide_y) {
  *y = calculated<OPERATION>(x[0], x[1], x[2]);
  *wide_y = calculated<OPERATION>(wide_x[0], wide_x[1], wide_x[2]);
}

__global__ void convert(const float* x, const double* wide_x, float* y, double* wide_y) {
  *y = *wide_x;
  *wide_y = *x;
}
