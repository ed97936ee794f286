// The losses that compare each element with its own target, and their gradients.
#include "elementwise.cuh"
#include "functions.cuh"

enum Loss { L1, MSE, SMOOTH_L1, BCE, BCE_WITH_LOGITS, KL_DIV, KL_DIV_LOG_TARGET };

constexpr double LEAST_LOGARITHM = -100, LEAST_VARIANCE = 1e-12;

// A thread's share of a weight, which is 1 if there is none.
template <class T, int V> struct Weights {
  Held<T, V> held;
  bool is_given;

  __device__ __forceinline__ Weights(const Share<V>& share, const T* array, int moves)
      : held(read_if_given(share, array, moves)), is_given(array != nullptr) {}
  __device__ __forceinline__ Acc<T> operator()(int k, int i) const {
    return is_given ? held(k, i) : 1;
  }
};

template <class A> __device__ __forceinline__ A smooth_l1(A gap, A beta) {
  return gap < beta ? gap * (gap * reciprocal(2 * beta)) : gap - beta / 2;
}

template <class A> __device__ __forceinline__ A binary_cross_entropy(A x, A t) {
  const A least = LEAST_LOGARITHM;
  return (t - 1) * at_least(log1p(-x), least) - t * at_least(log(x), least);
}

template <class A> __device__ __forceinline__ A sign_of_gap(A x, A t) {
  return x > t ? A(1) : x < t ? A(-1) : A(0);
}

// Either `y` gets the losses, or else each block gives their sum to `sums`.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 3)
    elementwise_loss(T* y, double* sums, const T* x, const T* target, const T* weight,
                     const T* pos_weight, long long count, int moves, int kind, double beta) {
  using A = Acc<T>;
  const Share<V> share(count);
  const Held<T, V> inputs = read(share, x, moves), targets = read(share, target, moves);
  const Weights<T, V> weights(share, weight, moves), positives(share, pos_weight, moves);
  const A b = beta;
  Computed<A, V> losses;
  const auto each = [&](auto formula) { losses.set(formula, inputs, targets); };
  switch (kind) {
    case L1: each([](A x, A t) { return fabs(x - t); }); break;
    case MSE: each([](A x, A t) { return (x - t) * (x - t); }); break;
    case SMOOTH_L1: each([=](A x, A t) { return smooth_l1(fabs(x - t), b); }); break;
    case BCE: each([](A x, A t) { return binary_cross_entropy(x, t); }); break;
    case BCE_WITH_LOGITS:
      losses.set([](A x, A t, A p) { return (1 - t) * softplus(x) + p * t * softplus(-x); }, inputs,
                 targets, positives);
      break;
    case KL_DIV: each([](A x, A t) { return t > 0 ? t * (log(t) - x) : A(0); }); break;
    case KL_DIV_LOG_TARGET: each([](A x, A t) { return exp(t) * (t - x); }); break;
  }
  losses.set([](A loss, A weight) { return loss * weight; }, losses, weights);
  if (y != nullptr) return write(share, y, losses);

  double sum = 0;
#pragma unroll
  for (int k = 0; k < PACKS; ++k) {
    const int left = least<long long>(share.has(k) ? count - share.start[k] : 0, V);
    sum += sum_of<V>([&](int i) { return double(i < left ? losses(k, i) : A(0)); });
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// One of `dy` and `dtotal` is given. The second is the one gradient of a reduced loss, which
// `scale` divides among its terms. `dtarget` may be null.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 2)
    elementwise_loss_backward(T* dx, T* dtarget, const T* dy, const T* dtotal, const T* x,
                              const T* target, const T* weight, const T* pos_weight,
                              long long count, int moves, int kind, double beta, double scale) {
  using A = Acc<T>;
  const Share<V> share(count);
  const Held<T, V> inputs = read(share, x, moves), targets = read(share, target, moves);
  const Weights<T, V> weights(share, weight, moves), positives(share, pos_weight, moves);
  const Weights<T, V> gradients(share, dy, moves);
  const A b = beta, one = 1, common = dtotal == nullptr ? one : A(widen(*dtotal) * scale);

  Computed<A, V> slopes;
  const auto each = [&](auto formula) { slopes.set(formula, inputs, targets); };
  const auto write_gradients = [&](T* array) {
    Computed<A, V> results;
    results.set([=](A slope, A dy, A weight) { return slope * (dy * common * weight); }, slopes,
                gradients, weights);
    write(share, array, results);
  };
  switch (kind) {
    case L1: each([](A x, A t) { return sign_of_gap(x, t); }); break;
    case MSE: each([](A x, A t) { return 2 * (x - t); }); break;
    case SMOOTH_L1: each([=](A x, A t) { return clip((x - t) * reciprocal(b), -one, one); }); break;
    case BCE:
      each([](A x, A t) { return (x - t) * reciprocal(at_least(x * (1 - x), A(LEAST_VARIANCE))); });
      break;
    case BCE_WITH_LOGITS:
      slopes.set([](A x, A t, A p) { return (1 - t) * sigmoid(x) - p * t * sigmoid(-x); }, inputs,
                 targets, positives);
      break;
    case KL_DIV: each([](A x, A t) { return t > 0 ? -t : A(0); }); break;
    case KL_DIV_LOG_TARGET: each([](A x, A t) { return -exp(t); }); break;
  }
  write_gradients(dx);
  if (dtarget == nullptr) return;

  switch (kind) {
    case L1:
    case MSE:
    case SMOOTH_L1: slopes.set([](A along_x) { return -along_x; }, slopes); break;
    case BCE: each([](A x, A t) { return log1p(-x) - log(x); }); break;
    case BCE_WITH_LOGITS:
      slopes.set([](A x, A p) { return p * softplus(-x) - softplus(x); }, inputs, positives);
      break;
    case KL_DIV: each([](A x, A t) { return t > 0 ? log(t) + 1 - x : A(0); }); break;
    case KL_DIV_LOG_TARGET: each([](A x, A t) { return exp(t) * (t + 1 - x); }); break;
  }
  write_gradients(dtarget);
}
