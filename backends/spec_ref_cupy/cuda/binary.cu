// Functions of two operands that broadcast, and the choice between two.
#include "numbers.cuh"
#include "walk.cuh"
#include "elementwise.cuh"
#include "broadcast.cuh"

enum Binary {
  ADD, MULTIPLY, DIVIDE, XLOGY, FLOOR_DIVIDE, TRUNC_DIVIDE, FMOD, POW, MAXIMUM, MINIMUM,
  EQUAL, NOT_EQUAL, LESS, LESS_EQUAL,
};

// These two are long. A copy for each element would slow the first call of a mere sum.
template <class A> __device__ __noinline__ A remainder_of(A a, A b) { return fmod(a, b); }
template <class A> __device__ __noinline__ A power_of(A a, A b) { return pow(a, b); }

// The result of a comparison is bytes, and any other is of T.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 4)
    binary(void* y, const T* x, const T* other, Tiling tiling, Operand of_x, Operand of_other,
           int function) {
  using A = Acc<T>;
  const Tile<V> tile(tiling);
  Held<T, V> left = tile.read(x, of_x);
  Held<T, V> right = tile.read(other, of_other);
  tile.settle(left, of_x);
  tile.settle(right, of_other);
  Computed<A, V> results;
  const auto compute = [&](auto formula) { results.set(formula, left, right); };
  const auto compare = [&](auto holds) {
    Held<unsigned char, V> truths;
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      truths.set(k, [&](int i) { return holds(left(k, i), right(k, i)); });
    }
    write(tile, static_cast<unsigned char*>(y), truths);
  };
  switch (function) {
    case ADD: compute([](A a, A b) { return a + b; }); break;
    case MULTIPLY: compute([](A a, A b) { return a * b; }); break;
    case DIVIDE: compute([](A a, A b) { return a / b; }); break;
    case XLOGY: compute([](A a, A b) { return a == 0 ? A(0) : a * log(b); }); break;
    case FLOOR_DIVIDE: compute([](A a, A b) { return floor(a / b); }); break;
    case TRUNC_DIVIDE: compute([](A a, A b) { return trunc(a / b); }); break;
    case FMOD: compute([](A a, A b) { return remainder_of(a, b); }); break;
    case POW: compute([](A a, A b) { return b == 2 ? a * a : power_of(a, b); }); break;
    case MAXIMUM: compute([](A a, A b) { return a > b || a != a ? a : b; }); break;
    case MINIMUM: compute([](A a, A b) { return a < b || a != a ? a : b; }); break;
    case EQUAL: return compare([](A a, A b) { return a == b; });
    case NOT_EQUAL: return compare([](A a, A b) { return a != b; });
    case LESS: return compare([](A a, A b) { return a < b; });
    case LESS_EQUAL: return compare([](A a, A b) { return a <= b; });
  }
  write(tile, static_cast<T*>(y), results);
}

__device__ __forceinline__ long long integer_power(long long base, long long exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  unsigned long long power = 1;
  for (unsigned long long square = base; exponent > 0; exponent /= 2, square *= square) {
    if (exponent & 1) power *= square;
  }
  return power;
}

__device__ __forceinline__ long long integer_result(long long a, long long b, int function) {
  const unsigned long long wrapping = a;
  // The least integer over -1 would overflow.
  const auto quotient = [&]() -> long long { return b == 0 ? 0 : b == -1 ? 0 - wrapping : a / b; };
  const auto rest = [&]() -> long long { return b == 0 || b == -1 ? 0 : a % b; };
  switch (function) {
    case ADD: return wrapping + b;
    case MULTIPLY: return wrapping * b;
    case FLOOR_DIVIDE: return quotient() - (rest() != 0 && (a < 0) != (b < 0));
    case TRUNC_DIVIDE: return quotient();
    case FMOD: return rest();
    case POW: return integer_power(a, b);
    case MAXIMUM: return a > b ? a : b;
    case MINIMUM: return a < b ? a : b;
    case EQUAL: return a == b;
    case NOT_EQUAL: return a != b;
    case LESS: return a < b;
    case LESS_EQUAL: return a <= b;
  }
  return 0;
}

// For every integer dtype and bool, which are computed as I. A thread takes one element.
template <class I>
__global__ void __launch_bounds__(BLOCK)
    integer_binary(void* y, const void* x, const void* other, Walk walk, int function, int number) {
  if (thread_in_grid() >= walk.count) return;
  const Offsets<> at(walk, thread_in_grid());
  const I a = read_number<I>(x, at.first, number), b = read_number<I>(other, at.second, number);
  const I result = integer_result(a, b, function);
  write_number(y, thread_in_grid(), function < EQUAL ? number : BOOL, result);
}

// Its operands are contiguous, so none is transposed.
template <class Word, int V>
__global__ void __launch_bounds__(BLOCK, V > 8 ? 2 : V > 4 ? 3 : 4)
    choose(void* y, const void* x, const void* other, const void* condition, Tiling tiling,
           Operand of_x, Operand of_other, Operand of_condition) {
  const Tile<V> tile(tiling);
  const auto left = tile.read(static_cast<const Word*>(x), of_x);
  const auto right = tile.read(static_cast<const Word*>(other), of_other);
  const auto truths = tile.read(static_cast<const unsigned char*>(condition), of_condition);
  Held<Word, V> chosen;
#pragma unroll
  for (int k = 0; k < PACKS; ++k) {
    const Pack<Word, V> a = left.elements(k), b = right.elements(k);
    const Pack<unsigned char, V> holds = truths.elements(k);
    chosen.set(k, [&](int i) { return holds.at[i] ? Word(a.at[i]) : Word(b.at[i]); });
  }
  write(tile, static_cast<Word*>(y), chosen);
}
