// Resampling of (N, D, H, W, C), forward and backward.
//
// The channels of a pixel share their taps, so every load and store is a pack of V of them. A
// thread keeps to one pack of one output column, and goes down a band of rows. The tables are
// those of resample_stencil.cu and resample_sparse.cu.
#include "resample.cuh"

constexpr int PACKS_IN_FLIGHT = 8;
constexpr int ROW_TAPS_AT_ONCE = 2;

// The channels come in tiles, so that a block spans many columns, which share their inputs. The
// divisors count the threads of one pixel in a tile, and the tiles.
struct Channels { long long count; Divisor lanes, tiles; };

struct Column {
  Band band;
  long long sample, channel, channels;
  int w;

  __device__ __forceinline__ Column(const Bands& bands, const Channels& all, int height, int width)
      : band(bands, height, 1), sample(band.plane), channels(all.count) {
    w = band.column;
    const int lane = divide(w, all.lanes);
    channel = (divide(sample, all.tiles) * all.lanes.value + lane) * width;
  }

  // This thread's pack of a pixel.
  template <class T>
  __device__ __forceinline__ T* in(T* tensor, Volume size, int d, int h, int column) const {
    return tensor + (row_start(size, sample, d, h) + column) * channels + channel;
  }
};

// No arithmetic, so every bit pattern comes through, and dtypes of one size share a kernel.
template <class Word, int V>
__global__ void __launch_bounds__(BLOCK)
    resample_nearest_channels_last(const void* x, void* y, const int* depth_firsts,
                                   const int* row_firsts, const Step* __restrict__ steps,
                                   const int* column_firsts, Volume source, Volume target,
                                   Bands bands, Channels channels) {
  if (thread_in_grid() >= bands.threads) return;
  const Column column(bands, channels, target.height, V);
  const Band& band = column.band;
  const int d = depth_firsts[band.d], w = column_firsts[column.w];
  const Word* input = column.in(static_cast<const Word*>(x), source, d, 0, w);
  Word* output = column.in(static_cast<Word*>(y), target, band.d, band.first_row, column.w);
  const long long pitch = source.width * channels.count, step = target.width * channels.count;
  Pack<Word, V> pack;
  const auto read = [&](int h) { return load<V>(input + h * pitch); };
  const auto take = [&](const Pack<Word, V>& row) { pack = row; };
  const auto make = [&](int) { store(output, pack), output += step; };
  band.walk<1, LOADS_IN_FLIGHT>(row_firsts, steps, read, take, make);
}

// Linear (TAPS 2) or cubic (4). If DEEP, each row blends those of two slices. `row_weights` is null
// if the tensor has only a width, which is for linear alone.
template <class T, int V, int TAPS, int DEEP>
__global__ void __launch_bounds__(BLOCK, 2)
    resample_stencil_channels_last(const T* __restrict__ x, T* __restrict__ y,
                                   const int* depth_firsts, const Acc<T>* depth_weights,
                                   const int* row_firsts, const Step* __restrict__ steps,
                                   const Acc<T>* __restrict__ row_weights, const int* column_firsts,
                                   const Acc<T>* column_weights, Volume source, Volume target,
                                   Bands bands, Channels channels) {
  using A = Acc<T>;
  constexpr int LOADS = (1 + DEEP) * TAPS;
  using Inputs = Gathered<Loaded<T, V>, LOADS>;
  if (thread_in_grid() >= bands.threads) return;
  const Column column(bands, channels, target.height, V);
  const Band& band = column.band;
  const int first = column_firsts[column.w], first_slice = DEEP ? depth_firsts[band.d] : 0;
  const T* taps[LOADS];
  A weights[LOADS];
#pragma unroll
  for (int n = 0; n < LOADS; ++n) {
    const int s = n / TAPS, k = n % TAPS, d = DEEP ? least(first_slice + s, source.depth - 1) : 0;
    taps[n] = column.in(x, source, d, 0, clamped(first + k, source.width));
    weights[n] = column_weights[k * target.width + column.w];
    if (DEEP) weights[n] *= depth_weights[s * target.depth + band.d];
  }
  y = column.in(y, target, band.d, band.first_row, column.w);
  const long long pitch = source.width * channels.count, step = target.width * channels.count;

  A window[TAPS][V] = {};
  const auto read = [&](int h) {
    Inputs inputs;
#pragma unroll
    for (int n = 0; n < LOADS; ++n) inputs.at[n] = fetch<V>(taps[n] + h * pitch);
    return inputs;
  };
  const auto take = [&](const Inputs& inputs) {
    push(window, [&](int i) {
      return sum_of<LOADS>([&](int n) { return weights[n] * inputs.at[n][i]; });
    });
  };
  const auto make = [&](int h) { store_blend(y, window, row_weights + TAPS * h), y += step; };
  if (TAPS == 2 && !DEEP && row_weights == nullptr) {
    // There is one row. Outside a loop, the compiler would split its store.
#pragma unroll 1
    for (int h = 0; h < band.end_row; ++h, y += step) {
      take(read(h));
      store_rounded(y, window[TAPS - 1]);
    }
  } else {
    band.walk<TAPS, PACKS_IN_FLIGHT / LOADS>(row_firsts, steps, read, take, make);
  }
}

