// Instance normalisation of (N, C, L), forward and backward.
//
// A group of threads holds one chunk of a plane in registers: part of a warp for a small plane, a
// block for a larger one. If the plane is a single chunk, the `resident` kernels read it once and
// do everything. A longer plane takes three steps: sums per chunk, a merge, and `apply`.
// V is the elements per access: 16 bytes' worth, or fewer where planes are not aligned to that.
#include "instance_norm.cuh"

constexpr int NORM_BLOCK = 512;
constexpr int BYTES_HELD = 128;  // per thread and tensor

// On a small plane, addresses and reductions would outweigh the arithmetic. A kernel whose LANES is
// not 0 has groups of just so many threads, which makes constants of most of that.
constexpr int SMALL_PLANE_BYTES = 1024;
template <class T, int V, int LANES>
constexpr int SLOTS_OF = (LANES ? SMALL_PLANE_BYTES / LANES : BYTES_HELD) / sizeof(Acc<T>) / V;

// With several blocks on a multiprocessor, one loads while another reduces. Full packs of
// 16-bit elements take half of the registers, which leaves room for one more.
template <class T, int V> constexpr int PACKED_BLOCKS = V > 1 && sizeof(T) < 8 ? 2 : 1;
template <class T, int V> constexpr int FORWARD_BLOCKS = V == 8 ? 3 : PACKED_BLOCKS<T, V>;
template <class T, int V> constexpr int BACKWARD_BLOCKS = V == 8 ? 2 : 1;

// This group's share of the work. A group past the end has length 0: it touches no memory, but
// still joins the reductions, since it may share a warp with one that does.
struct Chunk {
  long long number, plane, channel, offset;
  int length, lanes;
  bool is_first;

  // A resident kernel gives its LANES, and its planes have one chunk each.
  __device__ __forceinline__ explicit Chunk(const Planes& planes, bool is_resident = false,
                                            int fixed_lanes = 0)
      : lanes(fixed_lanes ? fixed_lanes : blockDim.x) {
    plane = number = group_in_grid();
    const int chunk = is_resident ? 0 : static_cast<int>(divide(plane, planes.chunks));
    long long sample = plane;
    channel = divide(sample, planes.channels);
    is_first = chunk == 0;
    offset = plane * planes.length + static_cast<long long>(chunk) * planes.chunk_length;
    length = is_resident ? planes.chunk_length : length_of_chunk(planes, chunk);
    if (plane >= planes.count) length = 0;
  }

  __device__ __forceinline__ bool leads() const { return threadIdx.x == 0 && length > 0; }

  template <class Value> __device__ __forceinline__ Value sum(Value value) const {
    return reduce(value, lanes, Value{}, Add{});
  }
};

// One thread's elements of a chunk. Slot s of thread t is pack s * lanes + t, so a warp's
// accesses are contiguous. Every loop unrolls, which keeps the packs in registers.
template <class T, int V, int LANES = 0> struct Held {
  static constexpr int SLOTS = SLOTS_OF<T, V, LANES>;
  Loaded<T, V> at[SLOTS] = {};
  int slots;

  __device__ __forceinline__ Held(const T* tensor, const Chunk& chunk)
      : slots((chunk.length / V + chunk.lanes - 1 - threadIdx.x) / chunk.lanes) {
    tensor += chunk.offset + threadIdx.x * V;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot, tensor = next_slot(tensor)) {
      if (slot < slots) at[slot] = fetch<V>(tensor);
    }
  }

  template <class U> static __device__ __forceinline__ U* next_slot(U* pack) {
    return LANES ? pack + LANES * V : row_at(pack, 1, blockDim.x * V);
  }

  template <class Visit> __device__ __forceinline__ void each(Visit visit) const {
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
      if (slot >= slots) break;
#pragma unroll
      for (int i = 0; i < V; ++i) visit(slot, i);
    }
  }

  template <class Compute>
  __device__ __forceinline__ void write(T* tensor, const Chunk& chunk, Compute compute) const {
    tensor += chunk.offset + threadIdx.x * V;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
      if (slot >= slots) break;
      Acc<T> results[V];
#pragma unroll
      for (int i = 0; i < V; ++i) results[i] = compute(slot, i);
      store_rounded(tensor, results);
      tensor = next_slot(tensor);
    }
  }
};

// The mean, then the variance about it, in precision W.
template <class W, class Each>
__device__ __forceinline__ Moments moments_in(const Chunk& chunk, Each each) {
  const W share = W(1) / chunk.length;
  W sum = 0;
  each([&](W value) { sum += value; });
  const W rough_mean = chunk.sum(sum) * share;

  Pair<W> sums = {};
  each([&](W value) { add_deviation(sums, value - rough_mean); });
  return moments_about(rough_mean, chunk.sum(sums), share);
}

