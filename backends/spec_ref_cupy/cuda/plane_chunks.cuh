// Holding a chunk of a contiguous plane in registers, for all of the norms. Include
// instance_norm.cuh first.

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
// still joins the reductions, since it may share a warp with one that does. Below, a Part is a
// Chunk, or a kind of one with its own `past_gaps`, `count` and `sum`.
struct Chunk {
  long long number, plane, channel, offset;
  int length, lanes;
  bool is_first;

  // A resident kernel gives its LANES, and its planes have one chunk each.
  __device__ __forceinline__ explicit Chunk(const Planes& planes, bool is_resident = false,
                                            int fixed_lanes = 0, long long own = group_in_grid())
      : lanes(fixed_lanes ? fixed_lanes : blockDim.x) {
    plane = number = own;
    const int chunk = is_resident ? 0 : static_cast<int>(divide(plane, planes.chunks));
    long long sample = plane;
    channel = divide(sample, planes.channels);
    is_first = chunk == 0;
    offset = plane * planes.length + static_cast<long long>(chunk) * planes.chunk_length;
    length = is_resident ? planes.chunk_length : length_of_chunk(planes, chunk);
    if (plane >= planes.count) length = 0;
  }

  __device__ __forceinline__ bool leads() const { return threadIdx.x == 0 && length > 0; }

  // Where an element lies, given where it would if the chunk were in one piece, as this one is.
  template <class U> __device__ __forceinline__ U* past_gaps(U* element, int position) const {
    return element;
  }

  // The values that `sum` runs over.
  __device__ __forceinline__ int count() const { return length; }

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

  template <class Part>
  __device__ __forceinline__ Held(const T* tensor, const Part& chunk)
      : slots((chunk.length / V + chunk.lanes - 1 - threadIdx.x) / chunk.lanes) {
    tensor += chunk.offset + threadIdx.x * V;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot, tensor = next_slot(tensor)) {
      if (slot < slots) at[slot] = fetch<V>(chunk.past_gaps(tensor, position(slot, chunk)));
    }
  }

  static __device__ __forceinline__ int position(int slot, const Chunk& chunk) {
    return (slot * chunk.lanes + threadIdx.x) * V;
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

  template <class Part, class Compute>
  __device__ __forceinline__ void write(T* tensor, const Part& chunk, Compute compute) const {
    tensor += chunk.offset + threadIdx.x * V;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
      if (slot >= slots) break;
      Acc<T> results[V];
#pragma unroll
      for (int i = 0; i < V; ++i) results[i] = compute(slot, i);
      store_rounded(chunk.past_gaps(tensor, position(slot, chunk)), results);
      tensor = next_slot(tensor);
    }
  }
};

// The mean, then the variance about it, in precision W. Unless `centred`, the mean is taken as 0.
template <class W, class Part, class Each>
__device__ __forceinline__ Moments moments_in(const Part& chunk, bool centred, Each each) {
  const W share = W(1) / chunk.count();
  W rough_mean = 0;
  if (centred) {
    each([&](W value) { rough_mean += value; });
    rough_mean = chunk.sum(rough_mean) * share;
  }

  Pair<W> sums = {};
  each([&](W value) { add_deviation(sums, value - rough_mean); });
  if (!centred) sums.first = 0;
  return moments_about(rough_mean, chunk.sum(sums), share);
}

template <class T, int V, int LANES, class Part>
__device__ __forceinline__ Moments measure(const Held<T, V, LANES>& held, const Part& chunk,
                                           bool centred = true) {
  return moments_in<Acc<T>>(chunk, centred, [&](auto visit) {
    held.each([&](int slot, int i) { visit(held.at[slot][i]); });
  });
}

// Squares can leave float's range. Such a chunk is measured again in double, and from memory, since
// holding it in double would take twice the registers from every other chunk too.
template <class T, class Part>
__device__ __forceinline__ bool is_extreme(const Part& chunk, Moments moments, double eps) {
  return sizeof(T) < sizeof(double) && chunk.count() > 0 && !suits_float(moments.variance + eps);
}

// A warp's groups must all call this, if one does. The warps of a larger group agree anyway.
template <class T, class Part>
__device__ __forceinline__ Moments measure_in_double(const T* x, const Part& chunk,
                                                     bool centred = true) {
  return moments_in<double>(chunk, centred, [&](auto visit) {
#pragma unroll 1
    for (int at = threadIdx.x; at < chunk.length; at += chunk.lanes) {
      visit(widen(*chunk.past_gaps(x + chunk.offset + at, at)));
    }
  });
}

template <class T>
__device__ __noinline__ Moments measure_again(const T* x, Chunk chunk, bool centred) {
  return measure_in_double(x, chunk, centred);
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

template <class T, int V, int LANES, class Part>
__device__ __forceinline__ void write_output(T* y, const Held<T, V, LANES>& x, const Part& chunk,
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
template <class T, int V, class Part>
__device__ __noinline__ Moments normalize_again(const T* x, T* y, Normalizer<Acc<T>>* normalizers,
                                                Moments* moments, Part chunk, Affine<T> affine,
                                                double eps, bool is_due) {
  const Moments exact = measure_in_double(x, chunk);
  if (!is_due) return exact;
  const auto normalize = make_normalizer<Acc<T>>(exact, eps);
  publish(normalizers, moments, chunk, normalize, exact);
#pragma unroll 1
  for (int own = threadIdx.x * V; own < chunk.length; own += chunk.lanes * V) {
    for (int i = 0; i < V; ++i) {
      const long long at = chunk.past_gaps(x + chunk.offset + own, own) - x + i;
      y[at] = narrow<T>(affine(normalize(widen(x[at]))));
    }
  }
  return exact;
}

// What the backward kernels hold. u is the normalised x.
template <class T, int V, int LANES = 0> struct Backward {
  using A = Acc<T>;
  Held<T, V, LANES> dy, x;
  Normalizer<A> normalize;

  template <class Part>
  __device__ __forceinline__ Backward(const T* gradient, const T* input,
                                      const Normalizer<A>* normalizers, const Part& chunk)
      : dy(gradient, chunk), x(input, chunk), normalize() {
    if (chunk.length > 0) normalize = normalizers[chunk.plane];
  }

  __device__ __forceinline__ A u(int slot, int i) const { return normalize(x.at[slot][i]); }

  // The sums of dy and of dy * u over this thread's elements.
  __device__ __forceinline__ Pair<A> own_sums() const {
    Pair<A> own = {};
    dy.each([&](int slot, int i) {
      own.first += dy.at[slot][i];
      own.second += dy.at[slot][i] * u(slot, i);
    });
    return own;
  }

  template <class Part>
  __device__ __forceinline__ void write(T* dx, const Part& chunk, A weight, Pair<A> plane_sums,
                                        const Planes& planes, bool weighs_first = false) const {
    const Gains<A> gains = gains_of(weight, weighs_first);
    const A share = planes.inverse_length;
    const A mean_dy = plane_sums.first * share, mean_dy_u = plane_sums.second * share;
    dy.write(dx, chunk, [&](int slot, int i) {
      const A of_u = dy.at[slot][i] * gains.first - mean_dy - u(slot, i) * mean_dy_u;
      return carried_back(of_u, gains.last, normalize);
    });
  }
};
