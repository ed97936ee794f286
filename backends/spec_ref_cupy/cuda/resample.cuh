// What the resampling kernels with tables share, in both layouts.

template <class A> struct alignas(2 * sizeof(A)) Tap { A weight; int index; };

template <class T, int COUNT> struct Gathered { T at[COUNT]; };

// The divisors count the threads along a row, the bands in a slice, and the slices in a plane.
struct Bands {
  int rows;
  Divisor packs, count, depth;
  long long threads;
};

// A step of the walk reads one input row, which completes the output rows before `end`.
struct alignas(8) Step { int row, end; };

struct Band {
  long long plane;
  int d, first_row, end_row, column;

  __device__ __forceinline__ Band(const Bands& bands, int height, int width) {
    plane = thread_in_grid();
    column = static_cast<int>(divide(plane, bands.packs)) * width;
    first_row = static_cast<int>(divide(plane, bands.count)) * bands.rows;
    d = static_cast<int>(divide(plane, bands.depth));
    end_row = least(first_row + bands.rows, height);
  }

  // Calls read(row) for AHEAD steps, then take(what it gave) and make(output row) in their order.
  // Output row h needs the steps from firsts[h] to firsts[h] + TAPS - 1.
  template <int TAPS, int AHEAD, class Read, class Take, class Make>
  __device__ __forceinline__ void walk(const int* firsts, const Step* steps, Read read, Take take,
                                       Make make) const {
    const int last = firsts[end_row - 1] + TAPS - 1;
    int h = first_row;
#pragma unroll 1
    for (int next = firsts[first_row]; next <= last; next += AHEAD) {
      Step taken[AHEAD];
      decltype(read(0)) rows[AHEAD];
#pragma unroll
      for (int k = 0; k < AHEAD; ++k) taken[k] = steps[least(next + k, last)];
#pragma unroll
      for (int k = 0; k < AHEAD; ++k) rows[k] = read(taken[k].row);
#pragma unroll
      for (int k = 0; k < AHEAD; ++k) {
        take(rows[k]);
#pragma unroll 1
        for (const int end = least(taken[k].end, end_row); h < end; ++h) make(h);
      }
    }
  }
};

// A window is the last TAPS input rows of a walk, already resampled along the row.
template <class A, int TAPS, int V, class Element>
__device__ __forceinline__ void push(A (&window)[TAPS][V], Element element) {
#pragma unroll
  for (int i = 0; i < V; ++i) {
#pragma unroll
    for (int k = 1; k < TAPS; ++k) window[k - 1][i] = window[k][i];
    window[TAPS - 1][i] = element(i);
  }
}

template <class T, class A, int TAPS, int V>
__device__ __forceinline__ void store_blend(T* y, const A (&window)[TAPS][V], const A* weights) {
  const Pack<A, TAPS> down = entries<TAPS>(weights);
  A sums[V];
#pragma unroll
  for (int i = 0; i < V; ++i) {
    sums[i] = sum_of<TAPS>([&](int k) { return down.at[k] * window[k][i]; });
  }
  store_rounded(y, sums);
}
