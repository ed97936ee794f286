// The losses that compare each element with its own target, and their gradients.
#include "elementwise.cuh"
#include "functions.cuh"

enum Loss { L1, MSE, SMOOTH_L1, BCE, BCE_WITH_LOGITS, KL_DIV, KL_DIV_LOG_TARGET };

constexpr double LEAST_LOGARITHM = -100, LEAST_VARIANCE = 1e-12;

enum Weighting { UNWEIGHTED, WEIGHTED };
enum Gradients { OF_INPUT, OF_BOTH };

template <class T, int V> __device__ __forceinline__ Held<T, V> ones() {
  Held<T, V> held;
#pragma unroll
  for (int k = 0; k < PACKS; ++k) held.set(k, [](int) { return narrow<T>(1.0f); });
  return held;
}

// A thread's share of a factor, which is 1 if there is none.
template <class T, int V>
__device__ __forceinline__ Held<T, V> read_factor(const Share<V>& share, const T* array,
                                                  int moves) {
  return array == nullptr ? ones<T, V>() : read(share, array, moves);
}

template <class A> __device__ __forceinline__ A smooth_l1(A gap, A beta) {
  return gap < beta ? gap * (gap * reciprocal(2 * beta)) : gap - beta / 2;
}

template <class A> __device__ __forceinline__ A binary_cross_entropy(A x, A t) {
  const A least = LEAST_LOGARITHM;
  return (t - 1) * at_least(log1p(-x), least) - t * at_least(log(x), least);
}

// softplus(x) and softplus(-x) share their logarithm.
template <class A> __device__ __forceinline__ A logit_loss(A x, A t, A pos_weight) {
  const A logarithm = log1p_of_fraction(quick_exp(-fabs(x)));
  return (1 - t) * (fmax(x, A(0)) + logarithm) + pos_weight * t * (fmax(-x, A(0)) + logarithm);
}

template <class A> __device__ __forceinline__ A sign_of_gap(A x, A t) {
  return x > t ? A(1) : x < t ? A(-1) : A(0);
}

// Either `y` gets the losses, or else each block gives their sum to `sums`.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 3)
    elementwise_loss(T* y, double* sums, const T* x, const T* target, const T* weight,
                     const T* pos_weight, long long count, int moves, int kind, double beta,
                     int weighting) {
  using A = Acc<T>;
  const Share<V> share(count);
  const Held<T, V> inputs = read(share, x, moves), targets = read(share, target, moves);
  Held<T, V> weights, positives = ones<T, V>();
  switch (weighting) {
    case WEIGHTED:
      weights = read_factor(share, weight, moves);
      positives = read_factor(share, pos_weight, moves);
  }
  const A b = beta;
  Computed<A, V> losses;
  const auto each = [&](auto formula) { losses.set(formula, inputs, targets); };
  switch (kind) {
    case L1: each([](A x, A t) { return fabs(x - t); }); break;
    case MSE: each([](A x, A t) { return (x - t) * (x - t); }); break;
    case SMOOTH_L1: each([=](A x, A t) { return smooth_l1(fabs(x - t), b); }); break;
    case BCE: each([](A x, A t) { return binary_cross_entropy(x, t); }); break;
    case BCE_WITH_LOGITS:
      losses.set([](A x, A t, A p) { return logit_loss(x, t, p); }, inputs, targets, positives);
      break;
    case KL_DIV: each([](A x, A t) { return t > 0 ? t * (log(t) - x) : A(0); }); break;
    case KL_DIV_LOG_TARGET: each([](A x, A t) { return exp(t) * (t - x); }); break;
  }
  switch (weighting) {
    case WEIGHTED: losses.set([](A loss, A weight) { return loss * weight; }, losses, weights);
  }
  if (y != nullptr) return write(share, y, losses);

  double sum = 0;
#pragma unroll
  for (int k = 0; k < PACKS; ++k) {
    if (!share.has(k)) break;
    switch (share.allowed(WHOLE_PACKS)) {
      case SINGLY:
        sum += sum_of<V>([&](int i) { return share.has(k, i) ? losses(k, i) : 0; });
        break;
      default: sum += sum_of<V>([&](int i) { return losses(k, i); });
    }
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// One of `dy` and `dtotal` is given. The second is the one gradient of a reduced loss, which
// `scale` divides among its terms. Here `dy` counts as a weight.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 2)
    elementwise_loss_backward(T* dx, T* dtarget, const T* dy, const T* dtotal, const T* x,
                              const T* target, const T* weight, const T* pos_weight,
                              long long count, int moves, int kind, double beta, double scale,
                              int weighting, int wanted) {
  using A = Acc<T>;
  const Share<V> share(count);
  const Held<T, V> inputs = read(share, x, moves), targets = read(share, target, moves);
  Held<T, V> weights = ones<T, V>(), positives = weights, gradients = weights;
  switch (weighting) {
    case WEIGHTED:
      weights = read_factor(share, weight, moves);
      positives = read_factor(share, pos_weight, moves);
      gradients = read_factor(share, dy, moves);
  }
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

  const auto find_target_slopes = [&] {
    switch (kind) {
      case L1:
      case MSE:
      case SMOOTH_L1: return slopes.set([](A along_x) { return -along_x; }, slopes);
      case BCE: return each([](A x, A t) { return log1p(-x) - log(x); });
      case BCE_WITH_LOGITS:
        return slopes.set([](A x, A p) { return p * softplus(-x) - softplus(x); }, inputs,
                          positives);
      case KL_DIV: return each([](A x, A t) { return t > 0 ? log(t) + 1 - x : A(0); });
      case KL_DIV_LOG_TARGET: return each([](A x, A t) { return exp(t) * (t + 1 - x); });
    }
  };
  switch (wanted) {
    case OF_BOTH: find_target_slopes(), write_gradients(dtarget);
  }
}
