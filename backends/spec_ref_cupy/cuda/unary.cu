// The plain mathematical functions of each element.
#include "elementwise.cuh"
#include "functions.cuh"

enum Unary {
  EXP, EXPM1, LOG, LOG1P, LOG2, SQRT, RSQRT, ABS, SIGN, SIN, COS, ERF, ERFINV, FLOOR, CEIL, ROUND,
  ACOS,
};

constexpr double PI = 3.141592653589793;

// sin(x + pi * shift). CUDA's own sinf needs a stack. This takes off multiples of pi in double,
// which loses less than a rounding of x would.
__device__ __forceinline__ float sine(float x, double shift) {
  const double turns = x * (1 / PI) + shift, whole = rint(turns);
  const float angle = (turns - whole) * PI, half = whole / 2 - floor(whole / 2);
  const float size = angle * polynomial(angle * angle, 1.0, -1.0 / 6, 1.0 / 120, -1.0 / 5040,
                                        1.0 / 362880, -1.0 / 39916800, 1.0 / 6227020800);
  return clip(half == 0 ? size : -size, -1.0f, 1.0f);
}

__device__ __forceinline__ float sine_of(float x) { return sine(x, 0); }
__device__ __forceinline__ float cosine_of(float x) { return sine(x, 0.5); }
__device__ __forceinline__ double sine_of(double x) { return sin(x); }
__device__ __forceinline__ double cosine_of(double x) { return cos(x); }

template <class T, int V>
__global__ void __launch_bounds__(BLOCK, V > 4 ? 3 : 4)
    unary(T* y, const T* x, long long count, int moves, int function) {
  using A = Acc<T>;
  const Share<V> share(count);
  const Held<T, V> inputs = read(share, x, moves);
  Computed<A, V> results;
  const auto each = [&](auto formula) { results.set(formula, inputs); };
  switch (function) {
    case EXP: each([](A x) { return exp(x); }); break;
    case EXPM1: each([](A x) { return expm1(x); }); break;
    case LOG: each([](A x) { return log(x); }); break;
    case LOG1P: each([](A x) { return log1p(x); }); break;
    case LOG2: each([](A x) { return log2(x); }); break;
    case SQRT: each([](A x) { return sqrt(x); }); break;
    case RSQRT: each([](A x) { return rsqrt(x); }); break;
    case ABS: each([](A x) { return fabs(x); }); break;
    case SIGN: each([](A x) { return x > 0 ? A(1) : x < 0 ? A(-1) : A(0); }); break;
    case SIN: each([](A x) { return sine_of(x); }); break;
    case COS: each([](A x) { return cosine_of(x); }); break;
    case ERF: each([](A x) { return erf(x); }); break;
    case ERFINV: each([](A x) { return erfinv(x); }); break;
    case FLOOR: each([](A x) { return floor(x); }); break;
    case CEIL: each([](A x) { return ceil(x); }); break;
    case ROUND: each([](A x) { return rint(x); }); break;
    case ACOS: each([](A x) { return acos(x); }); break;
  }
  write(share, y, results);
}
