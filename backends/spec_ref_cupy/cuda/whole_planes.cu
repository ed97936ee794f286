// The mean of each contiguous plane, and the reverse: a plane filled with one value.
#include "windows.cuh"
#include "tiles.cuh"

// A block takes `per_block` planes, and `lanes` threads sum each. A plane that is too long for one
// tile is cut into `chunks`, whose sums go to `partials`.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    plane_means(const T* __restrict__ x, T* __restrict__ y, Acc<T>* __restrict__ partials,
                long long planes, long long length, Divisor chunks, int per_block, Divisor lanes,
                double scale) {
  constexpr int TERMS = LOADS_IN_FLIGHT * V;
  int block = blockIdx.x, nth = threadIdx.x;
  const long long skipped = static_cast<long long>(divide(block, chunks)) * (TERMS * BLOCK);
  const long long first = static_cast<long long>(block) * per_block;
  const int terms = least<long long>(length - skipped, TERMS * BLOCK);
  const int held = least<long long>(planes - first, per_block);
  x += first * length + skipped;
  const Tile<T> tile(x, held * terms, 0);
  Arriving<T, TERMS>(tile, x).put_in(tile);
  __syncthreads();

  const int lane = divide(nth, lanes), step = lanes.value, left = nth < held ? terms - lane : 0;
  const T* own = tile.cells + nth * terms + lane;
  const Acc<T> part = sum_of<TERMS>(
      [&](int k) { return k * step < left ? widen(own[k * step]) : Acc<T>(0); });
  const Acc<T> sum = reduce(part, step, Acc<T>(0), Add{});
  if (lane > 0 || nth >= held) return;
  if (partials) {
    partials[blockIdx.x] = sum;
  } else {
    y[first + nth] = narrow<T>(sum * Acc<T>(scale));
  }
}

// Plane p of `y` gets `scale` times element p of `x`, which starts again after `period` planes.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    fill_planes(const T* __restrict__ x, T* __restrict__ y, long long count, Divisor length,
                Divisor period, double scale) {
  const long long first = thread_in_grid() * V;
  if (first >= count) return;
  long long plane = first;
  int left = least<long long>(length.value - divide(plane, length), V);
  const int again = least<long long>(length.value, V);
  const T *value = x + divide(plane, period), *end = x + period.value;
  T found[V];
#pragma unroll
  for (int i = 0; i < V; ++i) {
    found[i] = *value;
    if (--left == 0) left = again, value = value + 1 == end ? x : value + 1;
  }
  Pack<T, V> pack;
#pragma unroll
  for (int i = 0; i < V; ++i) pack.at[i] = narrow<T>(widen(found[i]) * Acc<T>(scale));
  store_first(y + first, pack, count - first);
}
