// Tensor's plumbing, on views with any strides: copy and cast, fill, add, multiply and sum.
//
// The launcher merges and orders the axes, so that neighbouring threads write neighbouring
// elements.

constexpr int MAX_AXES = 8;

// Up to three arrays, walked together. Innermost axis first; strides count elements.
struct Walk {
  long long length[MAX_AXES];
  long long first_stride[MAX_AXES], second_stride[MAX_AXES], third_stride[MAX_AXES];
  long long count;
  int axes;
};

struct Offsets {
  long long first = 0, second = 0, third = 0;

  __device__ __forceinline__ Offsets(const Walk& walk, long long element) {
#pragma unroll
    for (int axis = 0; axis < MAX_AXES; ++axis) {
      if (axis >= walk.axes) break;
      const long long outer = axis + 1 < walk.axes ? element / walk.length[axis] : 0;
      const long long position = element - outer * walk.length[axis];
      first += position * walk.first_stride[axis];
      second += position * walk.second_stride[axis];
      third += position * walk.third_stride[axis];
      element = outer;
    }
  }
};

// Here and in `strided_combine`, a step along the innermost axis is V neighbouring elements.
template <class D, class S, int V>
__global__ void __launch_bounds__(BLOCK) strided_copy(D* destination, const S* source, Walk walk) {
  if (thread_in_grid() >= walk.count) return;
  const Offsets at(walk, thread_in_grid());
  const Pack<S, V> from = load<V>(source + at.second);
  Pack<D, V> to;
#pragma unroll
  for (int i = 0; i < V; ++i) to.at[i] = narrow<D>(widen(from.at[i]));
  store(destination + at.first, to);
}

template <class Word>
__global__ void __launch_bounds__(BLOCK) strided_fill(Word* destination, Walk walk, Word value) {
  if (thread_in_grid() < walk.count) destination[Offsets(walk, thread_in_grid()).first] = value;
}

// A pack of an operand, or one element V times if it is broadcast along the innermost axis.
template <class T, int V> struct Operand {
  Loaded<T, V> pack = {};
  T single = {};
  bool repeats;

  __device__ __forceinline__ Operand(const T* address, long long stride) : repeats(stride == 0) {
    if (repeats) single = *address;
    if (!repeats) pack = fetch<V>(address);
  }

  __device__ __forceinline__ Acc<T> operator[](int i) const {
    return repeats ? widen(single) : pack[i];
  }
};

template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    strided_combine(T* result, const T* left, const T* right, Walk walk, int multiplies) {
  if (thread_in_grid() >= walk.count) return;
  const Offsets at(walk, thread_in_grid());
  const Operand<T, V> a(left + at.second, walk.second_stride[0]);
  const Operand<T, V> b(right + at.third, walk.third_stride[0]);
  Acc<T> results[V];
#pragma unroll
  for (int i = 0; i < V; ++i) results[i] = multiplies ? a[i] * b[i] : a[i] + b[i];
  store_rounded(result + at.first, results);
}

// `chunks` groups share the terms of each output, and each writes its own sum. Where there are
// several, a second launch adds those up.
template <class D, class S>
__global__ void __launch_bounds__(BLOCK)
    strided_sum(D* sums, const S* source, Walk outputs, Walk terms, int chunks) {
  const long long group = group_in_grid(), output = group / chunks;
  LongSum<S> own;
  if (output < outputs.count) {
    source += Offsets(outputs, output).first;
    const long long threads = static_cast<long long>(chunks) * blockDim.x;
    const long long first = (group - output * chunks) * blockDim.x + threadIdx.x;
    for (long long term = first; term < terms.count; term += threads) {
      own += widen(source[Offsets(terms, term).first]);
    }
  }
  const double sum = group_sum(own.value());
  if (output < outputs.count && threadIdx.x == 0) sums[group] = narrow<D>(sum);
}
