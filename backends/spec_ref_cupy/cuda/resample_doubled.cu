// Every axis doubled: the commonest resampling, and one that needs no tables.
//
// The two outputs of input i lean a quarter towards the inputs before and after it. A thread takes
// a pack of the result in each of a few rows, and asks for all of its inputs before it uses one.
// A tap of weight 0 is still multiplied: NaN must spread through it.

constexpr int DOUBLED_ROWS = 2;   // of the input, for each thread
constexpr int GRADIENT_ROWS = 2;  // of the input's gradient, likewise

// For each multiprocessor. With the registers that three leave, bfloat16 spills, and from sm_100 on
// so does float16.
#if __CUDA_ARCH__ >= 1000
template <class T> constexpr int TRILINEAR_BLOCKS = 2;
#else
template <class T> constexpr int TRILINEAR_BLOCKS = 3;
#endif
template <> constexpr int TRILINEAR_BLOCKS<__nv_bfloat16> = 2;

// The smaller tensor, as (slices, height, width). The divisors count the threads along a row, and
// down a slice.
struct Slices {
  int height, width;
  Divisor packs, bands;
  long long threads;
};

// Where a thread starts in the smaller tensor.
struct Place {
  long long slice;
  int row, column;

  __device__ __forceinline__ Place(const Slices& slices, int rows, int columns) {
    slice = thread_in_grid();
    column = static_cast<int>(divide(slice, slices.packs)) * columns;
    row = static_cast<int>(divide(slice, slices.bands)) * rows;
  }
};

// PACKS packs of a row, and REACH elements on each side. Those are at `beside`, so that the caller
// decides what lies past the row's ends.
template <class T, int V, int PACKS, int REACH> struct Run {
  Loaded<T, V> own[PACKS];
  T outer[2 * REACH + 1];

  __device__ __forceinline__ void read(const T* row, unsigned column, const unsigned* beside) {
#pragma unroll
    for (int k = 0; k < PACKS; ++k) own[k] = fetch<V>(row + column + k * V);
#pragma unroll
    for (int k = 0; k < 2 * REACH; ++k) outer[k] = row[beside[k]];
  }

  // From -REACH on.
  __device__ __forceinline__ Acc<T> operator[](int i) const {
    if (i < 0) return widen(outer[i + REACH]);
    return i < PACKS * V ? own[i / V][i % V] : widen(outer[i - PACKS * V + REACH]);
  }
};

// Which input stands at `index`, which may be past an end. The first linear output is clamped onto
// input 0, and has input 1 as a tap of weight 0.
template <int TAPS> __device__ __forceinline__ int tap_at(int index, int length) {
  return TAPS == 2 ? least(index < 0 ? 1 : index, length - 1) : clamped(index, length);
}

// The output that is a quarter of a step from at(0) towards at(side), where `side` is -1 or 1.
template <int TAPS, class A, class At>
__device__ __forceinline__ A leaning(At at, int side, bool is_first_output) {
  if constexpr (TAPS == 2) {
    const A weight = is_first_output ? 0 : 0.25;
    return (1 - weight) * at(0) + weight * at(side);
  } else {  // Keys' weights
    return A(-27.0 / 256) * at(-side) + A(225.0 / 256) * at(0) + A(67.0 / 256) * at(side) +
           A(-9.0 / 256) * at(2 * side);
  }
}

// No arithmetic, so every bit pattern comes through.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK) double_nearest(const T* x, T* y, Slices slices) {
  if (thread_in_grid() >= slices.threads) return;
  const Place place(slices, DOUBLED_ROWS, V / 2);
  const long long width = slices.width, first = (place.slice * slices.height + place.row) * width;
  Pack<T, V / 2> inputs[DOUBLED_ROWS];
#pragma unroll
  for (int r = 0; r < DOUBLED_ROWS; ++r) {
    const int row = least(r, slices.height - 1 - place.row);
    inputs[r] = load<V / 2>(x + first + row * width + place.column);
  }
#pragma unroll
  for (int r = 0; r < 2 * DOUBLED_ROWS; ++r) {
    Pack<T, V> twice;
#pragma unroll
    for (int i = 0; i < V; ++i) twice.at[i] = inputs[r / 2].at[i / 2];
    if (place.row + r / 2 < slices.height) {
      store(y + 4 * first + 2 * (r * width + place.column), twice);
    }
  }
}