// A product with sparse matrices: area, any gradient, and the other modes where V is 1. Depth and
// height count as one axis of rows. The taps come in groups, filled up with ones of index -1.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 2)
    resample_sparse_channels_last(const T* __restrict__ x, T* __restrict__ y, const int* row_starts,
                                  const Tap<Acc<T>>* row_taps, const int* column_starts,
                                  const Tap<Acc<T>>* column_taps, Volume source, Volume target,
                                  Bands bands, Channels channels) {
  using A = Acc<T>;
  constexpr int ROWS = ROW_TAPS_AT_ONCE, COLUMNS = LOADS_IN_FLIGHT;
  if (thread_in_grid() >= bands.threads) return;
  const Column column(bands, channels, target.height, V);
  const int first_column = column_starts[column.w], end_column = column_starts[column.w + 1];
  const long long pitch = source.width * channels.count, step = target.width * channels.count;
  x = column.in(x, source, 0, 0, 0);
  y = column.in(y, target, 0, column.band.first_row, column.w);
#pragma unroll 1
  for (int h = column.band.first_row; h < column.band.end_row; ++h, y += step) {
    const int first_row = row_starts[h], end_row = row_starts[h + 1];
    A sums[V] = {};
#pragma unroll 1
    for (int c = first_column; c < end_column; c += COLUMNS) {
      const Pack<Tap<A>, COLUMNS> across = entries<COLUMNS>(column_taps + c);
      const T* columns[COLUMNS];
#pragma unroll
      for (int k = 0; k < COLUMNS; ++k) {
        columns[k] = one_pointer(x + across.at[k].index * channels.count);
      }
      A part[V] = {};
#pragma unroll 1
      for (int r = first_row; r < end_row; r += ROWS) {
        const Pack<Tap<A>, ROWS> down = entries<ROWS>(row_taps + r);
        Loaded<T, V> packs[ROWS][COLUMNS] = {};
#pragma unroll
        for (int n = 0; n < ROWS * COLUMNS; ++n) {
          const int j = n / COLUMNS, k = n % COLUMNS, row = down.at[j].index;
          const T* pack = one_pointer(columns[k], row * (pitch * sizeof(T)));
          if (row >= 0 && across.at[k].index >= 0) packs[j][k] = fetch<V>(pack);
        }
#pragma unroll
        for (int n = 0; n < ROWS * V; ++n) {
          const auto term = [&](int k) { return across.at[k].weight * packs[n / V][k][n % V]; };
          part[n % V] += down.at[n / V].weight * sum_of<COLUMNS>(term);
        }
      }
#pragma unroll
      for (int i = 0; i < V; ++i) sums[i] += part[i];
    }
    store_rounded(y, sums);
  }
}