template <class T, int V, int LANES>
__device__ __forceinline__ Moments measure(const Held<T, V, LANES>& held, const Chunk& chunk) {
  return moments_in<Acc<T>>(chunk, [&](auto visit) {
    held.each([&](int slot, int i) { visit(held.at[slot][i]); });
  });
}

// Squares can leave float's range. Such a chunk is measured again in double, and from memory, since
// holding it in double would take twice the registers from every other chunk too.
template <class T>
__device__ __forceinline__ bool is_extreme(const Chunk& chunk, Moments moments, double eps) {
  return sizeof(T) < sizeof(double) && chunk.length > 0 && !suits_float(moments.variance + eps);
}

// A warp's groups must all call this, if one does. The warps of a larger group agree anyway.
template <class T>
__device__ __forceinline__ Moments measure_in_double(const T* x, const Chunk& chunk) {
  return moments_in<double>(chunk, [&](auto visit) {
#pragma unroll 1
    for (int at = threadIdx.x; at < chunk.length; at += chunk.lanes) {
      visit(widen(x[chunk.offset + at]));
    }
  });
}

template <class T>
__device__ __forceinline__ Acc<T> of_channel(const T* values, const Chunk& chunk, Acc<T> absent) {
  return values == nullptr ? absent : widen(values[chunk.channel]);
}

// A channel's weight and bias. A kernel asks for them with its chunk, before any barrier.
template <class T> struct Affine {
  Acc<T> weight, bias;

  __device__ __forceinline__ Affine(const T* weights, const T* biases, const Chunk& chunk)
      : weight(of_channel(weights, chunk, 1)), bias(of_channel(biases, chunk, 0)) {}

  __device__ __forceinline__ Acc<T> operator()(Acc<T> u) const { return u * weight + bias; }
};

template <class T, int V, int LANES>
__device__ __forceinline__ void write_output(T* y, const Held<T, V, LANES>& x, const Chunk& chunk,
                                             Normalizer<Acc<T>> normalize, Affine<T> affine) {
  x.write(y, chunk, [&](int slot, int i) { return affine(normalize(x.at[slot][i])); });
}

template <class A>
__device__ __forceinline__ void publish(Normalizer<A>* normalizers, Moments* moments,
                                        const Chunk& chunk, Normalizer<A> normalize,
                                        Moments found) {
  if (chunk.leads()) normalizers[chunk.plane] = normalize;
  if (chunk.leads() && moments != nullptr) moments[chunk.plane] = found;
}

// The rare case comes last and overwrites, so that it takes no registers from the usual one.
template <class T, int V>
__device__ __noinline__ void normalize_again(const T* x, T* y, Normalizer<Acc<T>>* normalizers,
                                             Moments* moments, Chunk chunk, Affine<T> affine,
                                             double eps, bool is_due) {
  const Moments exact = measure_in_double(x, chunk);
  if (!is_due) return;
  const auto normalize = make_normalizer<Acc<T>>(exact, eps);
  publish(normalizers, moments, chunk, normalize, exact);
#pragma unroll 1
  for (int own = threadIdx.x * V; own < chunk.length; own += chunk.lanes * V) {
    for (int i = 0; i < V; ++i) {
      const long long at = chunk.offset + own + i;
      y[at] = narrow<T>(affine(normalize(widen(x[at]))));
    }
  }
}

// `moments` is null unless running statistics need them.
template <class T, int V, int LANES>
__global__ void __launch_bounds__(NORM_BLOCK, FORWARD_BLOCKS<T, V>)
    norm_forward_resident(const T* x, const T* weight, const T* bias, T* y,
                          Normalizer<Acc<T>>* normalizers, Moments* moments, Planes planes,
                          double eps) {
  const Chunk chunk(planes, true, LANES);
  const Held<T, V, LANES> held(x, chunk);
  const Affine<T> affine(weight, bias, chunk);
  const Moments measured = measure(held, chunk);
  const auto normalize = make_normalizer<Acc<T>>(measured, eps, true);
  publish(normalizers, moments, chunk, normalize, measured);
  write_output(y, held, chunk, normalize, affine);
  if (const bool is_due = is_extreme<T>(chunk, measured, eps); __any_sync(WHOLE_WARP, is_due)) {
    normalize_again<T, V>(x, y, normalizers, moments, chunk, affine, eps, is_due);
  }
}

template <class T, int V>
__global__ void __launch_bounds__(NORM_BLOCK, 1)
    norm_chunk_moments(const T* x, Moments* moments, Planes planes, double eps) {
  const Chunk chunk(planes);
  Moments measured = measure(Held<T, V>(x, chunk), chunk);
  // A chunk of a longer plane has whole warps.
  if (is_extreme<T>(chunk, measured, eps)) measured = measure_in_double(x, chunk);
  if (chunk.leads()) moments[chunk.number] = measured;
}

