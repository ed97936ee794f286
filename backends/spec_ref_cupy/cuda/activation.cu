// The activations, and their gradients. Each is one case of each of the two switches.
#include "elementwise.cuh"
#include "functions.cuh"

enum Activation {
  RELU, LEAKY_RELU, SQUARE_RELU, THRESHOLD, HARDTANH, HARDSHRINK, SOFTSHRINK, HARDSIGMOID,
  HARDSWISH, ELU, CELU, SELU, SIGMOID, TANH, SOFTSIGN, SOFTPLUS, LOGSIGMOID, SILU, QUICK_GELU,
  GELU, GELU_TANH, MISH,
};

constexpr double SELU_SCALE = 1.0507009873554805, SELU_LIMIT = SELU_SCALE * 1.6732632423543772;
constexpr double QUICK_GELU_SCALE = 1.702;
constexpr double GELU_SCALE = 1.5957691216057308, GELU_CUBIC = GELU_SCALE * 0.044715;
constexpr double ROOT_OF_HALF = 0.7071067811865476, NORMAL_PEAK = 0.3989422804014327;

// The factor decays faster than x grows, so the limit at an infinity is 0.
template <class A> __device__ __forceinline__ A times(A x, A factor) {
  return factor == 0 ? A(0) : x * factor;
}

// Exactly 0 at -3, and 1 at 3.
template <class A> __device__ __forceinline__ A hardsigmoid(A x) {
  return clip((x + 3) * A(1.0 / 6), A(0), A(1));
}

// The reciprocal would be subnormal for the largest x.
template <class A> __device__ __forceinline__ A softsign(A x) {
  x = clip(x, A(-1e30), A(1e30));
  return x * reciprocal(1 + fabs(x));
}

template <class A> __device__ __forceinline__ A square(A x) { return x * x; }

template <class A> __device__ __forceinline__ A softplus_below(A x, A steepness, A threshold) {
  const A smooth = softplus(steepness * x) * reciprocal(steepness);
  return steepness * x > threshold ? x : smooth;
}

template <class A> __device__ __forceinline__ A silu_slope(A x) {
  return sigmoid(x) + times(x, sigmoid_slope(x));
}

// The share of a normal distribution below x. The polynomial is a minimax fit to the logarithm of
// a tail, which it gives to within 6e-8 in half the instructions of erf. It falls without end.
__device__ __forceinline__ float normal_share(float x) {
  const float tail = exp2(polynomial(fabs(x), -1.0, -1.1511075, -0.45918024, -0.052603055,
                                     0.007247614, -2.9876857e-4, -1.1154173e-4, 2.231205e-5,
                                     -1.3219891e-6));
  return x > 0 ? 1 - tail : tail;
}
__device__ __forceinline__ double normal_share(double x) { return erfc(-x * ROOT_OF_HALF) / 2; }

// exp(x) - 1, by its series where that would cancel.
__device__ __forceinline__ float quick_expm1(float x) {
  const float series = x * polynomial(x, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720);
  return fabs(x) < 0.25f ? series : quick_exp(x) - 1;
}
__device__ __forceinline__ double quick_expm1(double x) { return expm1(x); }

template <class A> __device__ __forceinline__ A elu(A x, A slope, A limit, A rate) {
  const A below = limit * quick_expm1(x * rate);
  return x > 0 ? slope * x : below;
}

template <class A> __device__ __forceinline__ A gelu_slope(A x) {
  return normal_share(x) + x * A(NORMAL_PEAK) * quick_exp(A(-0.5) * x * x);
}

// (1 + tanh(z)) / 2 is the sigmoid of 2 z, and this is that of GELU's tanh form.
template <class A> __device__ __forceinline__ A cubic(A x) {
  return x * polynomial(x * x, GELU_SCALE, GELU_CUBIC);
}

template <class A> __device__ __forceinline__ A gelu_tanh_slope(A x) {
  const A steepness = x * polynomial(x * x, GELU_SCALE, 3 * GELU_CUBIC);
  return sigmoid(cubic(x)) + times(steepness, sigmoid_slope(cubic(x)));
}

// With e = exp(x) and n = e (e + 2), tanh(softplus(x)) is n / (n + 2). Past 40 it is 1.
template <class A> struct MishGate {
  A x, e, share;

  __device__ __forceinline__ MishGate(A input)
      : x(at_most(input, A(40))), e(quick_exp(x)), share(reciprocal(e * (e + 2) + 2)) {}
  __device__ __forceinline__ A value() const { return e * (e + 2) * share; }
  __device__ __forceinline__ A slope() const {
    return value() + x * (4 * e * share) * ((e + 1) * share);
  }
};

