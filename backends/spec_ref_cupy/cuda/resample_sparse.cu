// Resampling as a product with each axis's sparse matrix: area forward, and any mode backward.
//
// Both kernels gather. The gradient uses the transposed matrices, so it needs no atomics and is the
// same from run to run. Output j of an axis has taps[starts[j]] up to taps[starts[j + 1]].
#include "resample.cuh"

// What a thread reads of each row at once, in sum_down.
constexpr int LINE_BYTES = 32;
constexpr int MOST_LINE_PACKS = 8;
constexpr int SUMS_PER_THREAD = 24;
constexpr int MOST_ROWS_PER_THREAD = 8;

// Depth and height count as one axis of rows.
struct Tiling {
  long long rows;  // of the whole output
  long long source_area;
  int source_width, target_width;
  Divisor plane_rows, across;  // output rows in a plane, and tiles in a row
  Divisor read_lanes, write_lanes;
  int read_groups, write_groups, tile_rows, pitch, column_taps;
};

// One spare cell after every 32, so that threads a few cells apart use different banks.
__device__ __forceinline__ unsigned padded(unsigned cell) { return cell + cell / WARP; }

// Sums the input rows of one output row into `line`, for the `length` columns from x on. The taps
// come in fours, filled up with ones of index -1.
template <class T, int V>
__device__ __forceinline__ void sum_down(Acc<T>* line, const T* x, int length, int lane, int lanes,
                                         const Tap<Acc<T>>* taps, int tap_count, int width) {
  using A = Acc<T>;
  constexpr int FIT = LINE_BYTES / sizeof(T) / V;
  constexpr int PACKS = FIT < MOST_LINE_PACKS ? FIT : MOST_LINE_PACKS;
#pragma unroll 1
  for (int first = lane * V; first < length; first += PACKS * lanes * V) {
    A sums[PACKS][V] = {};
#pragma unroll 1
    for (int next = 0; next < tap_count; next += LOADS_IN_FLIGHT) {
      const Pack<Tap<A>, LOADS_IN_FLIGHT> down = entries<LOADS_IN_FLIGHT>(taps + next);
      Loaded<T, V> packs[LOADS_IN_FLIGHT][PACKS] = {};
#pragma unroll
      for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
        const T* row = row_at(x, down.at[k].index, width);
#pragma unroll
        for (int p = 0; p < PACKS; ++p) {
          const unsigned cell = least(first + p * lanes * V, length - V);
          if (down.at[k].index >= 0) packs[k][p] = fetch<V>(row + cell);
        }
      }
#pragma unroll
      for (int n = 0; n < PACKS * V; ++n) {
        const auto term = [&](int k) { return down.at[k].weight * packs[k][n / V][n % V]; };
        sums[n / V][n % V] += sum_of<LOADS_IN_FLIGHT>(term);
      }
    }
#pragma unroll
    for (int p = 0; p < PACKS; ++p) {
      A* cells = line + padded(first + p * lanes * V);
#pragma unroll
      for (int i = 0; i < V; ++i) {
        if (first + p * lanes * V < length) cells[i] = sums[p][i];
      }
    }
  }
}

