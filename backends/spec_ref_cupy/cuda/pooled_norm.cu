// Batch and group normalisation of (N, C, L), as an instance norm whose planes pool their sums.
//
// A pool is one channel's planes in all samples, or one group's planes in one sample. If a block
// can hold a pool, with a row of threads for each channel, the `resident` kernels read it once and do
// everything. Otherwise the merges here stand between the instance norm's own two passes.
#include "instance_norm.cuh"
#include "plane_chunks.cuh"

constexpr int POOL_BLOCK = 1024;  // of the forward pass, which holds only one tensor

struct Pools {
  long long count;
  long long size;     // the planes of each
  long long spacing;  // planes from the start of one pool to that of the next
  long long pitch;    // planes from one member of a pool to the next
};

__device__ __forceinline__ long long plane_of(const Pools& pools, long long pool, long long member) {
  return pool * pools.spacing + member * pools.pitch;
}

template <class Value>
__device__ __forceinline__ void give_to_members(Value* of_planes, const Pools& pools, long long pool,
                                                Value value, int lane = threadIdx.x,
                                                int lanes = blockDim.x) {
#pragma unroll 1
  for (long long member = lane; member < pools.size; member += lanes) {
    of_planes[plane_of(pools, pool, member)] = value;
  }
}

// How a resident block holds its pool. Each of `rows` takes `planes.chunk_length` values.
struct Runs {
  int rows;
  unsigned gap;    // elements between two planes of one row
  Divisor length;  // of a plane
};

// One channel of the block's pool: a plane of a group norm, or all of a batch norm's, which even
// when small then keep every thread busy. The rows that only fill the last warp are past the end.
struct Member : Chunk {
  Runs runs;
  int values;

  __device__ __forceinline__ Member(const Planes& planes, const Pools& pools, const Runs& runs)
      : Chunk(planes, true, 0,
              threadIdx.y < runs.rows ? plane_of(pools, blockIdx.x, threadIdx.y) : planes.count),
        runs(runs), values(runs.rows * planes.chunk_length) {}

  template <class U> __device__ __forceinline__ U* past_gaps(U* element, int position) const {
    divide(position, runs.length);
    return row_at(element, position, runs.gap);
  }

  __device__ __forceinline__ int count() const { return values; }

  template <class Value> __device__ __forceinline__ Value sum(Value value) const {
    return block_sum(value);
  }
};

// One thread of a pool calls this.
template <class T>
__device__ __noinline__ void track(T& mean, T& variance, Moments batch, double count,
                                   double momentum) {
  blend(mean, batch.mean, momentum);
  blend(variance, batch.variance * (count / (count - 1)), momentum);
}

// The running statistics may be null.
template <class T, int V>
__global__ void __launch_bounds__(POOL_BLOCK, 1)
    pool_forward_resident(const T* x, const T* weight, const T* bias, T* y,
                          Normalizer<Acc<T>>* normalizers, T* running_mean, T* running_variance,
                          Planes planes, Pools pools, Runs runs, double eps, double momentum) {
  const Member member(planes, pools, runs);
  const Held<T, V> held(x, member);
  const Affine<T> affine(weight, bias, member);
  Moments measured = measure(held, member);
  auto normalize = make_normalizer<Acc<T>>(measured, eps, true);
  write_output(y, held, member, normalize, affine);
  if (is_extreme<T>(member, measured, eps)) {
    measured = normalize_again<T, V>(x, y, normalizers, nullptr, member, affine, eps, true);
    normalize = make_normalizer<Acc<T>>(measured, eps);
    __syncthreads();  // Other threads write the same normalizers again.
  }
  const int threads = blockDim.x * blockDim.y, thread = threadIdx.y * blockDim.x + threadIdx.x;
  give_to_members(normalizers, pools, blockIdx.x, normalize, thread, threads);
  if (running_mean != nullptr && thread == 0) {
    track(running_mean[blockIdx.x], running_variance[blockIdx.x], measured, member.count(),
          momentum);
  }
}

