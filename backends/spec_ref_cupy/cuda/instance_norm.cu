// Instance normalisation of (N, C, L), forward and backward.
//
// A group of threads holds one chunk of a plane in registers: part of a warp for a small plane, a
// block for a larger one. If the plane is a single chunk, the `resident` kernels read it once and
// do everything. A longer plane takes three steps: sums per chunk, a merge, and `apply`.
// V is the elements per access: 16 bytes' worth, or fewer where planes are not aligned to that.
#include "instance_norm.cuh"
#include "plane_chunks.cuh"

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
  if (__any_sync(WHOLE_WARP, is_extreme<T>(chunk, measured, eps))) {
    measured = measure_again(x, chunk, true);
  }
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
    blend(running_mean[blockIdx.x], of_batch.first / batch, momentum);
    blend(running_variance[blockIdx.x], unbiased, momentum);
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

// `sums` is null unless the parameters need gradients.
template <class T, int V, int LANES>
__global__ void __launch_bounds__(NORM_BLOCK, BACKWARD_BLOCKS<T, V>)
    norm_backward_resident(const T* dy, const T* x, const T* weight,
                           const Normalizer<Acc<T>>* normalizers, T* dx, Pair<Acc<T>>* sums,
                           Planes planes) {
  const Chunk chunk(planes, true, LANES);
  const Backward<T, V, LANES> held(dy, x, normalizers, chunk);
  const Acc<T> gain = of_channel(weight, chunk, 1);
  const Pair<Acc<T>> plane_sums = chunk.sum(held.own_sums());
  if (sums != nullptr && chunk.leads()) sums[chunk.plane] = plane_sums;
  held.write(dx, chunk, gain, plane_sums, planes);
}

template <class T, int V>
__global__ void __launch_bounds__(NORM_BLOCK)
    norm_chunk_sums(const T* dy, const T* x, const Normalizer<Acc<T>>* normalizers,
                    Pair<Acc<T>>* sums, Planes planes) {
  const Chunk chunk(planes);
  const Pair<Acc<T>> chunk_sums = chunk.sum(Backward<T, V>(dy, x, normalizers, chunk).own_sums());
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
                        T* dx, Planes planes, int weighs_first) {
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
    const Acc<T> gain = of_channel(weight, chunk, 1);
    held.write(dx, chunk, gain, plane_sums[chunk.plane], planes, weighs_first);
  }
}
