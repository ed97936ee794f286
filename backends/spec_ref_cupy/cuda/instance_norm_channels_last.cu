// Instance normalisation of (N, L, C), forward and backward.
//
// A block holds a tile in registers: some neighbouring channels, at the positions of one chunk.
// Its threads lie in rows, and each keeps to the same V columns in all of its slots. Few channels
// would not fill a pack, so a row is then several whole positions, and columns share a channel.
//
// If a plane is one chunk, one launch reads it once and does everything. Otherwise the same kernel
// runs twice, to find sums and then to write, with a merge of instance_norm.cu between.
#include "instance_norm.cuh"

constexpr int PACK_SLOTS = 8;
constexpr int SINGLE_SLOTS = 16;
constexpr int RADIX = 8;      // the terms that a thread adds in one step of a block's sum
constexpr int SUM_STEPS = 2;  // before the last one

struct Tiles {
  Divisor across;    // tiles that share a chunk
  Divisor channels;  // of one tile
  long long pitch;   // elements from one row of threads to the next
  int kept[SUM_STEPS];  // the cells that each step of a sum leaves, or 0 if it is not needed
};

// This block's tile, and this thread's part in it. Besides holding elements, the first threads
// each serve one column: they finish its channel's sums, and fetch what belongs to that channel.
template <int V> struct Tile {
  static constexpr int SLOTS = V == 1 ? SINGLE_SLOTS : PACK_SLOTS;
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, cells = blockDim.x * blockDim.y * V;
  long long start, offset, step, channel, plane, number;
  int length, left, channels, own_channel;
  bool is_first, serves, leads;

  __device__ __forceinline__ Tile(const Planes& planes, const Tiles& tiles)
      : channels(static_cast<int>(tiles.channels.value)) {
    int sample = blockIdx.x, repeat = thread;
    const long long first_channel = divide(sample, tiles.across) * tiles.channels.value;
    const int chunk = divide(sample, planes.chunks);
    const long long position = static_cast<long long>(chunk) * planes.chunk_length;
    const long long column = first_channel + threadIdx.x * V;
    is_first = chunk == 0;
    length = length_of_chunk(planes, chunk);
    start = (sample * planes.length + position) * planes.channels.value;
    offset = start + threadIdx.y * tiles.pitch + column;
    step = blockDim.y * tiles.pitch;
    left = column < tiles.pitch ? length * channels - thread * V : 0;

    own_channel = divide(repeat, tiles.channels);
    channel = first_channel + own_channel;
    plane = sample * planes.channels.value + channel;
    number = plane * planes.chunks.value + chunk;
    serves = thread < blockDim.x * V && channel < planes.channels.value;
    leads = serves && thread < channels;
  }

  __device__ __forceinline__ bool has(int slot) const { return slot * cells < left; }

  template <class Visit> __device__ __forceinline__ void each(Visit visit) const {
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
      if (!has(slot)) break;
#pragma unroll
      for (int i = 0; i < V; ++i) visit(slot, i);
    }
  }

  template <class T>
  __device__ __forceinline__ void read(Loaded<T, V> (&held)[SLOTS], const T* tensor) const {
    tensor += offset;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot, tensor += step) {
      if (has(slot)) held[slot] = fetch<V>(tensor);
    }
  }

  template <class T, class Compute>
  __device__ __forceinline__ void write(T* tensor, Compute compute) const {
    tensor += offset;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot, tensor += step) {
      if (!has(slot)) break;
      Acc<T> results[V];
#pragma unroll
      for (int i = 0; i < V; ++i) results[i] = compute(slot, i);
      store_rounded(tensor, results);
    }
  }

  // Adds up all threads' columns by channel, in a fixed order, for the threads that serve.
  template <class Value>
  __device__ __forceinline__ Value sum(const Pack<Value, V>& own, const Tiles& tiles) const {
    __shared__ Pack<Value, V> of_thread[BLOCK];
    Value* terms = reinterpret_cast<Value*>(of_thread);
    int count = cells;
    const auto added = [&](int first, int stride) {
      const Value* own_terms = terms + first;
      const int rest = count - first;
      Value total = *own_terms;
#pragma unroll
      for (int k = 1; k < RADIX; ++k) {
        if (k * stride < rest) total = Add{}(total, own_terms[k * stride]);
      }
      return total;
    };
    of_thread[thread] = own;
    __syncthreads();
#pragma unroll
    for (int k = 0; k < SUM_STEPS; ++k) {
      if (tiles.kept[k] == 0) break;
      if (thread < tiles.kept[k]) terms[thread] = added(thread, tiles.kept[k]);
      count = tiles.kept[k];
      __syncthreads();
    }
    return serves ? added(own_channel, channels) : Value{};
  }

  // Gives each thread the values of those that serve its columns. Each type has cells of its own,
  // so a kernel may do this once for each.
  template <class Value>
  __device__ __forceinline__ void spread(Value value, Value (&of_columns)[V]) const {
    __shared__ __align__(16) Value served[BLOCK];
    if (thread < blockDim.x * V) served[thread] = value;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < V; ++i) of_columns[i] = served[threadIdx.x * V + i];
  }
};

