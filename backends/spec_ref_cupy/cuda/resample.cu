// Resampling of (planes, depth, height, width); lower ranks have leading axes of length 1.
//
// Every kernel gathers. The gradient is the same product with transposed tables, so it needs no
// atomics and is the same from run to run. The host builds the tables, so no index depends on how
// the device rounds. A tap of weight 0 is still multiplied: NaN must spread through it.

constexpr int ROWS_PER_THREAD = 4;

template <class A> struct alignas(2 * sizeof(A)) Tap { A weight; int index; };

struct Volume { int depth, height, width; };

template <class T>
__device__ __forceinline__ T* row_of(T* tensor, Volume size, long long plane, int d, int h) {
  return tensor + ((plane * size.depth + d) * size.height + h) * size.width;
}

// Nearest, linear and cubic, forward: TAPS taps for each output column, and `depth_count` and
// `row_count` for the other axes. A thread makes V neighbouring outputs in each of a few rows, so
// it stores 16 bytes at a time and fetches its column taps once.
template <class T, int V, int TAPS>
__global__ void __launch_bounds__(BLOCK)
    resample_stencil(const T* x, T* y, const Tap<Acc<T>>* depth_taps, const Tap<Acc<T>>* row_taps,
                     const Tap<Acc<T>>* column_taps, Volume source, Volume target, int depth_count,
                     int row_count, long long threads) {
  using A = Acc<T>;
  const long long thread = thread_in_grid();
  if (thread >= threads) return;
  const int packs = target.width / V, bands = (target.height - 1) / ROWS_PER_THREAD + 1;
  const long long band = thread / packs, slice = band / bands, plane = slice / target.depth;
  const int column = static_cast<int>(thread - band * packs) * V;
  const int first_row = static_cast<int>(band - slice * bands) * ROWS_PER_THREAD;
  const int d = static_cast<int>(slice - plane * target.depth);

  Tap<A> across[V][TAPS];
#pragma unroll
  for (int i = 0; i < V; ++i) {
#pragma unroll
    for (int k = 0; k < TAPS; ++k) across[i][k] = column_taps[(column + i) * TAPS + k];
  }

#pragma unroll 1
  for (int h = first_row; h < least(first_row + ROWS_PER_THREAD, target.height); ++h) {
    T* output = row_of(y, target, plane, d, h) + column;
    if constexpr (TAPS == 1) {
      // No arithmetic, so every bit pattern comes through.
      const T* row = row_of(x, source, plane, depth_taps[d].index, row_taps[h].index);
      Pack<T, V> pack;
#pragma unroll
      for (int i = 0; i < V; ++i) pack.at[i] = row[across[i][0].index];
      store(output, pack);
    } else {
      A sums[V] = {};
      for (int a = 0; a < depth_count; ++a) {
        for (int b = 0; b < row_count; ++b) {
          const Tap<A> deep = depth_taps[d * depth_count + a], down = row_taps[h * row_count + b];
          const T* row = row_of(x, source, plane, deep.index, down.index);
#pragma unroll
          for (int i = 0; i < V; ++i) {
            A along_row = 0;
#pragma unroll
            for (int k = 0; k < TAPS; ++k) {
              along_row += across[i][k].weight * widen(row[across[i][k].index]);
            }
            sums[i] += deep.weight * down.weight * along_row;
          }
        }
      }
      store_rounded(output, sums);
    }
  }
}

// When an axis is doubled, the two outputs of input i lean a quarter towards the inputs before
// and after it. The very first output is clamped onto input 0, with input 1 as a tap of weight 0.
template <class A> struct Neighbours {
  int before, after;
  A before_weight;

  __device__ __forceinline__ Neighbours(int first, int last, int length)
      : before(first > 0 ? first - 1 : least(1, length - 1)),
        after(least(last + 1, length - 1)),
        before_weight(first > 0 ? A(0.25) : A(0)) {}
};

template <class A> __device__ __forceinline__ A lean(A own, A neighbour, A weight) {
  return (1 - weight) * own + weight * neighbour;
}

template <class T, int V>
__device__ __forceinline__ void double_row(const T* row, int column, Neighbours<Acc<T>> beside,
                                           Acc<T> (&outputs)[V]) {
  using A = Acc<T>;
  const Pack<T, V / 2> own = load<V / 2>(row + column);
  A inputs[V / 2 + 2];
  inputs[0] = widen(row[beside.before]);
  inputs[V / 2 + 1] = widen(row[beside.after]);
#pragma unroll
  for (int i = 0; i < V / 2; ++i) inputs[i + 1] = widen(own.at[i]);
#pragma unroll
  for (int i = 0; i < V / 2; ++i) {
    outputs[2 * i] = lean(inputs[i + 1], inputs[i], i == 0 ? beside.before_weight : A(0.25));
    outputs[2 * i + 1] = lean(inputs[i + 1], inputs[i + 2], A(0.25));
  }
}