// A block makes a tile of outputs. It first sums down the rows, reading V elements at a time, into
// a line of shared memory for each; `spans` has each tile's first input column and their count.
// Each thread then gathers W columns of a few rows, which share their taps. Those taps are laid out
// by [tap][column], and an unused one points to a line's last cell, which holds 0.
template <class T, int V, int W>
__global__ void __launch_bounds__(BLOCK, 3)
    resample_separable(const T* x, T* y, const int* row_starts, const Tap<Acc<T>>* row_taps,
                       const Acc<T>* column_weights, const unsigned short* column_cells,
                       const Pair<int>* spans, Tiling tiling) {
  using A = Acc<T>;
  A* lines = reinterpret_cast<A*>(dynamic_shared);
  long long first_row = blockIdx.x, group = threadIdx.x;
  const int number = static_cast<int>(divide(first_row, tiling.across));
  first_row *= tiling.tile_rows;
  const int count = static_cast<int>(least<long long>(tiling.tile_rows, tiling.rows - first_row));
  const Pair<int> span = spans[number];

  // A tile at the end repeats the last row, so that every line can be read.
  const int lane = static_cast<int>(divide(group, tiling.read_lanes)), all = tiling.tile_rows;
#pragma unroll 1
  for (int r = group < tiling.read_groups ? group : all; r < all; r += tiling.read_groups) {
    long long plane = first_row + least(r, count - 1);
    const int* starts = row_starts + static_cast<unsigned>(divide(plane, tiling.plane_rows));
    const int first_tap = starts[0], end_tap = starts[1];
    A* line = lines + r * tiling.pitch;
    if (lane == 0) line[tiling.pitch - 1] = 0;
    sum_down<T, V>(line, x + plane * tiling.source_area + span.first, span.second, lane,
                   static_cast<int>(tiling.read_lanes.value), row_taps + first_tap,
                   end_tap - first_tap, tiling.source_width);
  }
  __syncthreads();

  constexpr int ROWS =
      W * MOST_ROWS_PER_THREAD > SUMS_PER_THREAD ? SUMS_PER_THREAD / W : MOST_ROWS_PER_THREAD;
  group = threadIdx.x;
  const int column = (number * tiling.write_lanes.value + divide(group, tiling.write_lanes)) * W;
  const int width = tiling.target_width;
  if (column >= width || group >= tiling.write_groups) return;
#pragma unroll 1
  for (int first = group * ROWS; first < count; first += tiling.write_groups * ROWS) {
    A sums[ROWS][W] = {};
#pragma unroll 1
    for (int k = 0; k < tiling.column_taps; ++k) {
      const Pack<A, W> weights = entries<W>(row_at(column_weights + column, k, width));
      const Pack<unsigned short, W> cells = entries<W>(row_at(column_cells + column, k, width));
#pragma unroll
      for (int i = 0; i < W; ++i) {
        const A* cell = lines + first * tiling.pitch + cells.at[i];
#pragma unroll
        for (int j = 0; j < ROWS; ++j, cell += tiling.pitch) sums[j][i] += weights.at[i] * *cell;
      }
    }
    T* output = y + (first_row + first) * width + column;
#pragma unroll
    for (int j = 0; j < ROWS; ++j, output += width) {
      if (j < count - first) store_rounded(output, sums[j]);
    }
  }
}

// The sum over a column of the block's threads, for the first of them.
__device__ __forceinline__ double column_sum(double own) {
  __shared__ double cells[BLOCK];
  double* cell = cells + threadIdx.y * blockDim.x + threadIdx.x;
  *cell = own;
  for (int distance = blockDim.y / 2; distance > 0; distance /= 2) {
    __syncthreads();
    if (threadIdx.y < distance) *cell += cell[distance * blockDim.x];
  }
  return *cell;
}

// The same product where an output has too many taps for one thread, as in pooling to 1. A group
// makes one output, and its threads share the taps. Sums this long are kept in double.
// With `channels` innermost, neighbouring outputs have neighbouring inputs, so the threads that
// share one are a column of the block instead.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    resample_wide(const T* x, T* y, const int* depth_starts, const Tap<Acc<T>>* depth_taps,
                  const int* row_starts, const Tap<Acc<T>>* row_taps, const int* column_starts,
                  const Tap<Acc<T>>* column_taps, Volume source, Volume target, long long outputs,
                  long long channels) {
  const bool by_columns = channels > 1;
  const long long output = by_columns ? thread_in_grid() : group_in_grid();
  const int lane = by_columns ? threadIdx.y : threadIdx.x;
  const int lanes = by_columns ? blockDim.y : blockDim.x;
  LongSum<T> own;
  if (output < outputs) {
    const long long pixel = output / channels;
    x += output - pixel * channels;
    const long long row = pixel / target.width, slice = row / target.height;
    const long long plane = slice / target.depth;
    const int w = pixel % target.width, h = row % target.height, d = slice % target.depth;
    const int columns = column_starts[w + 1] - column_starts[w];
    const int lines = row_starts[h + 1] - row_starts[h];
    const long long slices = depth_starts[d + 1] - depth_starts[d];
    for (long long tap = lane; tap < slices * lines * columns; tap += lanes) {
      const long long line = tap / columns;
      const Tap<Acc<T>> deep = depth_taps[depth_starts[d] + line / lines];
      const Tap<Acc<T>> down = row_taps[row_starts[h] + line % lines];
      const Tap<Acc<T>> across = column_taps[column_starts[w] + tap % columns];
      const long long tapped = row_start(source, plane, deep.index, down.index) + across.index;
      const T value = x[tapped * channels];
      own += double(deep.weight) * down.weight * across.weight * widen(value);
    }
  }
  const double sum = by_columns ? column_sum(own.value()) : group_sum(own.value());
  if (output < outputs && lane == 0) y[output] = narrow<T>(sum);
}
