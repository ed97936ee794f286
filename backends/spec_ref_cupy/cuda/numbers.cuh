// Arrays whose dtype is chosen at run time, so that one variant serves several.

enum Number { BOOL, UINT8, INT8, INT32, INT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };

template <class T> struct Kind { static constexpr bool IS_INTEGER = true; };
template <> struct Kind<__half> { static constexpr bool IS_INTEGER = false; };
template <> struct Kind<__nv_bfloat16> : Kind<__half> {};
template <> struct Kind<float> : Kind<__half> {};
template <> struct Kind<double> : Kind<__half> {};

// Calls `use` with `array` as a pointer to its own type. A bool is read as a byte.
template <class Use>
__device__ __forceinline__ void with_type(const void* array, int number, Use use) {
  switch (number) {
    case BOOL:
    case UINT8: return use(static_cast<const unsigned char*>(array));
    case INT8: return use(static_cast<const signed char*>(array));
    case INT32: return use(static_cast<const int*>(array));
    case INT64: return use(static_cast<const long long*>(array));
    case FLOAT16: return use(static_cast<const __half*>(array));
    case BFLOAT16: return use(static_cast<const __nv_bfloat16*>(array));
    case FLOAT32: return use(static_cast<const float*>(array));
    case FLOAT64: return use(static_cast<const double*>(array));
  }
}

template <class A>
__device__ __forceinline__ A read_number(const void* array, long long at, int number) {
  A value = 0;
  with_type(array, number, [&](auto* typed) { value = A(widen(typed[at])); });
  return value;
}

// An integer wraps round. NaN, and a float out of range, give what NumPy gives on x86.
template <class I, class A> __device__ __forceinline__ I truncated(A value) {
  if constexpr (Kind<A>::IS_INTEGER) {
    return I(value);
  } else {
    constexpr unsigned long long END = 1ULL << (8 * sizeof(I) - 1);
    return fabs(value) < A(END) ? I(value) : I(END);
  }
}

// A is double or long long.
template <class A>
__device__ __forceinline__ void write_number(void* array, long long at, int number, A value) {
  const auto write = [&](auto own) { static_cast<decltype(own)*>(array)[at] = own; };
  switch (number) {
    case BOOL: return write(static_cast<unsigned char>(value != 0));
    case UINT8:
    case INT8: return write(static_cast<unsigned char>(truncated<int>(value)));
    case INT32: return write(truncated<int>(value));
    case INT64: return write(truncated<long long>(value));
    case FLOAT16: return write(narrow<__half>(double(value)));
    case BFLOAT16: return write(narrow<__nv_bfloat16>(double(value)));
    case FLOAT32: return write(float(value));
    case FLOAT64: return write(double(value));
  }
}

// As LongSum, for integers, which wrap round.
struct IntegerSum {
  unsigned long long total = 0;

  __device__ __forceinline__ void operator+=(long long term) { total += term; }
  __device__ __forceinline__ long long value() const { return total; }
};

template <class T, bool = Kind<T>::IS_INTEGER> struct Summing {
  using Sum = LongSum<T>;
  using Value = double;
};
template <class T> struct Summing<T, true> {
  using Sum = IntegerSum;
  using Value = long long;
};
template <class T> using SumOf = typename Summing<T>::Sum;
template <class T> using Wide = typename Summing<T>::Value;

struct WrappingAdd {
  __device__ __forceinline__ double operator()(double a, double b) const { return a + b; }
  __device__ __forceinline__ long long operator()(long long a, long long b) const {
    return static_cast<unsigned long long>(a) + b;
  }
};

// The terms of a sum. T is the array's floating type, or else long long for any integer and V is 1.
template <class T, int V> struct Terms {
  Loaded<T, V> loaded = {};

  __device__ __forceinline__ void read(const void* array, long long at, int number) {
    if constexpr (Kind<T>::IS_INTEGER) {
      loaded.bits.at[0] = read_number<T>(array, at, number);
    } else {
      loaded = fetch<V>(static_cast<const T*>(array) + at);
    }
  }

  __device__ __forceinline__ Wide<T> operator[](int i) const {
    if constexpr (Kind<T>::IS_INTEGER) return loaded.bits.at[i];
    else return loaded[i];
  }
};
