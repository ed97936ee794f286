// Sums over some axes of a view, in double or in 64-bit integers.
//
// `chunks` blocks or groups share the terms of each output, and each writes its own sum, in an
// array (chunks, outputs). Where there are several, another launch adds those up.
#include "numbers.cuh"
#include "walk.cuh"

constexpr int OUTPUT_AXES = 3;
constexpr int MOST_COLUMN_GROUPS = 32;

// The terms of one output lie along two axes.
struct Summands {
  Divisor inner;
  long long inner_stride, outer_stride, count;
  int rest;  // Of one long row, the elements after its last pack.
};

struct Totals {
  long long count;
  double scale;
  int number;
};

template <class Value>
__device__ __forceinline__ void write_total(void* sums, long long at, Totals totals, Value sum) {
  if constexpr (!Kind<Value>::IS_INTEGER) sum *= totals.scale;
  write_number(sums, at, totals.number, sum);
}

// Gives `add` every `step`th pack of terms, from number `term` on. A missing pack is zeros.
template <class T, int V, class AddPack>
__device__ __forceinline__ void add_packs(const void* x, int number, long long start,
                                          const Summands& terms, long long term, long long step,
                                          AddPack add) {
#pragma unroll 1
  for (; term < terms.count; term += LOADS_IN_FLIGHT * step) {
    Terms<T, V> packs[LOADS_IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
      long long outer = term + k * step;
      const bool is_there = outer < terms.count;
      const long long at = start + divide(outer, terms.inner) * terms.inner_stride;
      if (is_there) packs[k].read(x, at + outer * terms.outer_stride, number);
    }
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; ++k) add(packs[k]);
  }
}

// Where terms are neighbours: a group for each chunk of each output, and a pack is V terms.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    sum_rows(void* sums, const void* x, Walk outputs, Summands terms, Divisor chunks, Totals totals,
             int number) {
  long long output = group_in_grid();
  const long long chunk = divide(output, chunks), first = chunk * blockDim.x + threadIdx.x;
  const bool is_there = output < outputs.count;
  const Offsets<OUTPUT_AXES> at(outputs, is_there ? output : 0);
  SumOf<T> own;
  if (is_there) {
    add_packs<T, V>(x, number, at.first, terms, first, chunks.value * blockDim.x, [&](auto pack) {
#pragma unroll
      for (int i = 0; i < V; ++i) own += pack[i];
    });
    if (first < terms.rest) {
      own += widen(static_cast<const T*>(x)[at.first + terms.count * V + first]);
    }
  }
  const Wide<T> sum = reduce(own.value(), blockDim.x, Wide<T>(0), WrappingAdd());
  if (!is_there || threadIdx.x > 0) return;
  write_total(sums, chunk * totals.count + at.second, totals, sum);
}

// Where outputs are neighbours: a lane for each pack of them, and the groups share its terms.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    sum_columns(void* sums, const void* x, Walk outputs, Summands terms, Divisor across, int chunks,
                long long result_stride, Totals totals, int number) {
  int chunk = blockIdx.x;
  const long long output = static_cast<long long>(divide(chunk, across)) * blockDim.x + threadIdx.x;
  const bool is_there = output < outputs.count;
  const Offsets<OUTPUT_AXES> at(outputs, is_there ? output : 0);
  SumOf<T> own[V];
  if (is_there) {
    const long long first = chunk * blockDim.y + threadIdx.y;
    add_packs<T, V>(x, number, at.first, terms, first, chunks * blockDim.y, [&](auto pack) {
#pragma unroll
      for (int i = 0; i < V; ++i) own[i] += pack[i];
    });
  }

  // In each round, the upper half of the groups that are left hand their sums to the lower.
  __shared__ Wide<T> handed[V][BLOCK];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  Wide<T> sum[V];
#pragma unroll
  for (int i = 0; i < V; ++i) sum[i] = own[i].value();
#pragma unroll
  for (int half = MOST_COLUMN_GROUPS / 2; half > 0; half /= 2) {
    if (half >= blockDim.y) continue;
    if (threadIdx.y / half == 1) {
#pragma unroll
      for (int i = 0; i < V; ++i) handed[i][thread] = sum[i];
    }
    __syncthreads();
    if (threadIdx.y < half) {
#pragma unroll
      for (int i = 0; i < V; ++i) {
        sum[i] = WrappingAdd()(sum[i], handed[i][thread + half * blockDim.x]);
      }
    }
  }
  if (!is_there || threadIdx.y > 0) return;
#pragma unroll
  for (int i = 0; i < V; ++i) {
    write_total(sums, chunk * totals.count + at.second + i * result_stride, totals, sum[i]);
  }
}
