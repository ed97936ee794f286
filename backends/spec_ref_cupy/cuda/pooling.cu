// Pooling by any windows, of tensors (outer, depth, height, width, inner). Contiguous ones have an
// `inner` of 1, and channels-last ones have their channels there.
//
// A thread makes one pack. The host's tables, one axis after another, give the first and last place
// that it reads. A kernel takes maxima if it has no `shares`. Otherwise the product of a window's
// three shares is the reciprocal of its divisor.
#include "windows.cuh"

// What the threads make.
struct Items { long long count; Divisor packs, positions, height, width; int depth, inner; };

struct alignas(8) Ends { unsigned first, last; };

// So many threads, as powers of two, share a window along each axis. They take its taps in turn.
struct Split { int depth_bits, height_bits, width_bits; };

constexpr int NOWHERE = 2147483647;

// The places of one window, in order.
struct Taps {
  Ends depth, height, width;
  unsigned d, h, w;

  __device__ __forceinline__ Taps(const Ends* ends, const Items& items, Place at, Volume skipped)
      : depth(ends[at.d]),
        height(ends[items.depth + at.h]),
        width(ends[items.depth + items.height.value + at.w]) {
    d = depth.first += skipped.depth;
    h = height.first += skipped.height;
    w = width.first += skipped.width;
    if (h > height.last || w > width.last) d = depth.last + 1;
  }

  __device__ __forceinline__ bool are_left() const { return d <= depth.last; }

  __device__ __forceinline__ int place(Volume size) const {
    return are_left() ? (d * size.height + h) * size.width + w : NOWHERE;
  }

  __device__ __forceinline__ int next(Volume size, Volume step) {
    const int found = place(size);
    if (are_left() && (w += step.width) > width.last) {
      w = width.first;
      if ((h += step.height) > height.last) h = height.first, d += step.depth;
    }
    return found;
  }
};

template <class A>
__device__ __forceinline__ A share_of(const A* shares, int depth, int height, int d, int h, int w) {
  return shares[d] * shares[depth + h] * (shares + depth + height)[w];
}

// Of a part of a window: its sum, or its maximum and the place of that.
template <class A> struct alignas(2 * sizeof(A)) Partial { A value; int place; };

template <class A> __device__ __forceinline__ Partial<A> exchange(Partial<A> own, int distance) {
  return {exchange(own.value, distance), exchange(own.place, distance)};
}

// With `partials`, each thread of a split window leaves its result there for `pool_merge`.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    pool(const T* __restrict__ x, const Ends* __restrict__ ends, const Acc<T>* __restrict__ shares,
         T* __restrict__ y, long long* __restrict__ indices, Partial<Acc<T>>* __restrict__ partials,
         Items items, Volume size, Volume dilation, Split split) {
  using A = Acc<T>;
  long long item = thread_in_grid();
  if (item >= items.count) return;
  const int channel = divide(item, items.packs) * V;
  const int bits = split.depth_bits + split.height_bits + split.width_bits;
  const int part = item & ((1 << bits) - 1);
  const long long output = (item >>= bits) * items.inner + channel;
  const Place at(divide(item, items.positions), items.height, items.width);
  x += row_start(size, item, 0, 0) * items.inner + channel;

  const Volume step = {dilation.depth << split.depth_bits, dilation.height << split.height_bits,
                       dilation.width << split.width_bits};
  const int row = part >> split.width_bits;
  Taps taps(ends, items, at,
            {dilation.depth * (row >> split.height_bits),
             dilation.height * (row & ((1 << split.height_bits) - 1)),
             dilation.width * (part & ((1 << split.width_bits) - 1))});

  A results[V];
  int winners[V];
#pragma unroll
  for (int i = 0; i < V; ++i) results[i] = lowest<A>(), winners[i] = taps.place(size);
  if (shares) {
    LongSum<T> sums[V];
    while (taps.are_left()) {
      Loaded<T, V> terms[LOADS_IN_FLIGHT] = {};
#pragma unroll
      for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
        const long long place = taps.next(size, step);
        if (place != NOWHERE) terms[k] = fetch<V>(x + place * items.inner);
      }
#pragma unroll
      for (int i = 0; i < V; ++i) {
        sums[i] += sum_of<LOADS_IN_FLIGHT>([&](int k) { return terms[k][i]; });
      }
    }
    const double share = share_of(shares, items.depth, items.height.value, at.d, at.h, at.w);
#pragma unroll
    for (int i = 0; i < V; ++i) results[i] = sums[i].value() * share;
  } else {
    while (taps.are_left()) {
      Loaded<T, V> values[LOADS_IN_FLIGHT] = {};
      int places[LOADS_IN_FLIGHT];
#pragma unroll
      for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
        const long long place = places[k] = taps.next(size, step);
        if (place != NOWHERE) values[k] = fetch<V>(x + place * items.inner);
      }
#pragma unroll
      for (int n = 0; n < LOADS_IN_FLIGHT * V; ++n) {
        const int k = n / V, i = n % V;
        if (places[k] != NOWHERE && beats(values[k][i], results[i])) {
          results[i] = values[k][i], winners[i] = places[k];
        }
      }
    }
  }

  if (partials) {
    partials += (output << bits) + part;
#pragma unroll
    for (int i = 0; i < V; ++i) partials[i << bits] = {results[i], winners[i]};
    return;
  }
  store_rounded(y + output, results);
  if (!indices) return;
  constexpr int PAIR = V > 1 ? 2 : 1;
