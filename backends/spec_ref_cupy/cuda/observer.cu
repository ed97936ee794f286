// The two observers: one kernel finds the ranges, and a small one derives the results. The moving
// observer's kernels read the step themselves, so the host never waits for the device.

struct Slices {
  long long count;
  long long length;
  Divisor chunks;  // per slice
};

// A range is a Pair of its lowest and highest value. NaN wins from either side, unlike in fmin.
struct Cover {
  template <class A> __device__ __forceinline__ Pair<A> operator()(Pair<A> a, Pair<A> b) const {
    return {b.first < a.first || b.first != b.first ? b.first : a.first,
            b.second > a.second || b.second != b.second ? b.second : a.second};
  }
};

template <class A> __device__ __forceinline__ Pair<A> no_range() {
  const A infinity = __int_as_float(0x7f800000);
  return {infinity, -infinity};
}

template <class T> __device__ __forceinline__ Pair<Acc<T>> range_of(T value) {
  return {widen(value), widen(value)};
}

// The range of many packs, in fewer instructions than Cover takes. NaN is noted apart.
template <class T, int V, bool IN_PAIRS = sizeof(T) == 2> struct RunningRange {
  Pair<Acc<T>> numbers = no_range<Acc<T>>();
  bool has_nan = false;

  __device__ __forceinline__ void cover(Loaded<T, V> pack) {
#pragma unroll
    for (int i = 0; i < V; ++i) {
      numbers = {fmin(numbers.first, pack[i]), fmax(numbers.second, pack[i])};
      has_nan |= pack[i] != pack[i];
    }
  }

  __device__ __forceinline__ Pair<Acc<T>> value() const {
    return has_nan ? range_of<Acc<T>>(__int_as_float(0x7fc00000)) : numbers;
  }
};

// The 16-bit types have instructions that take two at once, and keep NaN.
template <class T, int V> struct RunningRange<T, V, true> {
  Two<T> low = Rounder<T>::round(no_range<float>().first, no_range<float>().first);
  Two<T> high = Rounder<T>::round(no_range<float>().second, no_range<float>().second);

  __device__ __forceinline__ void cover(Loaded<T, V> pack) {
#pragma unroll
    for (int i = 0; i < V / 2; ++i) {
      low = __hmin2_nan(low, pack.pair(i)), high = __hmax2_nan(high, pack.pair(i));
    }
  }

  __device__ __forceinline__ Pair<float> value() const {
    return Cover{}(Pair<float>{widen(low, 0), widen(high, 0)},
                   Pair<float>{widen(low, 1), widen(high, 1)});
  }
};

// The groups of a slice cover it in turn, each taking a run of packs at a time. Its few elements
// before the first aligned address and after the last whole pack are read singly. `step` is null
// for MinMaxObserver.
template <class T>
__global__ void __launch_bounds__(BLOCK, 4)
    observer_ranges(const T* x, const long long* step, Pair<Acc<T>>* ranges, Slices slices,
                    long long last_step) {
  constexpr int V = 16 / sizeof(T);
  if (step != nullptr && *step > last_step) return;
  long long slice = group_in_grid();
  const long long chunk = divide(slice, slices.chunks);
  // A group past the end reads nothing more, but may share a warp with one that does.
  const long long count = slice < slices.count ? slices.length : 0;
  x += slice * count;
  const int skew = reinterpret_cast<unsigned long long>(x) / sizeof(T) % V;
  const long long head = least<long long>((V - skew) % V, count), packs = (count - head) / V;

  RunningRange<T, V> running;
  const int run = blockDim.x * LOADS_IN_FLIGHT;
  const long long stride = slices.chunks.value * run;
#pragma unroll 1
  for (long long first = chunk * run + threadIdx.x; first < packs; first += stride) {
    Loaded<T, V> loaded[LOADS_IN_FLIGHT] = {};
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
      // Past the end it takes the last pack again, which changes no range.
      loaded[k] = fetch<V>(x + head + least(first + k * blockDim.x, packs - 1) * V);
    }
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; ++k) running.cover(loaded[k]);
  }
  Pair<Acc<T>> range = running.value();
#pragma unroll 1
  for (int odd = threadIdx.x; chunk == 0 && odd < count - packs * V; odd += blockDim.x) {
    range = Cover{}(range, range_of(x[odd < head ? odd : odd + packs * V]));
  }
  range = reduce(range, blockDim.x, no_range<Acc<T>>(), Cover{});
  if (threadIdx.x == 0 && count > 0) ranges[group_in_grid()] = range;
}

// The range over `count` ranges, for each thread of the group.
template <class A> __device__ __forceinline__ Pair<A> merged(const Pair<A>* ranges, int count) {
  Pair<A> range = no_range<A>();
  for (int i = threadIdx.x; i < count; i += blockDim.x) range = Cover{}(range, ranges[i]);
  return reduce(range, blockDim.x, no_range<A>(), Cover{});
}

template <class A> __device__ __forceinline__ double magnitude(Pair<A> range) {
  const double below = fabs(double(range.first)), above = fabs(double(range.second));
  return below > above ? below : above;
}

template <class T>
__device__ __forceinline__ void derive(T* scale, T* zero_point, double high, double low, int rule,
                                       int bits, bool ties_to_even) {
  // logb is the exact exponent, and already right at 0, infinity and NaN.
  const T step = narrow<T>(rule == CAMBRICON   ? (high < 0 ? log2(high) : logb(high)) - (bits - 2)
                           : rule == SYMMETRIC ? high / ((1 << (bits - 1)) - 1)
                                               : (high - low) / ((1 << bits) - 1));
  const double steps = rule == AFFINE && widen(step) != 0 ? Acc<T>(low) / widen(step) : 0;
  *scale = step;
  *zero_point = narrow<T>(0 - (ties_to_even ? rint(steps) : round(steps)));
}

// MinMaxObserver: a group merges the ranges of one slice.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    observer_finish_slices(const Pair<Acc<T>>* ranges, T* scale, T* zero_point, Slices slices,
                           int rule, int bits) {
  const long long slice = group_in_grid();
  const int chunks = slice < slices.count ? int(slices.chunks.value) : 0;
  const Pair<Acc<T>> range = merged(ranges + slice * chunks, chunks);
  if (threadIdx.x != 0 || chunks == 0) return;
  const double high = rule == AFFINE ? range.second : magnitude(range);
  derive(scale + slice, zero_point + slice, high, range.first, rule, bits, true);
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
  const Pair<Acc<T>> range = merged(ranges, updates ? count : 0);
  if (threadIdx.x != 0) return;

  if (updates && rule == AFFINE) {
    *moving_max = blend(*moving_max, range.second, momentum);
    *moving_min = blend(*moving_min, range.first, momentum);
  } else if (updates) {
    *moving_max = blend(*moving_max, magnitude(range), momentum);
    *moving_min = *moving_max;
  }
  derive(scale, zero_point, widen(*moving_max), widen(*moving_min), rule, bits, false);
}
