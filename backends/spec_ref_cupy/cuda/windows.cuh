// What the kernels of pooling, padding and convolution share. A plane has under 2^31 places.

enum Pooling { MAXIMA, AVERAGES };

__device__ __forceinline__ bool is_inside(int index, int length) {
  return unsigned(index) < unsigned(length);
}

struct Place {
  int d, h, w;

  __device__ __forceinline__ Place(int position, const Divisor& height, const Divisor& width) {
    w = divide(position, width);
    h = divide(position, height);
    d = position;
  }
};

template <class A> __device__ __forceinline__ A lowest() { return __int_as_float(0xff800000); }

// Of equal maxima the earlier stays. A NaN beats anything before it.
template <class A> __device__ __forceinline__ bool beats(A later, A earlier) {
  return (later > earlier) | (later != later);
}

// The first `count` elements of a pack, which are all of them but at a tensor's end.
template <class T, int V>
__device__ __forceinline__ void store_first(T* address, Pack<T, V> pack, int count) {
  if (count == V) return store(address, pack);
#pragma unroll
  for (int i = 0; i < V - 1; ++i) {
    if (i < count) address[i] = pack.at[i];
  }
}
