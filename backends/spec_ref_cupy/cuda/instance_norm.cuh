// What the norms' kernels share, in both layouts.

struct Planes {
  long long count;
  long long length;
  Divisor channels;
  Divisor chunks;  // per plane
  int chunk_length;
  double inverse_length;
};

struct Moments { double mean, variance; };

// x is first multiplied by `scale`, a power of two that is 1 but for extreme planes in float. Their
// differences and inverse deviation could otherwise overflow, or be flushed to 0 as subnormals.
template <class A> struct Normalizer {
  A scale, scaled_mean, inverse_scaled_deviation;
  __device__ __forceinline__ A operator()(A x) const {
    return (x * scale - scaled_mean) * inverse_scaled_deviation;
  }
};

__device__ __forceinline__ bool suits_float(double variance) {
  return variance > 1e-30 && variance < 1e30;
}

template <class A>
__device__ __noinline__ Normalizer<A> extreme_normalizer(double mean, double variance) {
  const double scale = variance > 1 ? 0x1p-8 : fabs(mean) < 1e10 ? 0x1p48 : 1;
  return {A(scale), A(mean * scale), A(rsqrt(variance * scale * scale))};
}

template <class A>
__device__ __forceinline__ Normalizer<A> make_normalizer(Moments moments, double eps,
                                                         bool in_float = false) {
  const double variance = moments.variance + eps;
  if (sizeof(A) == sizeof(double)) return {1, A(moments.mean), A(1.0 / sqrt(variance))};
  if (in_float || suits_float(variance)) return {1, A(moments.mean), A(rsqrtf(float(variance)))};
  return extreme_normalizer<A>(moments.mean, variance);
}

__device__ __forceinline__ int length_of_chunk(const Planes& planes, int chunk) {
  const long long rest = planes.length - static_cast<long long>(chunk) * planes.chunk_length;
  return static_cast<int>(least<long long>(rest, planes.chunk_length));
}

template <class W> __device__ __forceinline__ void add_deviation(Pair<W>& sums, W deviation) {
  sums.first += deviation;
  sums.second += deviation * deviation;
}

// From the sums of the deviations and of their squares. The first measures the rough mean's
// rounding error, so a large mean costs no accuracy and a constant plane has variance 0.
template <class W>
__device__ __forceinline__ Moments moments_about(W rough_mean, Pair<W> sums, W share) {
  const W error = sums.first * share;
  const W variance = sums.second * share - error * error;
  return {double(rough_mean) + error, variance < 0 ? W(0) : variance};
}

template <class T>
__device__ __forceinline__ void blend(T& running, double of_batch, double momentum) {
  running = narrow<T>((1 - momentum) * widen(running) + momentum * of_batch);
}

// What multiplies dy before its means are taken off, and what after. The weight must come first
// where those means run over several channels.
template <class A> struct Gains { A first, last; };

template <class A> __device__ __forceinline__ Gains<A> gains_of(A weight, bool weighs_first) {
  return {weighs_first ? weight : 1, weighs_first ? 1 : weight};
}

// Takes the gradient of a plane's normalised values to that of x.
template <class A>
__device__ __forceinline__ A carried_back(A gradient, A weight, Normalizer<A> by) {
  return gradient * (weight * by.inverse_scaled_deviation) * by.scale;
}