#pragma unroll
  for (int i = 0; i < V; i += PAIR) {
    Pack<long long, PAIR> pack;
    pack.at[0] = unsigned(winners[i]), pack.at[PAIR - 1] = unsigned(winners[i + PAIR - 1]);
    store(indices + output + i, pack);
  }
}

// A group for each output.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    pool_merge(const Partial<Acc<T>>* __restrict__ partials, T* __restrict__ y,
               long long* __restrict__ indices, long long outputs, int parts) {
  using Part = Partial<Acc<T>>;
  const auto winner = [](Part a, Part b) {
    const Part earlier = a.place < b.place ? a : b, later = a.place < b.place ? b : a;
    return beats(later.value, earlier.value) ? later : earlier;
  };
  const long long output = group_in_grid();
  const Part none = {lowest<Acc<T>>(), NOWHERE};
  Part found = none;
  LongSum<T> sum;
  for (int part = threadIdx.x; part < parts && output < outputs; part += blockDim.x) {
    const Part next = partials[output * parts + part];
    found = winner(found, next);
    sum += next.value;
  }
  if (indices) {
    found = reduce(found, blockDim.x, none, winner);
  } else {
    found.value = group_sum(sum.value());
  }
  if (output >= outputs || threadIdx.x > 0) return;
  y[output] = narrow<T>(found.value);
  if (indices) indices[output] = found.place;
}

// Here the items are inputs, and `ends` gives the windows that may have each.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    pool_backward(const T* __restrict__ dy, const long long* __restrict__ indices,
                  const Ends* __restrict__ ends, const Acc<T>* __restrict__ shares,
                  T* __restrict__ dx, Items items, Volume size) {
  long long item = thread_in_grid();
  if (item >= items.count) return;
  const int channel = divide(item, items.packs) * V, position = divide(item, items.positions);
  const long long start = row_start(size, item, 0, 0) * items.inner + channel;
  Taps windows(ends, items, Place(position, items.height, items.width), {});

  LongSum<T> sums[V];
  if (shares) {
    while (windows.are_left()) {
      const auto share = share_of(shares, size.depth, size.height, windows.d, windows.h, windows.w);
      const long long place = windows.next(size, {1, 1, 1});
      const Loaded<T, V> slopes = fetch<V>(dy + start + place * items.inner);
#pragma unroll
      for (int i = 0; i < V; ++i) sums[i] += slopes[i] * share;
    }
  } else {
    constexpr int PAIR = V > 1 ? 2 : 1;
    while (windows.are_left()) {
      const long long at = start + static_cast<long long>(windows.next(size, {1, 1, 1})) * items.inner;
      const Loaded<T, V> slopes = fetch<V>(dy + at);
      Pack<long long, PAIR> winners[V / PAIR];
#pragma unroll
      for (int i = 0; i < V; i += PAIR) winners[i / PAIR] = entries<PAIR>(indices + at + i);
#pragma unroll
      for (int i = 0; i < V; ++i) {
        if (winners[i / PAIR].at[i % PAIR] == position) sums[i] += slopes[i];
      }
    }
  }
  Acc<T> results[V];
#pragma unroll
  for (int i = 0; i < V; ++i) results[i] = sums[i].value();
  store_rounded(dx + thread_in_grid() * V, results);
}
