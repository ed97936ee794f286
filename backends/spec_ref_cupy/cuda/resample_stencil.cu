// Nearest, linear and cubic resampling to any size, forward.
//
// A thread makes V neighbouring outputs in each row of a band, so it stores 16 bytes at a time and
// fetches its column taps once. Walking down, it keeps the last TAPS input rows in registers,
// already resampled along the row, so each is gathered once however many outputs it serves.
//
// The host builds the tables, so no index depends on how the device rounds. Output j of an axis
// takes the inputs from firsts[j] on, clamped, with weights[k * outputs + j]. A tap of weight 0 is
// still multiplied: NaN must spread through it.

struct Band {
  long long plane;
  int d, first_row, end_row, column;

  __device__ __forceinline__ Band(Volume target, int rows, int width) {
    const int packs = target.width / width, bands = (target.height - 1) / rows + 1;
    const long long thread = thread_in_grid(), band = thread / packs, slice = band / bands;
    plane = slice / target.depth;
    d = static_cast<int>(slice - plane * target.depth);
    first_row = static_cast<int>(band - slice * bands) * rows;
    end_row = least(first_row + rows, target.height);
    column = static_cast<int>(thread - band * packs) * width;
  }
};

// No arithmetic, so every bit pattern comes through.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    resample_nearest(const T* __restrict__ x, T* __restrict__ y, const int* depth_firsts,
                     const int* __restrict__ row_firsts, const int* column_firsts, Volume source,
                     Volume target, int band_rows, long long threads) {
  if (thread_in_grid() >= threads) return;
  const Band band(target, band_rows, V);
  const Pack<int, V> columns = entries<V>(column_firsts + band.column);
  const int d = depth_firsts[band.d];
  Pack<T, V> pack = {};
  for (int h = band.first_row, held = -1; h < band.end_row; ++h) {
    if (const int wanted = row_firsts[h]; wanted != held) {
      const T* row = row_of(x, source, band.plane, d, held = wanted);
#pragma unroll
      for (int i = 0; i < V; ++i) pack.at[i] = row[columns.at[i]];
    }
    store(row_of(y, target, band.plane, band.d, h) + band.column, pack);
  }
}

template <class T, int V, int TAPS> struct Across {
  Pack<int, V> firsts;
  Pack<Acc<T>, V> weights[TAPS];
  int width;

  __device__ __forceinline__ Acc<T> operator()(const T* row, int i) const {
    Acc<T> sum = 0;
#pragma unroll
    for (int k = 0; k < TAPS; ++k) {
      sum += weights[k].at[i] * widen(row[clamped(firsts.at[i] + k, width)]);
    }
    return sum;
  }
};

// The weights of an axis that the tensor lacks are null. Only the linear mode has a depth.
template <class T, int V, int TAPS>
__global__ void __launch_bounds__(BLOCK)
    resample_stencil(const T* __restrict__ x, T* __restrict__ y, const int* depth_firsts,
                     const Acc<T>* depth_weights, const int* __restrict__ row_firsts,
                     const Acc<T>* __restrict__ row_weights, const int* column_firsts,
                     const Acc<T>* column_weights, Volume source, Volume target, int band_rows,
                     long long threads) {
  using A = Acc<T>;
  if (thread_in_grid() >= threads) return;
  const Band band(target, band_rows, V);
  Across<T, V, TAPS> across = {entries<V>(column_firsts + band.column), {}, source.width};
#pragma unroll
  for (int k = 0; k < TAPS; ++k) {
    across.weights[k] = entries<V>(column_weights + k * target.width + band.column);
  }
  const bool is_deep = TAPS == 2 && depth_weights != nullptr;
  const int front = depth_firsts[band.d], back = least(front + 1, source.depth - 1);
  const A front_weight = is_deep ? depth_weights[band.d] : 0;
  const A back_weight = is_deep ? depth_weights[target.depth + band.d] : 0;

  A window[TAPS][V] = {};
  const auto advance = [&](int h) {
    const T* row = row_of(x, source, band.plane, front, h);
    const T* behind = row_of(x, source, band.plane, back, h);
#pragma unroll
    for (int i = 0; i < V; ++i) {
#pragma unroll
      for (int k = 1; k < TAPS; ++k) window[k - 1][i] = window[k][i];
    }
    if (is_deep) {
#pragma unroll
      for (int i = 0; i < V; ++i) {
        window[TAPS - 1][i] = front_weight * across(row, i) + back_weight * across(behind, i);
      }
    } else {
#pragma unroll
      for (int i = 0; i < V; ++i) window[TAPS - 1][i] = across(row, i);
    }
  };

  if (row_weights == nullptr) {
    advance(0);
    store_rounded(row_of(y, target, band.plane, 0, 0) + band.column, window[TAPS - 1]);
    return;
  }
  for (int h = band.first_row, next = -TAPS; h < band.end_row; ++h) {
    const int first = row_firsts[h];
#pragma unroll 1
    for (next = next < first ? first : next; next < first + TAPS; ++next) {
      advance(clamped(next, source.height));
    }
    A sums[V] = {};
#pragma unroll
    for (int k = 0; k < TAPS; ++k) {
      const A weight = row_weights[k * target.height + h];
#pragma unroll
      for (int i = 0; i < V; ++i) sums[i] += weight * window[k][i];
    }
    store_rounded(row_of(y, target, band.plane, band.d, h) + band.column, sums);
  }
}