// In the merges a block takes a channel, a group takes a plane, and a thread takes some chunks.
// All groups go round equally often, as they share warps; `chunks` is 0 for those past the end.
template <class Visit> __device__ __forceinline__ void each_plane(Planes planes, Visit visit) {
  const long long batch = planes.count / planes.channels.value;
  for (long long first = 0; first < batch; first += blockDim.y) {
    const long long n = first + threadIdx.y;
    visit(n * planes.channels.value + blockIdx.x, n < batch ? int(planes.chunks.value) : 0);
  }
}

// Merges each plane's chunks into `normalizers`, and each channel's planes into the running
// statistics. Either may be null.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    norm_merge_moments(const Moments* moments, Normalizer<Acc<T>>* normalizers, T* running_mean,
                       T* running_variance, Planes planes, double eps, double momentum) {
  LongSum<T> means, variances;
  each_plane(planes, [&](long long plane, int chunks) {
    const long long first = plane * planes.chunks.value;
    // Measured from the first chunk's mean, the terms are small and a constant plane is exact.
    const double origin = chunks > 0 ? moments[first].mean : 0.0;
    double sum = 0, squares = 0;
    for (int chunk = threadIdx.x; chunk < chunks; chunk += blockDim.x) {
      sum += (moments[first + chunk].mean - origin) * length_of_chunk(planes, chunk);
    }
    const double mean = origin + group_sum(sum) / planes.length;
    for (int chunk = threadIdx.x; chunk < chunks; chunk += blockDim.x) {
      const Moments part = moments[first + chunk];
      const double apart = part.mean - mean;
      squares += (part.variance + apart * apart) * length_of_chunk(planes, chunk);
    }
    const double variance = group_sum(squares) / planes.length;
    if (threadIdx.x == 0 && chunks > 0) {
      if (normalizers != nullptr) {
        normalizers[plane] = make_normalizer<Acc<T>>({mean, variance}, eps);
      }
      means += mean, variances += variance;
    }
  });
  if (running_mean == nullptr) return;

  const auto of_batch = block_sum(Pair<double>{means.value(), variances.value()});
  if (threadIdx.x == 0 && threadIdx.y == 0) {
    const double batch = planes.count / planes.channels.value;
    const double unbiased = of_batch.second / batch * planes.length / (planes.length - 1);
    T &mean = running_mean[blockIdx.x], &variance = running_variance[blockIdx.x];
    mean = narrow<T>((1 - momentum) * widen(mean) + momentum * (of_batch.first / batch));
    variance = narrow<T>((1 - momentum) * widen(variance) + momentum * unbiased);
  }
}

// Eval mode: each plane takes its channel's running statistics.
template <class T, int V>
__global__ void __launch_bounds__(NORM_BLOCK, PACKED_BLOCKS<T, V>)
    norm_forward_frozen(const T* x, const T* weight, const T* bias, T* y, const T* running_mean,
                        const T* running_variance, Normalizer<Acc<T>>* normalizers, Planes planes,
                        double eps) {
  const Chunk chunk(planes);
  if (chunk.length == 0) return;
  const Held<T, V> held(x, chunk);
  const Affine<T> affine(weight, bias, chunk);
  const Moments moments = {widen(running_mean[chunk.channel]),
                           widen(running_variance[chunk.channel])};
  const Normalizer<Acc<T>> normalize = make_normalizer<Acc<T>>(moments, eps);
  if (chunk.leads() && chunk.is_first) normalizers[chunk.plane] = normalize;
  write_output(y, held, chunk, normalize, affine);
}

template <class T, int V>
__global__ void __launch_bounds__(NORM_BLOCK)
    norm_forward_apply(const T* x, const T* weight, const T* bias, T* y,
                       const Normalizer<Acc<T>>* normalizers, Planes planes) {
  const Chunk chunk(planes);
  if (chunk.length == 0) return;
  const Held<T, V> held(x, chunk);
  write_output(y, held, chunk, normalizers[chunk.plane], Affine<T>(weight, bias, chunk));
}

