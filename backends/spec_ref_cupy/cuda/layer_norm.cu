// Layer and RMS normalisation of rows, with a weight and a bias for each column.
//
// A row is a plane of the instance norm, and a group holds one chunk of it. The group goes on to
// the same chunk of other rows, `step` rows apart, so that its columns' parameters and their
// gradients stay in registers. If a row is one chunk, one launch reads it once and does everything.
// Otherwise the same kernel runs twice, with a merge of pooled_norm.cu between.
#include "instance_norm.cuh"
#include "plane_chunks.cuh"

constexpr int MOST_GROUPS = 8;  // of a block

// All of a block's groups go round equally often, as they may share warps.
template <class Visit>
__device__ __forceinline__ void each_row(Chunk chunk, const Planes& planes, int step, Visit visit) {
#pragma unroll 1
  while (chunk.plane - threadIdx.y < planes.count) {
    visit(chunk);
    chunk.plane += step;
    chunk.number += step * planes.chunks.value;
    chunk.offset += step * planes.length;
    if (chunk.plane >= planes.count) chunk.length = 0;
  }
}

// This thread's columns of a parameter, or `absent` for one that is null.
template <class T, int V>
__device__ __forceinline__ Held<T, V> columns_of(const T* parameter, Chunk chunk,
                                                 const Planes& planes, Acc<T> absent) {
  chunk.offset -= chunk.plane * planes.length;
  if (parameter == nullptr) chunk.length = 0;
  Held<T, V> columns(parameter, chunk);
  Pack<T, V> filling;
#pragma unroll
  for (int i = 0; i < V; ++i) filling.at[i] = narrow<T>(absent);
#pragma unroll
  for (int slot = 0; slot < columns.SLOTS; ++slot) {
    if (parameter == nullptr) columns.at[slot] = reinterpret_cast<const Loaded<T, V>&>(filling);
  }
  return columns;
}

// A row's statistics are found here if it `measures`, or else come from `normalizers`. With
// `moments`, it leaves them there and does no more.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, V > 1 ? 2 : 1)
    layer_norm_forward(const T* x, const T* weight, const T* bias, T* y,
                       Normalizer<Acc<T>>* normalizers, Moments* moments, Planes planes, double eps,
                       int step, int centred, int measures) {
  using A = Acc<T>;
  const Chunk first(planes);
  const auto gains = columns_of<T, V>(weight, first, planes, 1);
  const auto shifts = columns_of<T, V>(bias, first, planes, 0);
  each_row(first, planes, step, [&](const Chunk& chunk) {
    Held<T, V> held(x, chunk);
    Normalizer<A> normalize;
    if (measures) {
      Moments found = measure(held, chunk, centred);
      if (const bool is_due = is_extreme<T>(chunk, found, eps); __any_sync(WHOLE_WARP, is_due)) {
        const Moments exact = measure_again(x, chunk, centred);
        if (is_due) found = exact;
        held = Held<T, V>(x, chunk);  // Kept across that call, it would spill.
      }
      if (moments != nullptr) {
        if (chunk.leads()) moments[chunk.number] = found;
        return;
      }
      normalize = make_normalizer<A>(found, eps, chunk.length == 0);
      if (chunk.leads()) normalizers[chunk.plane] = normalize;
    } else {
      normalize = normalizers[chunk.plane];
    }
    held.write(y, chunk, [&](int slot, int i) {
      return normalize(held.at[slot][i]) * gains.at[slot][i] + shifts.at[slot][i];
    });
  });
}

// Adds up the groups' sums of each column, in a fixed order, into the block's own row of `sums`.
template <class A, int V, int SLOTS>
__device__ __forceinline__ void leave_column_sums(Pair<A>* sums, const Planes& planes,
                                                  const Pack<Pair<A>, V> (&own)[SLOTS]) {
  __shared__ Pack<Pair<A>, V> of_thread[BLOCK];
  const Pair<A>* terms = reinterpret_cast<const Pair<A>*>(of_thread);
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, width = blockDim.x * V;
  int row = blockIdx.x;
  const int chunk = divide(row, planes.chunks);
  int left = length_of_chunk(planes, chunk);
  sums += row * planes.length + static_cast<long long>(chunk) * planes.chunk_length;
#pragma unroll
  for (int slot = 0; slot < SLOTS; ++slot, left -= width, sums += width) {
    if (left <= 0) break;
    of_thread[thread] = own[slot];
    __syncthreads();
#pragma unroll 1
    for (int column = thread; column < least(width, left); column += blockDim.x * blockDim.y) {
      Pair<A> total = terms[column];
#pragma unroll
      for (int group = 1; group < MOST_GROUPS; ++group) {
        if (group < blockDim.y) total = Add{}(total, terms[group * width + column]);
      }
      sums[column] = total;
    }
    __syncthreads();
  }
}

// With g = dy * weight, a row's sums of g and of g * u come from `row_sums` if there are any, or
// else are found here. With `chunk_sums`, it leaves them there and does no more. `column_sums` is
// null unless the parameters need gradients.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 1)
    layer_norm_backward(const T* dy, const T* x, const T* weight,
                        const Normalizer<Acc<T>>* normalizers, const Pair<Acc<T>>* row_sums, T* dx,
                        Pair<Acc<T>>* chunk_sums, Pair<Acc<T>>* column_sums, Planes planes,
                        int step, int centred) {
  using A = Acc<T>;
  const Chunk first(planes);
  const auto gains = columns_of<T, V>(weight, first, planes, 1);
  Pack<Pair<A>, V> of_columns[Held<T, V>::SLOTS] = {};
  each_row(first, planes, step, [&](const Chunk& chunk) {
    const Backward<T, V> held(dy, x, normalizers, chunk);
    const auto g = [&](int slot, int i) { return held.dy.at[slot][i] * gains.at[slot][i]; };
    Pair<A> sums = {};
    held.dy.each([&](int slot, int i) {
      const A u = held.u(slot, i);
      sums.first += g(slot, i);
      sums.second += g(slot, i) * u;
      of_columns[slot].at[i].first += held.dy.at[slot][i];
      of_columns[slot].at[i].second += held.dy.at[slot][i] * u;
    });
    sums = row_sums == nullptr ? chunk.sum(sums) : row_sums[chunk.plane];
    if (chunk_sums != nullptr) {
      if (chunk.leads()) chunk_sums[chunk.number] = sums;
      return;
    }
    const A share = planes.inverse_length;
    const A mean_g = centred ? sums.first * share : 0, mean_g_u = sums.second * share;
    held.dy.write(dx, chunk, [&](int slot, int i) {
      return carried_back(g(slot, i) - mean_g - held.u(slot, i) * mean_g_u, A(1), held.normalize);
    });
  });
  if (column_sums != nullptr) leave_column_sums(column_sums, planes, of_columns);
}
