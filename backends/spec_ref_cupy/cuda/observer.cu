// The moving-average min/max observer. Both kernels read the step themselves, so the host never
// waits for the device.

constexpr int LOADS_IN_FLIGHT = 4;

enum Rule { SYMMETRIC, AFFINE, CAMBRICON };

// A range is a Pair of its lowest and highest value. NaN wins from either side, unlike in fmin.
struct Cover {
  template <class A> __device__ __forceinline__ Pair<A> operator()(Pair<A> a, Pair<A> b) const {
    return {b.first < a.first || b.first != b.first ? b.first : a.first,
            b.second > a.second || b.second != b.second ? b.second : a.second};
  }
};

template <class T> __device__ __forceinline__ Pair<Acc<T>> range_of(T value) {
  return {widen(value), widen(value)};
}

// Each block covers a strided share of x with 16-byte loads. The few elements before the first
// aligned address and after the last whole pack go to the first threads of the grid.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    observer_ranges(const T* x, const long long* step, Pair<Acc<T>>* ranges, long long count,
                    long long last_step) {
  constexpr int V = 16 / sizeof(T);
  if (*step > last_step) return;
  const long long thread = thread_in_grid(), threads = static_cast<long long>(gridDim.x) * BLOCK;
  const int skew = reinterpret_cast<unsigned long long>(x) / sizeof(T) % V;
  const long long head = least<long long>((V - skew) % V, count);
  const long long packs = (count - head) / V, tail = head + packs * V;

  // Any element is neutral, since it is in the range anyway.
  const T any = x[0];
  Pair<Acc<T>> range = range_of(any);
  if (thread < head) range = Cover{}(range, range_of(x[thread]));
  if (tail + thread < count) range = Cover{}(range, range_of(x[tail + thread]));
  for (long long first = thread; first < packs; first += threads * LOADS_IN_FLIGHT) {
    Pack<T, V> loaded[LOADS_IN_FLIGHT] = {};
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
      if (first + k * threads < packs) loaded[k] = load<V>(x + head + (first + k * threads) * V);
    }
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
      if (first + k * threads >= packs) break;
#pragma unroll
      for (int i = 0; i < V; ++i) range = Cover{}(range, range_of(loaded[k].at[i]));
    }
  }
  range = reduce(range, BLOCK, range_of(any), Cover{});
  if (threadIdx.x == 0) ranges[blockIdx.x] = range;
}

template <class T> __device__ __forceinline__ T blend(T old, double latest, double momentum) {
  const double kept = widen(old);
  return narrow<T>(kept == 0 ? latest : momentum * kept + (1 - momentum) * latest);
}

// One block merges the `count` ranges, of which there are none in eval mode. Its first thread
// then updates the state and derives the results.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    observer_finish(const Pair<Acc<T>>* ranges, const long long* step, T* moving_max,
                    T* moving_min, T* scale, T* zero_point, int count, long long last_step,
                    int rule, int bits, float momentum) {
  const bool updates = count > 0 && *step <= last_step;
  Pair<Acc<T>> range = {};
  if (updates) {
    range = ranges[0];
    for (int i = threadIdx.x; i < count; i += BLOCK) range = Cover{}(range, ranges[i]);
    range = reduce(range, BLOCK, ranges[0], Cover{});
  }
  if (threadIdx.x != 0) return;

  if (updates && rule == AFFINE) {
    *moving_max = blend(*moving_max, range.second, momentum);
    *moving_min = blend(*moving_min, range.first, momentum);
  } else if (updates) {
    const double below = fabs(double(range.first)), above = fabs(double(range.second));
    *moving_max = blend(*moving_max, below > above ? below : above, momentum);
    *moving_min = *moving_max;
  }

  const double high = widen(*moving_max), low = widen(*moving_min);
  double offset = 0;
  if (rule == CAMBRICON) {
    // logb is the exact exponent, and already right at 0, infinity and NaN.
    *scale = narrow<T>((high < 0 ? log2(high) : logb(high)) - (bits - 2));
  } else if (rule == SYMMETRIC) {
    *scale = narrow<T>(high / ((1 << (bits - 1)) - 1));
  } else {
    *scale = narrow<T>((high - low) / ((1 << bits) - 1));
    if (widen(*scale) != 0) offset = 0 - round(double(Acc<T>(low) / widen(*scale)));
  }
  *zero_point = narrow<T>(offset);
}