// What the backward kernels hold. u is the normalised x.
template <class T, int V, int LANES = 0> struct Backward {
  using A = Acc<T>;
  Held<T, V, LANES> dy, x;
  Normalizer<A> normalize;

  __device__ __forceinline__ Backward(const T* gradient, const T* input,
                                      const Normalizer<A>* normalizers, const Chunk& chunk)
      : dy(gradient, chunk), x(input, chunk), normalize() {
    if (chunk.length > 0) normalize = normalizers[chunk.plane];
  }

  __device__ __forceinline__ A u(int slot, int i) const { return normalize(x.at[slot][i]); }

  // The sums of dy and of dy * u over the chunk.
  __device__ __forceinline__ Pair<A> sums(const Chunk& chunk) const {
    Pair<A> own = {};
    dy.each([&](int slot, int i) {
      own.first += dy.at[slot][i];
      own.second += dy.at[slot][i] * u(slot, i);
    });
    return chunk.sum(own);
  }

  __device__ __forceinline__ void write(T* dx, const Chunk& chunk, A weight, Pair<A> plane_sums,
                                        const Planes& planes) const {
    const A share = planes.inverse_length;
    const A mean_dy = plane_sums.first * share, mean_dy_u = plane_sums.second * share;
    dy.write(dx, chunk, [&](int slot, int i) {
      return carried_back(dy.at[slot][i] - mean_dy - u(slot, i) * mean_dy_u, weight, normalize);
    });
  }
};

// `sums` is null unless the parameters need gradients.
template <class T, int V, int LANES>
__global__ void __launch_bounds__(NORM_BLOCK, BACKWARD_BLOCKS<T, V>)
    norm_backward_resident(const T* dy, const T* x, const T* weight,
                           const Normalizer<Acc<T>>* normalizers, T* dx, Pair<Acc<T>>* sums,
                           Planes planes) {
  const Chunk chunk(planes, true, LANES);
  const Backward<T, V, LANES> held(dy, x, normalizers, chunk);
  const Acc<T> gain = of_channel(weight, chunk, 1);
  const Pair<Acc<T>> plane_sums = held.sums(chunk);
  if (sums != nullptr && chunk.leads()) sums[chunk.plane] = plane_sums;
  held.write(dx, chunk, gain, plane_sums, planes);
}

template <class T, int V>
__global__ void __launch_bounds__(NORM_BLOCK)
    norm_chunk_sums(const T* dy, const T* x, const Normalizer<Acc<T>>* normalizers,
                    Pair<Acc<T>>* sums, Planes planes) {
  const Chunk chunk(planes);
  const Pair<Acc<T>> chunk_sums = Backward<T, V>(dy, x, normalizers, chunk).sums(chunk);
  if (chunk.leads()) sums[chunk.number] = chunk_sums;
}

// Merges each plane's chunks into `plane_sums`, and each channel's planes into the parameters'
// gradients, in a fixed order. Either may be null.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    norm_merge_sums(const Pair<Acc<T>>* sums, Pair<Acc<T>>* plane_sums, T* dweight, T* dbias,
                    Planes planes) {
  LongSum<T> of_bias, of_weight;
  each_plane(planes, [&](long long plane, int chunks) {
    Pair<double> own = {};
    for (int chunk = threadIdx.x; chunk < chunks; chunk += blockDim.x) {
      const Pair<Acc<T>> part = sums[plane * planes.chunks.value + chunk];
      own = Add{}(own, Pair<double>{part.first, part.second});
    }
    of_bias += own.first, of_weight += own.second;
    const Pair<double> total = group_sum(own);
    if (plane_sums != nullptr && threadIdx.x == 0 && chunks > 0) {
      plane_sums[plane] = {Acc<T>(total.first), Acc<T>(total.second)};
    }
  });
  if (dweight == nullptr) return;

  const auto of_batch = block_sum(Pair<double>{of_bias.value(), of_weight.value()});
  if (threadIdx.x == 0 && threadIdx.y == 0) {
    dbias[blockIdx.x] = narrow<T>(of_batch.first);
    dweight[blockIdx.x] = narrow<T>(of_batch.second);
  }
}

// `plane_sums` is null in eval mode, where the statistics are constants and x plays no part.
template <class T, int V>
__global__ void __launch_bounds__(NORM_BLOCK)
    norm_backward_apply(const T* dy, const T* x, const T* weight,
                        const Normalizer<Acc<T>>* normalizers, const Pair<Acc<T>>* plane_sums,
                        T* dx, Planes planes) {
  const Chunk chunk(planes);
  if (chunk.length == 0) return;
  if (plane_sums == nullptr) {
    const Held<T, V> held(dy, chunk);
    const Normalizer<Acc<T>> normalize = normalizers[chunk.plane];
    const Acc<T> gain = of_channel(weight, chunk, 1);
    held.write(dx, chunk,
               [&](int slot, int i) { return carried_back(held.at[slot][i], gain, normalize); });
  } else {
    const Backward<T, V> held(dy, x, normalizers, chunk);
    held.write(dx, chunk, of_channel(weight, chunk, 1), plane_sums[chunk.plane], planes);
  }
}
