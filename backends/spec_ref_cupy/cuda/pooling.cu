// Pooling by any windows, of tensors (outer, depth, height, width, inner). Contiguous ones have an
// `inner` of 1, and channels-last ones have their channels there.
//
// The host's tables, one axis after another, give the first and last place that each result reads.
// For averages, the product of a window's three `shares` is the reciprocal of its divisor.
#include "windows.cuh"

// What the threads make. Each takes one pack in each of the `rows` of a band.
struct Items {
  long long count;
  Divisor packs, per_plane, bands, width;
  int depth, height, rows, inner;
};

struct alignas(8) Ends { unsigned first, last; };

// So many threads, as powers of two, share a window along each axis. They take its taps in turn.
struct Split { int depth_bits, height_bits, width_bits; };

constexpr int NOWHERE = 2147483647;

// A thread's way down its band.
struct Walker : Place {
  long long element;
  int position, end;

  // It leaves the number of the outer plane in `item`.
  __device__ __forceinline__ Walker(const Items& items, long long& item, int channel)
      : Place(divide(item, items.per_plane), items.bands, items.width) {
    h *= items.rows;
    end = h + least(items.rows, items.height - h);
    position = (d * items.height + h) * int(items.width.value) + w;
    const Volume size = {items.depth, items.height, int(items.width.value)};
    element = (row_start(size, item, 0, 0) + position) * items.inner + channel;
  }

  __device__ __forceinline__ void descend(const Items& items) {
    ++h, position += unsigned(items.width.value), element += items.width.value * items.inner;
  }
};

// The places of one window, in order.
struct Taps {
  Ends depth, height, width;
  unsigned d, h, w;

