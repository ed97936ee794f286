// The mean of each contiguous plane, and the reverse: a plane filled with one value.
#include "windows.cuh"
#include "tiles.cuh"

// A block takes `per_block` planes, and `lanes` threads sum each, a `run` apiece. A plane that is
// too long for one tile is cut into `chunks`, whose sums go to `partials`.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    plane_means(const T* __restrict__ x, T* __restrict__ y, Acc<T>* __restrict__ partials,
                long long planes, long long length, Divisor chunks, int per_block, Divisor lanes,
                int run, double scale) {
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

  const int lane = divide(nth, lanes);
  const int own = nth < held ? least(terms - lane * run, run) : 0;
  const T* cells = tile.cells + nth * terms + lane * run;
  const Acc<T> part = sum_of<TERMS + 1>([&](int k) { return k < own ? widen(cells[k]) : 0; });
  const Acc<T> sum = reduce(part, lanes.value, Acc<T>(0), Add{});
  if (lane > 0 || nth >= held) return;
  if (partials) {
    partials[blockIdx.x] = sum;
  } else {
    y[first + nth] = narrow<T>(sum * Acc<T>(scale));
  }
}

// Plane p of `y` gets `scale` times element p of `x`, which starts again after `period` planes.
// A thread makes one pack, which may span two planes; or one element, if they are shorter. It does
// so in each `slab` of elements, and the values of one slab are `shift` after those of the last.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    fill_planes(const T* __restrict__ x, T* __restrict__ y, long long count, long long slab,
                long long shift, Divisor length, Divisor period, double scale) {
  const int per_thread = length.value < V ? 1 : V;
  const long long first = thread_in_grid() * per_thread;
  if (first >= slab) return;
  long long plane = first;
  const int left = least<long long>(length.value - divide(plane, length), V);
  long long own = divide(plane, period);
#pragma unroll 1
  for (long long at = first; at < count; at += slab) {
    const T values[] = {x[own], x[own + 1 < period.value ? own + 1 : 0]};
    const T front = narrow<T>(widen(values[0]) * Acc<T>(scale));
    const T back = narrow<T>(widen(values[1]) * Acc<T>(scale));
    Pack<T, V> pack;
#pragma unroll
    for (int i = 0; i < V; ++i) pack.at[i] = i < left ? front : back;
    store_first(y + at, pack, least<long long>(count - at, per_thread));
    if ((own += shift) >= period.value) own -= period.value;
  }
}
