// Put in front of every kernel file. Kernels keep to what both NVRTC and the emulator take: no
// standard headers, inline PTX, CUB, atomics, cooperative groups or waiting between blocks.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;
// A kernel that also bounds its blocks for each multiprocessor does so to set its registers: left
// to itself, the compiler may spill for one more block, or take registers that halve them.
constexpr int BLOCK = 256;
constexpr int LOADS_IN_FLIGHT = 4;  // per thread, in a kernel that streams

enum Rule { SYMMETRIC, AFFINE, CAMBRICON };

extern __shared__ __align__(16) unsigned char dynamic_shared[];

// Arithmetic on T is done in Acc<T>.
template <class T> struct Accumulator { using type = float; };
template <> struct Accumulator<double> { using type = double; };
template <class T> using Acc = typename Accumulator<T>::type;

template <class T> __device__ __forceinline__ T widen(T value) { return value; }
__device__ __forceinline__ float widen(__half value) { return __half2float(value); }
// A move to the upper half. Spelt as the usual shift, it gets scheduled between a kernel's loads.
__device__ __forceinline__ float widen(__nv_bfloat16 value) {
  return __int_as_float(__byte_perm(__bfloat16_as_ushort(value), 0, 0x1044));
}

template <class T> struct Rounder {
  template <class A> static __device__ __forceinline__ T round(A value) { return T(value); }
};
template <> struct Rounder<__half> {
  static __device__ __forceinline__ __half round(float value) { return __float2half(value); }
  static __device__ __forceinline__ __half round(double value) { return __double2half(value); }
  static __device__ __forceinline__ __half2 round(float low, float high) {
    return __floats2half2_rn(low, high);
  }
};
template <> struct Rounder<__nv_bfloat16> {
  using T = __nv_bfloat16;
  static __device__ __forceinline__ T round(float value) { return __float2bfloat16(value); }
  static __device__ __forceinline__ T round(double value) { return __double2bfloat16(value); }
  static __device__ __forceinline__ __nv_bfloat162 round(float low, float high) {
    return __floats2bfloat162_rn(low, high);
  }
};
// Two neighbouring elements of a 16-bit type, in one register.
template <class T> using Two = decltype(Rounder<T>::round(0.0f, 0.0f));

__device__ __forceinline__ float widen(__half2 two, int i) {
  return i ? __high2float(two) : __low2float(two);
}
__device__ __forceinline__ float widen(__nv_bfloat162 two, int i) {
  const unsigned word = reinterpret_cast<const unsigned&>(two);
  return __int_as_float(i ? word & 0xffff0000u : word << 16);
}

template <class T, class A> __device__ __forceinline__ T narrow(A value) {
  return Rounder<T>::round(value);
}

template <class A> __device__ __forceinline__ A least(A a, A b) { return a < b ? a : b; }

__device__ __forceinline__ int clamped(int index, int length) {
  const int below_end = least(index, length - 1);
  return below_end > 0 ? below_end : 0;
}

template <int COUNT, class Term> __device__ __forceinline__ auto sum_of(Term term) {
  auto sum = term(0);
#pragma unroll
  for (int k = 1; k < COUNT; ++k) sum += term(k);
  return sum;
}

// A tensor of (planes, depth, height, width). Lower ranks have leading axes of length 1.
struct Volume { int depth, height, width; };

__device__ __forceinline__ long long row_start(Volume size, long long plane, int d, int h) {
  return ((plane * size.depth + d) * size.height + h) * size.width;
}

template <class T>
__device__ __forceinline__ T* row_of(T* tensor, Volume size, long long plane, int d, int h) {
  return tensor + row_start(size, plane, d, h);
}

// An address in global memory, so many bytes on. Made from an integer, it stays one pointer. The
// compiler would otherwise take each address apart, and spend four instructions to rebuild it.
template <class T>
__device__ __forceinline__ T* one_pointer(T* start, unsigned long long bytes = 0) {
  return static_cast<T*>(__cvta_global_to_generic(__cvta_generic_to_global(start) + bytes));
}

// Row `row` of global memory, in rows of under 4 GB.
template <class T> __device__ __forceinline__ T* row_at(T* start, unsigned row, unsigned width) {
  return one_pointer(start, static_cast<unsigned long long>(row) * unsigned(width * sizeof(T)));
}

// V neighbouring elements, moved by one instruction. The launcher checks the alignment.
template <class T, int V> struct alignas(sizeof(T) * V) Pack { T at[V]; };

// A pack as it waits in registers, and its elements as Acc<T>. 16-bit ones stay in pairs: taken
// singly, they cost shuffles that make each load wait for the one before.
template <class T, int V, bool IN_PAIRS = sizeof(T) == 2 && V % 2 == 0> struct Loaded {
  Pack<T, V> bits;
  __device__ __forceinline__ Acc<T> operator[](int i) const { return widen(bits.at[i]); }
};
template <class T, int V> struct Loaded<T, V, true> {
  Pack<unsigned, V / 2> bits;
  __device__ __forceinline__ Two<T> pair(int i) const {
    const unsigned word = bits.at[i];
    return reinterpret_cast<const Two<T>&>(word);
  }
  __device__ __forceinline__ float operator[](int i) const { return widen(pair(i / 2), i % 2); }
};