// Height and width doubled, nearest (TAPS 1) or bilinear (TAPS 2), with no tables. A thread takes
// V / 2 inputs of one row and stores 16 bytes into each of two output rows.
template <class T, int V, int TAPS>
__global__ void __launch_bounds__(BLOCK)
    resample_doubled(const T* x, T* y, int height, int width, long long threads) {
  using A = Acc<T>;
  const long long thread = thread_in_grid();
  if (thread >= threads) return;
  const int packs = width / (V / 2);
  const long long row = thread / packs, output_width = 2LL * width;
  const int column = static_cast<int>(thread - row * packs) * (V / 2);
  const T* input = x + row * width;
  T* output = y + 2 * row * output_width + 2LL * column;

  if constexpr (TAPS == 1) {
    const Pack<T, V / 2> own = load<V / 2>(input + column);
    Pack<T, V> twice;
#pragma unroll
    for (int i = 0; i < V; ++i) twice.at[i] = own.at[i / 2];
    store(output, twice);
    store(output + output_width, twice);
  } else {
    const int h = static_cast<int>(row % height);
    const Neighbours<A> rows(h, h, height), columns(column, column + V / 2 - 1, width);
    A upper[V], middle[V], lower[V];
    double_row(input + static_cast<long long>(rows.before - h) * width, column, columns, upper);
    double_row(input, column, columns, middle);
    double_row(input + static_cast<long long>(rows.after - h) * width, column, columns, lower);
#pragma unroll
    for (int i = 0; i < V; ++i) {
      upper[i] = lean(middle[i], upper[i], rows.before_weight);
      lower[i] = lean(middle[i], lower[i], A(0.25));
    }
    store_rounded(output, upper);
    store_rounded(output + output_width, lower);
  }
}

// In the last two kernels, output j of an axis has taps[starts[j]] up to taps[starts[j + 1]].

// One spare cell after every 32, so that threads a few cells apart use different banks.
__device__ __forceinline__ int padded(int cell) { return cell + cell / WARP; }

// Area forward, and every mode backward, one axis after another. A group makes blockDim.x * V
// outputs of one row. It first sums over depth and height, with coalesced reads, into a line of
// `pitch` cells in shared memory, and then gathers along that line. `spans` has the first input
// column and the column count for each tile of a row.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    resample_separable(const T* x, T* y, const int* depth_starts, const Tap<Acc<T>>* depth_taps,
                       const int* row_starts, const Tap<Acc<T>>* row_taps, const int* column_starts,
                       const Tap<Acc<T>>* column_taps, const Pair<int>* spans, Volume source,
                       Volume target, int tiles, int pitch, long long rows) {
  using A = Acc<T>;
  A* line = reinterpret_cast<A*>(dynamic_shared) + threadIdx.y * pitch;
  const int tile = blockIdx.x % tiles;
  const Pair<int> span = spans[tile];
  const long long row = static_cast<long long>(blockIdx.x / tiles) * blockDim.y + threadIdx.y;

  if (row < rows) {
    const long long slice = row / target.height, plane = slice / target.depth;
    const int h = static_cast<int>(row - slice * target.height);
    const int d = static_cast<int>(slice - plane * target.depth);
    for (int cell = threadIdx.x * V; cell < span.second; cell += blockDim.x * V) {
      A sums[V] = {};
      for (int a = depth_starts[d]; a < depth_starts[d + 1]; ++a) {
        const Tap<A> deep = depth_taps[a];
        A of_slice[V] = {};
        for (int b = row_starts[h]; b < row_starts[h + 1]; ++b) {
          const Tap<A> down = row_taps[b];
          const T* input = row_of(x, source, plane, deep.index, down.index);
          const Pack<T, V> pack = load<V>(input + span.first + cell);
#pragma unroll
          for (int i = 0; i < V; ++i) of_slice[i] += down.weight * widen(pack.at[i]);
        }
#pragma unroll
        for (int i = 0; i < V; ++i) sums[i] += deep.weight * of_slice[i];
      }
#pragma unroll
      for (int i = 0; i < V; ++i) line[padded(cell + i)] = sums[i];
    }
  }
  __syncthreads();

  const int column = (tile * blockDim.x + threadIdx.x) * V;
  if (row >= rows || column >= target.width) return;
  A sums[V] = {};
#pragma unroll
  for (int i = 0; i < V; ++i) {
    for (int c = column_starts[column + i]; c < column_starts[column + i + 1]; ++c) {
      const Tap<A> across = column_taps[c];
      sums[i] += across.weight * line[padded(across.index - span.first)];
    }
  }
  store_rounded(y + row * target.width + column, sums);
}

// The same product where an output has too many taps for one thread, as in pooling to 1. A group
// makes one output, and its threads share the taps. Sums this long are kept in double.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    resample_wide(const T* x, T* y, const int* depth_starts, const Tap<Acc<T>>* depth_taps,
                  const int* row_starts, const Tap<Acc<T>>* row_taps, const int* column_starts,
                  const Tap<Acc<T>>* column_taps, Volume source, Volume target, long long outputs) {
  const long long output = group_in_grid();
  double sum = 0;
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
      sum += double(deep.weight) * down.weight * across.weight * widen(value);
    }
  }
  sum = group_sum(sum);
  if (output < outputs && threadIdx.x == 0) y[output] = narrow<T>(sum);
}
