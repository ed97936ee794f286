// Resampling as a product with each axis's sparse matrix: area forward, and every mode backward.
//
// Both kernels gather. The gradient uses the transposed matrices, so it needs no atomics and is the
// same from run to run. Output j of an axis has taps[starts[j]] up to taps[starts[j + 1]].

constexpr int SUMS_PER_THREAD = 24;
constexpr int MOST_ROWS_PER_THREAD = 4;

template <class A> struct alignas(2 * sizeof(A)) Tap { A weight; int index; };

struct Tile {
  int across;  // tiles in a row
  int rows, pitch, read_lanes, write_lanes, column_taps;
};

// One spare cell after every 32, so that threads a few cells apart use different banks.
__device__ __forceinline__ int padded(int cell) { return cell + cell / WARP; }

// A block makes a tile of outputs. It first sums over depth and height, with coalesced reads, into
// a line of shared memory for each row; `spans` has each tile's first input column and their count.
// Each thread then gathers V columns of a few rows, which share their taps. Those taps are laid out
// by [tap][column], and an unused one points to a line's last cell, which holds 0.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 3)
    resample_separable(const T* x, T* y, const int* depth_starts, const Tap<Acc<T>>* depth_taps,
                       const int* row_starts, const Tap<Acc<T>>* row_taps,
                       const Acc<T>* column_weights, const unsigned short* column_cells,
                       const Pair<int>* spans, Volume source, Volume target, Tile tile,
                       long long rows) {
  using A = Acc<T>;
  A* lines = reinterpret_cast<A*>(dynamic_shared);
  const int number = blockIdx.x % tile.across, thread = threadIdx.x;
  const Pair<int> span = spans[number];
  const long long first_row = static_cast<long long>(blockIdx.x / tile.across) * tile.rows;
  const int count = static_cast<int>(least<long long>(tile.rows, rows - first_row));
  const long long first_slice = first_row / target.height;
  const long long first_plane = first_slice / target.depth;

  const int lane = thread % tile.read_lanes;
  for (int r = thread / tile.read_lanes; r < count; r += BLOCK / tile.read_lanes) {
    int h = static_cast<int>(first_row - first_slice * target.height) + r;
    int d = static_cast<int>(first_slice - first_plane * target.depth);
    long long plane = first_plane;
    if (h >= target.height) {
      d += h / target.height, h %= target.height;
      plane += d / target.depth, d %= target.depth;
    }
    A* line = lines + r * tile.pitch;
    if (lane == 0) line[tile.pitch - 1] = 0;
    const int first_tap = row_starts[h], end_tap = row_starts[h + 1];
#pragma unroll 1
    for (int cell = lane * V; cell < span.second; cell += tile.read_lanes * V) {
      A sums[V] = {};
#pragma unroll 1
      for (int a = depth_starts[d]; a < depth_starts[d + 1]; ++a) {
        const Tap<A> deep = depth_taps[a];
        const T* slice = row_of(x, source, plane, deep.index, 0) + span.first + cell;
        A of_slice[V] = {};
#pragma unroll 1
        for (int b = first_tap; b < end_tap; b += LOADS_IN_FLIGHT) {
          Tap<A> down[LOADS_IN_FLIGHT] = {};
          Pack<T, V> packs[LOADS_IN_FLIGHT] = {};
#pragma unroll
          for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
            if (b + k >= end_tap) continue;
            down[k] = row_taps[b + k];
            packs[k] = load<V>(slice + static_cast<long long>(down[k].index) * source.width);
          }
#pragma unroll
          for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
#pragma unroll
            for (int i = 0; i < V; ++i) of_slice[i] += down[k].weight * widen(packs[k].at[i]);
          }
        }
#pragma unroll
        for (int i = 0; i < V; ++i) sums[i] += deep.weight * of_slice[i];
      }
#pragma unroll
      for (int i = 0; i < V; ++i) line[padded(cell) + i] = sums[i];
    }
  }
  __syncthreads();

  constexpr int ROWS =
      V * MOST_ROWS_PER_THREAD > SUMS_PER_THREAD ? SUMS_PER_THREAD / V : MOST_ROWS_PER_THREAD;
  const int groups = BLOCK / tile.write_lanes, group = thread / tile.write_lanes;
  const int column = (number * tile.write_lanes + thread % tile.write_lanes) * V;
  if (column >= target.width || group >= count) return;
  A sums[ROWS][V] = {};
#pragma unroll 1
  for (int k = 0; k < tile.column_taps; ++k) {
    const long long at = static_cast<long long>(k) * target.width + column;
    const Pack<A, V> weights = entries<V>(column_weights + at);
    const Pack<unsigned short, V> cells = entries<V>(column_cells + at);
#pragma unroll
    for (int j = 0; j < ROWS; ++j) {
      if (group + j * groups >= count) break;
      const A* line = lines + (group + j * groups) * tile.pitch;
#pragma unroll
      for (int i = 0; i < V; ++i) sums[j][i] += weights.at[i] * line[cells.at[i]];
    }
  }
#pragma unroll
  for (int j = 0; j < ROWS; ++j) {
    if (group + j * groups >= count) break;
    store_rounded(y + (first_row + group + j * groups) * target.width + column, sums[j]);
  }
}

// The same product where an output has too many taps for one thread, as in pooling to 1. A group
// makes one output, and its threads share the taps. Sums this long are kept in double.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    resample_wide(const T* x, T* y, const int* depth_starts, const Tap<Acc<T>>* depth_taps,
                  const int* row_starts, const Tap<Acc<T>>* row_taps, const int* column_starts,
                  const Tap<Acc<T>>* column_taps, Volume source, Volume target, long long outputs) {
  const long long output = group_in_grid();
  LongSum<T> own;
  if (output < outputs) {
    const long long row = output / target.width, slice = row / target.height;
    const long long plane = slice / target.depth;
    const int w = output % target.width, h = row % target.height, d = slice % target.depth;
    const int columns = column_starts[w + 1] - column_starts[w];
    const int lines = row_starts[h + 1] - row_starts[h];
    const long long slices = depth_starts[d + 1] - depth_starts[d];
    for (long long tap = threadIdx.x; tap < slices * lines * columns; tap += blockDim.x) {
      const long long line = tap / columns;
      const Tap<Acc<T>> deep = depth_taps[depth_starts[d] + line / lines];
      const Tap<Acc<T>> down = row_taps[row_starts[h] + line % lines];
      const Tap<Acc<T>> across = column_taps[column_starts[w] + tap % columns];
      const T value = row_of(x, source, plane, deep.index, down.index)[across.index];
      own += double(deep.weight) * down.weight * across.weight * widen(value);
    }
  }
  const double sum = group_sum(own.value());
  if (output < outputs && threadIdx.x == 0) y[output] = narrow<T>(sum);
}