template <int V, class T> __device__ __forceinline__ Pack<T, V> load(const T* address) {
  return *reinterpret_cast<const Pack<T, V>*>(address);
}

template <int V, class T> __device__ __forceinline__ Loaded<T, V> fetch(const T* address) {
  return *reinterpret_cast<const Loaded<T, V>*>(address);
}

// One entry of a table for each of V neighbouring outputs.
template <int V, class Entry>
__device__ __forceinline__ Pack<Entry, V> entries(const Entry* table) {
  return *reinterpret_cast<const Pack<Entry, V>*>(table);
}

template <int V, class T> __device__ __forceinline__ void store(T* address, Pack<T, V> pack) {
  *reinterpret_cast<Pack<T, V>*>(address) = pack;
}

template <class T, int V, class A>
__device__ __forceinline__ void store_rounded(T* address, const A (&values)[V]) {
  if constexpr (sizeof(T) == 2 && sizeof(A) == 4 && V % 2 == 0) {
    Pack<unsigned, V / 2> pairs;
#pragma unroll
    for (int i = 0; i < V / 2; ++i) {
      const Two<T> pair = Rounder<T>::round(values[2 * i], values[2 * i + 1]);
      pairs.at[i] = reinterpret_cast<const unsigned&>(pair);
    }
    store(reinterpret_cast<unsigned*>(address), pairs);
  } else {
    Pack<T, V> pack;
#pragma unroll
    for (int i = 0; i < V; ++i) pack.at[i] = narrow<T>(values[i]);
    store(address, pack);
  }
}

// A positive number, which the launcher has prepared so that dividing by it is a multiplication.
struct Divisor { long long value; unsigned long long multiplier; int shift; };

// Leaves the quotient in `number`, which is not negative, and returns the remainder.
__device__ __forceinline__ long long divide(long long& number, const Divisor& divisor) {
  const long long whole = number;
  number = __umul64hi(2ULL * whole, divisor.multiplier) >> divisor.shift;
  return whole - number * divisor.value;
}

// The same in far fewer instructions, where the divisor too is below 2^31.
__device__ __forceinline__ int divide(int& number, const Divisor& divisor) {
  const int whole = number;
  number = __umulhi(2u * whole, unsigned(divisor.multiplier >> 32) + 1) >> divisor.shift;
  return whole - number * int(divisor.value);
}

__device__ __forceinline__ long long thread_in_grid() {
  return static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
}

// A group is one row of a block: blockDim.x threads that share a piece of work.
__device__ __forceinline__ long long group_in_grid() {
  return static_cast<long long>(blockIdx.x) * blockDim.y + threadIdx.y;
}

template <class A> struct alignas(2 * sizeof(A)) Pair { A first, second; };

template <class A> __device__ __forceinline__ A exchange(A value, int distance) {
  return __shfl_xor_sync(WHOLE_WARP, value, distance);
}
template <class A> __device__ __forceinline__ Pair<A> exchange(Pair<A> value, int distance) {
  return {exchange(value.first, distance), exchange(value.second, distance)};
}

struct Add {
  template <class A> __device__ __forceinline__ A operator()(A a, A b) const { return a + b; }
  template <class A> __device__ __forceinline__ Pair<A> operator()(Pair<A> a, Pair<A> b) const {
    return {a.first + b.first, a.second + b.second};
  }
};

// One thread's running sum, of any length, of terms that came from T. Where T is double too, it
// would drift, so what each addition loses is kept (Knuth's two-sum).
template <class T> struct LongSum {
  double total = 0, lost = 0;

  __device__ __forceinline__ void operator+=(double term) {
    const double next = total + term, taken = next - total;
    if (sizeof(T) == sizeof(double)) lost += (total - (next - taken)) + (term - taken);
    total = next;
  }

  // Beside an infinite total, `lost` is NaN.
  __device__ __forceinline__ double value() const {
    return sizeof(T) == sizeof(double) && lost == lost ? total + lost : total;
  }
};

// Combines the values of `lanes` neighbouring threads, and gives each of them the same result.
// `lanes` is a power of two up to a warp, or else the whole block. Every thread of the block must
// call this, and the block must be made of whole warps.
template <class Value, class Combine>
__device__ __forceinline__ Value reduce(Value value, int lanes, Value neutral, Combine combine) {
#pragma unroll
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value = combine(value, exchange(value, distance));
  }
  if (lanes <= WARP) return value;

  __shared__ Value of_warp[WARP];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  const int lane = thread % WARP;
  if (lane == 0) of_warp[thread / WARP] = value;
  __syncthreads();
  value = lane < lanes / WARP ? of_warp[lane] : neutral;
  __syncthreads();  // The next call writes the same cells.
#pragma unroll
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    value = combine(value, exchange(value, distance));
  }
  return value;
}

template <class Value> __device__ __forceinline__ Value group_sum(Value value) {
  return reduce(value, blockDim.x, Value{}, Add{});
}

template <class Value> __device__ __forceinline__ Value block_sum(Value value) {
  return reduce(value, blockDim.x * blockDim.y, Value{}, Add{});
}