// Linear (TAPS 2) or cubic (4). If DEEP, a thread takes one of the `gaps` around the slices of a
// plane: it reads the two slices beside that gap, and makes the two that lie in it.
template <class T, int V, int TAPS, int DEEP>
__global__ void __launch_bounds__(BLOCK, DEEP ? TRILINEAR_BLOCKS<T> : 3)
    double_smoothly(const T* x, T* y, Slices slices, Divisor gaps) {
  using A = Acc<T>;
  constexpr int REACH = TAPS / 2, OWN = V / 2, ROWS = DOUBLED_ROWS + 2 * REACH;
  if (thread_in_grid() >= slices.threads) return;
  const Place place(slices, DOUBLED_ROWS, OWN);
  const long long width = slices.width, area = slices.height * width;
  long long plane = place.slice;
  const int gap = DEEP ? static_cast<int>(divide(plane, gaps)) : 0;
  const int depth = DEEP ? static_cast<int>(gaps.value) - 1 : 1;

  unsigned beside[2 * REACH];
#pragma unroll
  for (int k = 0; k < 2 * REACH; ++k) {
    beside[k] = tap_at<TAPS>(place.column + k - REACH + (k < REACH ? 0 : OWN), slices.width);
  }
  Run<T, OWN, 1, REACH> runs[1 + DEEP][ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const int wanted = place.row + r - REACH, height = slices.height;
    const int row = r < REACH ? tap_at<TAPS>(wanted, height) : least(wanted, height - 1);
#pragma unroll
    for (int s = 0; s <= DEEP; ++s) {
      const T* slice = x + (plane * depth + (DEEP ? tap_at<TAPS>(gap - 1 + s, depth) : 0)) * area;
      runs[s][r].read(row_at(slice, row, slices.width), place.column, beside);
    }
  }

#pragma unroll
  for (int s = 0; s <= DEEP; ++s) {
    const auto input = [&](int r, int i) {
      const auto at = [&](int k) { return runs[s + k][r + REACH][i]; };
      return DEEP ? leaning<TAPS, A>(at, s ? -1 : 1, gap == 0) : at(0);
    };
    const int d = DEEP ? 2 * gap - 1 + s : 0;
    const bool exists = d >= 0 && d < 2 * depth;
    const long long slice = (plane * depth << DEEP) + d;
    T* output = y + 4 * (slice * area + place.row * width) + 2 * place.column;
#pragma unroll
    for (int r = 0; r < 2 * DOUBLED_ROWS; ++r) {
      // Down the columns first, since there are fewer of them than of outputs.
      A line[OWN + 2 * REACH], outputs[V];
#pragma unroll
      for (int i = 0; i < OWN + 2 * REACH; ++i) {
        const auto at = [&](int k) { return input(r / 2 + k, i - REACH); };
        line[i] = leaning<TAPS, A>(at, r % 2 ? 1 : -1, r == 0 && place.row == 0);
      }
#pragma unroll
      for (int i = 0; i < V; ++i) {
        const auto at = [&](int k) { return line[i / 2 + k + REACH]; };
        outputs[i] = leaning<TAPS, A>(at, i % 2 ? 1 : -1, i == 0 && place.column == 0);
      }
      if (exists && place.row + r / 2 < slices.height) {
        store_rounded(row_at(output, r, 2 * slices.width), outputs);
      }
    }
  }
}

// The gradient of one input along one axis. at(0) and at(1) are its own outputs. A linear output at
// an end gives all to one input, so the caller repeats it beyond that end. The second input also
// has the first output's tap of weight 0.
template <int TAPS, class A, class At>
__device__ __forceinline__ A gathered(At at, bool is_second) {
  if constexpr (TAPS == 1) {
    return at(0) + at(1);
  } else {
    const A sum = A(0.25) * at(-1) + A(0.75) * at(0) + A(0.75) * at(1) + A(0.25) * at(2);
    return is_second ? sum + 0 * at(-2) : sum;
  }
}

// Nearest (TAPS 1) or bilinear (2), backward: x is the output's gradient, and y the input's.
template <class T, int V, int TAPS>
__global__ void __launch_bounds__(BLOCK, 1) double_backward(const T* x, T* y, Slices slices) {
  using A = Acc<T>;
  constexpr int REACH = TAPS / 2, ROWS = 2 * (GRADIENT_ROWS + REACH);
  if (thread_in_grid() >= slices.threads) return;
  const Place place(slices, GRADIENT_ROWS, V);
  const long long width = slices.width, area = slices.height * width;
  const int column = 2 * place.column;
  const unsigned beside[] = {unsigned(clamped(column - 1, 2 * slices.width)),
                             unsigned(clamped(column + 2 * V, 2 * slices.width))};
  Run<T, V, 2, REACH> runs[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const int row = clamped(2 * place.row + r - REACH, 2 * slices.height);
    runs[r].read(row_at(x + 4 * place.slice * area, row, 2 * width), column, beside);
  }

  y += place.slice * area + place.row * width + place.column;
#pragma unroll
  for (int r = 0; r < GRADIENT_ROWS; ++r) {
    A line[2 * (V + REACH)], sums[V];
#pragma unroll
    for (int i = 0; i < 2 * (V + REACH); ++i) {
      const auto at = [&](int k) { return runs[2 * r + k + REACH][i - REACH]; };
      line[i] = gathered<TAPS, A>(at, r == 1 && place.row == 0);
    }
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const auto at = [&](int k) { return line[2 * i + k + REACH]; };
      sums[i] = gathered<TAPS, A>(at, i == 1 && place.column == 0);
    }
    if (place.row + r < slices.height) store_rounded(y + r * width, sums);
  }
}