template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 4)
    activation(T* y, const T* x, long long count, int moves, int function, double alpha,
               double beta) {
  using A = Acc<T>;
  const Share<V> share(count);
  const Held<T, V> inputs = read(share, x, moves);
  const A a = alpha, b = beta, zero = 0, one = 1;
  Computed<A, V> results;
  const auto each = [&](auto formula) { results.set(formula, inputs); };
  switch (function) {
    case RELU: each([=](A x) { return at_least(x, zero); }); break;
    case LEAKY_RELU: each([=](A x) { return x > 0 ? x : a * x; }); break;
    case SQUARE_RELU: each([=](A x) { return square(at_least(x, zero)); }); break;
    case THRESHOLD: each([=](A x) { return x <= a ? b : x; }); break;
    case HARDTANH: each([=](A x) { return clip(x, a, b); }); break;
    case HARDSHRINK: each([=](A x) { return fabs(x) <= a ? zero : x; }); break;
    case SOFTSHRINK: each([=](A x) { return x - clip(x, -a, a); }); break;
    case HARDSIGMOID: each([=](A x) { return hardsigmoid(x); }); break;
    case HARDSWISH: each([=](A x) { return times(x, hardsigmoid(x)); }); break;
    case ELU: each([=](A x) { return elu(x, one, a, one); }); break;
    case CELU: each([=](A x) { return elu(x, one, a, reciprocal(a)); }); break;
    case SELU: each([=](A x) { return elu(x, A(SELU_SCALE), A(SELU_LIMIT), one); }); break;
    case SIGMOID: each([=](A x) { return sigmoid(x); }); break;
    case TANH: each([=](A x) { return tanh(x); }); break;
    case SOFTSIGN: each([=](A x) { return softsign(x); }); break;
    case SOFTPLUS: each([=](A x) { return softplus_below(x, a, b); }); break;
    case LOGSIGMOID: each([=](A x) { return -softplus(-x); }); break;
    case SILU: each([=](A x) { return times(x, sigmoid(x)); }); break;
    case QUICK_GELU: each([=](A x) { return times(x, sigmoid(A(QUICK_GELU_SCALE) * x)); }); break;
    case GELU: each([=](A x) { return x * normal_share(x); }); break;
    case GELU_TANH: each([=](A x) { return times(x, sigmoid(cubic(x))); }); break;
    case MISH: each([=](A x) { return times(x, MishGate<A>(x).value()); }); break;
  }
  write(share, y, results);
}

// For RELU, x may as well be the result.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 4)
    activation_backward(T* dx, const T* dy, const T* x, long long count, int moves, int function,
                        double alpha, double beta) {
  using A = Acc<T>;
  const Share<V> share(count);
  const Held<T, V> gradients = read(share, dy, moves), inputs = read(share, x, moves);
  const A a = alpha, b = beta, zero = 0, one = 1;
  Computed<A, V> results;
  const auto scale = [&](auto slope) {
    results.set([=](A dy, A x) { return dy * slope(x); }, gradients, inputs);
  };
  const auto pass = [&](auto is_sloped) {
    results.set([=](A dy, A x) { return is_sloped(x) ? dy : zero; }, gradients, inputs);
  };
  switch (function) {
    case RELU: pass([=](A x) { return x > 0; }); break;
    case LEAKY_RELU: scale([=](A x) { return x > 0 ? one : a; }); break;
    case SQUARE_RELU: scale([=](A x) { return 2 * at_least(x, zero); }); break;
    case THRESHOLD: pass([=](A x) { return x > a; }); break;
    case HARDTANH: pass([=](A x) { return a < x && x < b; }); break;
    case HARDSHRINK:
    case SOFTSHRINK: pass([=](A x) { return fabs(x) > a; }); break;
    case HARDSIGMOID: scale([=](A x) { return fabs(x) < 3 ? A(1.0 / 6) : zero; }); break;
    case HARDSWISH:
      scale([=](A x) { return x <= -3 ? zero : x < 3 ? x * A(1.0 / 3) + A(0.5) : one; });
      break;
    case ELU: scale([=](A x) { return x > 0 ? one : a * quick_exp(x); }); break;
    case CELU: scale([=](A x) { return x > 0 ? one : quick_exp(x * reciprocal(a)); }); break;
    case SELU:
      scale([=](A x) { return x > 0 ? A(SELU_SCALE) : A(SELU_LIMIT) * quick_exp(x); });
      break;
    case SIGMOID: scale([=](A x) { return sigmoid_slope(x); }); break;
    case TANH: scale([=](A x) { return 4 * sigmoid_slope(2 * x); }); break;
    case SOFTSIGN: scale([=](A x) { return square(reciprocal(1 + fabs(x))); }); break;
    case SOFTPLUS: scale([=](A x) { return a * x > b ? one : sigmoid(a * x); }); break;
    case LOGSIGMOID: scale([=](A x) { return sigmoid(-x); }); break;
    case SILU: scale([=](A x) { return silu_slope(x); }); break;
    case QUICK_GELU: scale([=](A x) { return silu_slope(A(QUICK_GELU_SCALE) * x); }); break;
    case GELU: scale([=](A x) { return gelu_slope(x); }); break;
    case GELU_TANH: scale([=](A x) { return gelu_tanh_slope(x); }); break;
    case MISH: scale([=](A x) { return MishGate<A>(x).slope(); }); break;
  }
  write(share, dx, results);
}
