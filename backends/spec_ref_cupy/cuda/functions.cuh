// Functions that activations and losses share. Each keeps a NaN.

// Within two roundings, where a true division would take ten instructions and a branch.
__device__ __forceinline__ float reciprocal(float x) { return __fdividef(1.0f, x); }
__device__ __forceinline__ double reciprocal(double x) { return 1 / x; }

template <class A> __device__ __forceinline__ A at_least(A x, A low) { return x < low ? low : x; }
template <class A> __device__ __forceinline__ A at_most(A x, A high) { return x > high ? high : x; }

template <class A> __device__ __forceinline__ A clip(A x, A low, A high) {
  return at_most(at_least(x, low), high);
}

// c0 + c1 * x + c2 * x * x ...
template <class A, class... Rest>
__device__ __forceinline__ A polynomial(A x, double c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return A(c0);
  else return polynomial(x, rest...) * x + A(c0);
}

// log(1 + x) for x from 0 to 1. It is 2 atanh(s), whose series is short since s is at most 1/3.
__device__ __forceinline__ float log1p_of_fraction(float x) {
  const float s = x * reciprocal(2 + x);
  return s * polynomial(s * s, 2.0, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13);
}
__device__ __forceinline__ double log1p_of_fraction(double x) { return log1p(x); }

// Its error grows with abs(x), by no more than a rounding or two of x would cause.
__device__ __forceinline__ float quick_exp(float x) { return __expf(x); }
__device__ __forceinline__ double quick_exp(double x) { return exp(x); }

template <class A> __device__ __forceinline__ A sigmoid(A x) {
  return reciprocal(1 + quick_exp(-x));
}

template <class A> __device__ __forceinline__ A sigmoid_slope(A x) {
  const A small = quick_exp(-fabs(x)), share = reciprocal(1 + small);
  return small * share * share;
}

template <class A> __device__ __forceinline__ A softplus(A x) {
  return fmax(x, A(0)) + log1p_of_fraction(quick_exp(-fabs(x)));
}