// A batch norm's sums are its parameters' gradients. A group norm `weighs_first`, and leaves in
// `sums` those of each warp of each plane, for `pool_merge_sums`. All three may be null.
template <class T, int V>
__global__ void __launch_bounds__(NORM_BLOCK, BACKWARD_BLOCKS<T, V>)
    pool_backward_resident(const T* dy, const T* x, const T* weight,
                           const Normalizer<Acc<T>>* normalizers, T* dx, Pair<Acc<T>>* sums,
                           T* dweight, T* dbias, Planes planes, Pools pools, Runs runs,
                           int weighs_first) {
  using A = Acc<T>;
  const Member member(planes, pools, runs);
  const Backward<T, V> held(dy, x, normalizers, member);
  const A gain = of_channel(weight, member, 1);
  const Pair<A> own = held.own_sums();
  if (sums != nullptr) {
    const Pair<A> of_warp = reduce(own, least(member.lanes, WARP), Pair<A>{}, Add{});
    const long long first = member.plane * ((member.lanes + WARP - 1) / WARP);
    if (threadIdx.x % WARP == 0 && member.length > 0) sums[first + threadIdx.x / WARP] = of_warp;
  }
  // A thread without elements must add nothing, even if the weight is not finite.
  const A factor = weighs_first && held.dy.slots > 0 ? gain : 1;
  const Pair<A> total = member.sum(Pair<A>{own.first * factor, own.second * factor});
  if (dweight != nullptr && threadIdx.x == 0 && threadIdx.y == 0) {
    dbias[blockIdx.x] = narrow<T>(total.first);
    dweight[blockIdx.x] = narrow<T>(total.second);
  }
  held.write(dx, member, gain, total, planes, weighs_first);
}

// In the merges a group takes a pool, and a thread takes some of its planes' chunks. A group past
// the end has none, but still joins the sums.
template <class Visit>
__device__ __forceinline__ void each_chunk(const Planes& planes, const Pools& pools, Visit visit) {
  const long long pool = group_in_grid();
  const long long chunks = pool < pools.count ? pools.size * planes.chunks.value : 0;
  for (long long own = threadIdx.x; own < chunks; own += blockDim.x) {
    long long member = own;
    const int chunk = static_cast<int>(divide(member, planes.chunks));
    const long long plane = plane_of(pools, pool, member);
    visit(plane * planes.chunks.value + chunk, plane, chunk);
  }
}

// Gives each plane its pool's normalizer. The running statistics may be null.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    pool_merge_moments(const Moments* moments, Normalizer<Acc<T>>* normalizers, T* running_mean,
                       T* running_variance, Planes planes, Pools pools, double eps, double momentum,
                       int centred) {
  const long long pool = group_in_grid();
  const bool exists = pool < pools.count;
  const double count = double(pools.size) * planes.length;
  // Measured from the first chunk's mean, the terms are small and a constant pool is exact.
  const double origin = exists ? moments[plane_of(pools, pool, 0) * planes.chunks.value].mean : 0.0;
  LongSum<T> sum, squares;
  each_chunk(planes, pools, [&](long long number, long long, int chunk) {
    sum += (moments[number].mean - origin) * length_of_chunk(planes, chunk);
  });
  const double mean = centred ? origin + group_sum(sum.value()) / count : 0.0;
  each_chunk(planes, pools, [&](long long number, long long, int chunk) {
    const Moments part = moments[number];
    const double apart = part.mean - mean;
    squares += (part.variance + apart * apart) * length_of_chunk(planes, chunk);
  });
  const Moments merged = {mean, group_sum(squares.value()) / count};
  if (!exists) return;
  give_to_members(normalizers, pools, pool, make_normalizer<Acc<T>>(merged, eps));
  if (running_mean != nullptr && threadIdx.x == 0) {
    track(running_mean[pool], running_variance[pool], merged, count, momentum);
  }
}

// Adds up each pool's sums, each times its channel's weight, into `plane_sums` for all of its
// planes, and into the parameters' gradients. All but `sums` may be null.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    pool_merge_sums(const Pair<Acc<T>>* sums, const T* weight, Pair<Acc<T>>* plane_sums, T* dweight,
                    T* dbias, Planes planes, Pools pools, int centred) {
  using A = Acc<T>;
  LongSum<T> of_dy, of_dy_u;
  each_chunk(planes, pools, [&](long long number, long long plane, int) {
    const Pair<A> part = sums[number];
    const double gain = weight == nullptr ? A(1) : widen(weight[divide(plane, planes.channels)]);
    of_dy += part.first * gain, of_dy_u += part.second * gain;
  });
  const Pair<double> total = group_sum(Pair<double>{of_dy.value(), of_dy_u.value()});
  const long long pool = group_in_grid();
  if (pool >= pools.count) return;
  if (plane_sums != nullptr) {
    const Pair<A> of_pool = {centred ? A(total.first) : 0, A(total.second)};
    give_to_members(plane_sums, pools, pool, of_pool);
  }
  if (dweight != nullptr && threadIdx.x == 0) {
    dbias[pool] = narrow<T>(total.first);
    dweight[pool] = narrow<T>(total.second);
  }
}