// The mean, then the variance about it.
template <class T, int V, int SLOTS>
__device__ __forceinline__ Moments measure(const Loaded<T, V> (&x)[SLOTS], const Tile<V>& tile,
                                           const Tiles& tiles) {
  using A = Acc<T>;
  const A share = A(1) / tile.length;
  Pack<A, V> sums = {};
  tile.each([&](int slot, int i) { sums.at[i] += x[slot][i]; });
  const A rough_mean = tile.sum(sums, tiles) * share;
  A rough_means[V];
  tile.spread(rough_mean, rough_means);

  Pack<Pair<A>, V> deviations = {};
  tile.each([&](int slot, int i) { add_deviation(deviations.at[i], x[slot][i] - rough_means[i]); });
  return moments_about(rough_mean, tile.sum(deviations, tiles), share);
}

// For a channel whose squares leave float's range. That is rare, so one thread does it alone.
template <class T>
__device__ __noinline__ Moments measure_in_double(const T* x, long long stride, int length) {
  double sum = 0;
#pragma unroll 1
  for (int at = 0; at < length; ++at) sum += widen(x[at * stride]);
  const double rough_mean = sum / length;
  Pair<double> deviations = {};
#pragma unroll 1
  for (int at = 0; at < length; ++at) add_deviation(deviations, widen(x[at * stride]) - rough_mean);
  return moments_about(rough_mean, deviations, 1.0 / length);
}

template <class A> struct Transform { Normalizer<A> normalize; A weight, bias; };

// A plane's statistics are found here if it `measures`, or else are the running ones if there are
// any, or else come from `normalizers`. `moments` and `y` are null where they are not wanted.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 2)
    norm_forward_channels_last(const T* x, const T* weight, const T* bias, const T* running_mean,
                               const T* running_variance, T* y, Normalizer<Acc<T>>* normalizers,
                               Moments* moments, Planes planes, Tiles tiles, double eps,
                               int measures) {
  using A = Acc<T>;
  const Tile<V> tile(planes, tiles);
  Loaded<T, V> held[Tile<V>::SLOTS];
  tile.read(held, x);
  Transform<A> own = {{}, 1, 0};
  if (tile.serves && weight != nullptr) own.weight = widen(weight[tile.channel]);
  if (tile.serves && bias != nullptr) own.bias = widen(bias[tile.channel]);

  Moments found = {};
  if (measures) {
    found = measure(held, tile, tiles);
    if (sizeof(T) < sizeof(double) && tile.serves && !suits_float(found.variance + eps)) {
      found = measure_in_double(x + tile.start + tile.channel, planes.channels.value, tile.length);
    }
    if (tile.leads && moments != nullptr) moments[tile.number] = found;
    if (y == nullptr) return;
  } else if (tile.serves && running_mean != nullptr) {
    found = {widen(running_mean[tile.channel]), widen(running_variance[tile.channel])};
  }
  if (tile.serves && (measures || running_mean != nullptr)) {
    own.normalize = make_normalizer<A>(found, eps);
    if (tile.leads && tile.is_first) normalizers[tile.plane] = own.normalize;
  } else if (tile.serves) {
    own.normalize = normalizers[tile.plane];
  }

  Transform<A> by[V];
  tile.spread(own, by);
  tile.write(y, [&](int slot, int i) {
    return by[i].normalize(held[slot][i]) * by[i].weight + by[i].bias;
  });
}

template <class A> struct Slopes { Gains<A> gains; A mean_dy, mean_dy_u; };

// u is the normalised x. The sums of dy and of dy * u are found here if it `measures`, or else come
// from `plane_sums`. Frozen statistics are constants, so dx needs neither them nor x. `sums` and
// `dx` are null where they are not wanted.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 1)
    norm_backward_channels_last(const T* dy, const T* x, const T* weight,
                                const Normalizer<Acc<T>>* normalizers,
                                const Pair<Acc<T>>* plane_sums, T* dx, Pair<Acc<T>>* sums,
                                Planes planes, Tiles tiles, int measures, int is_frozen,
                                int weighs_first) {
  using A = Acc<T>;
  const Tile<V> tile(planes, tiles);
  Loaded<T, V> gradient[Tile<V>::SLOTS] = {}, input[Tile<V>::SLOTS] = {};
  tile.read(gradient, dy);
  if (measures || !is_frozen) tile.read(input, x);
  const A gain = tile.serves && weight != nullptr ? widen(weight[tile.channel]) : 1;
  Pair<A> totals = {};
  if (tile.serves && plane_sums != nullptr) totals = plane_sums[tile.plane];
  Normalizer<A> normalize[V];
  tile.spread(tile.serves ? normalizers[tile.plane] : Normalizer<A>{}, normalize);

  if (measures) {
    Pack<Pair<A>, V> own = {};
    tile.each([&](int slot, int i) {
      own.at[i].first += gradient[slot][i];
      own.at[i].second += gradient[slot][i] * normalize[i](input[slot][i]);
    });
    totals = tile.sum(own, tiles);
    if (tile.leads && sums != nullptr) sums[tile.number] = totals;
    if (dx == nullptr) return;
  }

  const A share = planes.inverse_length;
  Slopes<A> by[V];
  const Gains<A> gains = gains_of(gain, weighs_first);
  tile.spread(Slopes<A>{gains, totals.first * share, totals.second * share}, by);
  tile.write(dx, [&](int slot, int i) {
    const A g = gradient[slot][i], u = normalize[i](input[slot][i]);
    const A of_u = is_frozen ? g : g * by[i].gains.first - by[i].mean_dy - u * by[i].mean_dy_u;
    return carried_back(of_u, by[i].gains.last, normalize[i]);
  });
}