  __device__ __forceinline__ Taps(const Ends* ends, const Items& items, Place at, Volume skipped)
      : depth(ends[at.d]),
        height(ends[items.depth + at.h]),
        width(ends[items.depth + items.height + at.w]) {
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

// The pack of results for one window, or for this thread's part of it.
template <class T, int V> struct Pooled {
  Acc<T> results[V];
  int winners[V];

  __device__ __forceinline__ Pooled(int first) {
#pragma unroll
    for (int i = 0; i < V; ++i) results[i] = lowest<Acc<T>>(), winners[i] = first;
  }

  __device__ __forceinline__ void average(const T* x, Taps taps, Volume size, Volume step,
                                          int inner, double share) {
    LongSum<T> sums[V];
    while (taps.are_left()) {
      Loaded<T, V> terms[LOADS_IN_FLIGHT] = {};
#pragma unroll
      for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
        const int place = taps.next(size, step);
        if (place != NOWHERE) terms[k] = fetch<V>(row_at(x, place, inner));
      }
#pragma unroll
      for (int i = 0; i < V; ++i) {
        sums[i] += sum_of<LOADS_IN_FLIGHT>([&](int k) { return terms[k][i]; });
      }
    }
#pragma unroll
    for (int i = 0; i < V; ++i) results[i] = sums[i].value() * share;
  }

  // Past the window's end it reads the last tap again, which changes nothing.
  __device__ __forceinline__ void maximum(const T* x, Taps taps, Volume size, Volume step,
                                          int inner) {
    constexpr int LOADS = 3;  // The usual window has nine taps.
    while (taps.are_left()) {
      Loaded<T, V> values[LOADS];
      int places[LOADS];
#pragma unroll
      for (int k = 0; k < LOADS; ++k) {
        const int place = taps.next(size, step);
        places[k] = k > 0 && place == NOWHERE ? places[k - 1] : place;
        values[k] = fetch<V>(row_at(x, places[k], inner));
      }
#pragma unroll
      for (int n = 0; n < LOADS * V; ++n) {
        const int k = n / V, i = n % V;
        if (beats(values[k][i], results[i])) results[i] = values[k][i], winners[i] = places[k];
      }
    }
  }
};

// With `partials`, each thread of a split window leaves its result there for `pool_merge`.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 3)
    pool(const T* __restrict__ x, const Ends* __restrict__ ends, const Acc<T>* __restrict__ shares,
         T* __restrict__ y, long long* __restrict__ indices, Partial<Acc<T>>* __restrict__ partials,
         Items items, Volume size, Volume dilation, Split split, int pooling) {
  long long outer = thread_in_grid();
  if (outer >= items.count) return;
  const int channel = divide(outer, items.packs) * V;
  const int bits = split.depth_bits + split.height_bits + split.width_bits;
  const int part = outer & ((1 << bits) - 1), row = part >> split.width_bits;
  const Volume step = {dilation.depth << split.depth_bits, dilation.height << split.height_bits,
                       dilation.width << split.width_bits};
  const Volume skipped = {dilation.depth * (row >> split.height_bits),
                          dilation.height * (row & ((1 << split.height_bits) - 1)),
                          dilation.width * (part & ((1 << split.width_bits) - 1))};
  Walker at(items, outer >>= bits, channel);
  x += row_start(size, outer, 0, 0) * items.inner + channel;

#pragma unroll 1
  for (; at.h < at.end; at.descend(items)) {
    const Taps taps(ends, items, at, skipped);
    Pooled<T, V> found(taps.place(size));
    switch (pooling) {
      case MAXIMA:
        found.maximum(x, taps, size, step, items.inner);
        break;
      case AVERAGES:
        const double share = share_of(shares, items.depth, items.height, at.d, at.h, at.w);
        found.average(x, taps, size, step, items.inner, share);
    }
    if (partials) {
      Partial<Acc<T>>* own = partials + (at.element << bits) + part;
#pragma unroll
      for (int i = 0; i < V; ++i) own[i << bits] = {found.results[i], found.winners[i]};
      return;
    }
    store_rounded(y + at.element, found.results);
    constexpr int PAIR = V > 1 ? 2 : 1;
#pragma unroll
    for (int i = 0; i < V; i += PAIR) {
      Pack<long long, PAIR> pack;
      pack.at[0] = unsigned(found.winners[i]);
      pack.at[PAIR - 1] = unsigned(found.winners[i + PAIR - 1]);
      if (indices) store(indices + at.element + i, pack);
    }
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

// The launcher gives a kernel for packs only few terms to add, so plain sums will do there.
template <class T, bool IS_SHORT> struct SumOf : LongSum<T> {};
template <class T> struct SumOf<T, true> {
  Acc<T> total = 0;
  __device__ __forceinline__ void operator+=(Acc<T> term) { total += term; }
  __device__ __forceinline__ Acc<T> value() const { return total; }
};

// Here the items are inputs, and `ends` gives the windows that may have each.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, V > 1 ? 3 : 6)
    pool_backward(const T* __restrict__ dy, const long long* __restrict__ indices,
                  const Ends* __restrict__ ends, const Acc<T>* __restrict__ shares,
                  T* __restrict__ dx, Items items, Volume size, int pooling) {
  long long outer = thread_in_grid();
  if (outer >= items.count) return;
  const int channel = divide(outer, items.packs) * V;
  Walker at(items, outer, channel);
  const long long start = row_start(size, outer, 0, 0) * items.inner + channel;

#pragma unroll 1
  for (; at.h < at.end; at.descend(items)) {
    Taps taps(ends, items, at, {});
    SumOf<T, (V > 1)> sums[V];
#pragma unroll 1
    while (taps.are_left()) {
      const int d = taps.d, h = taps.h, w = taps.w;
      const int place = taps.next(size, {1, 1, 1});
      const auto slopes = fetch<V>(row_at(dy + start, place, items.inner));
      switch (pooling) {
        case MAXIMA: {
          constexpr int PAIR = V > 1 ? 2 : 1;
          const long long* places = row_at(indices + start, place, items.inner);
          Pack<long long, PAIR> winners[V / PAIR];
#pragma unroll
          for (int i = 0; i < V; i += PAIR) winners[i / PAIR] = entries<PAIR>(places + i);
#pragma unroll
          for (int i = 0; i < V; ++i) {
            sums[i] += int(winners[i / PAIR].at[i % PAIR]) == at.position ? slopes[i] : 0;
          }
          break;
        }
        case AVERAGES:
          const auto share = share_of(shares, size.depth, size.height, d, h, w);
#pragma unroll
          for (int i = 0; i < V; ++i) sums[i] += slopes[i] * share;
      }
    }
    Acc<T> results[V];
#pragma unroll
    for (int i = 0; i < V; ++i) results[i] = sums[i].value();
    store_rounded(dx + at.element, results);
  }
}
