// Nearest, linear and cubic resampling to any size, forward.
//
// A thread makes V neighbouring outputs in each row of a band, so it stores 16 bytes at a time and
// fetches its column taps once. It walks down the input rows that the band needs, and asks for
// several before it uses one. It keeps the last TAPS of them in registers, already resampled along
// the row, so each is gathered once however many outputs it serves.
//
// The host builds the tables, so no index depends on how the device rounds. Output j of the depth
// or the width takes the inputs from firsts[j] on, clamped, with weights[k * outputs + j]. A tap of
// weight 0 is still multiplied: NaN must spread through it.
#include "resample.cuh"

constexpr int GATHERED_BYTES = 128;  // of a thread's registers, for the loads in flight

// How many steps to read at once, if each takes so many loads.
template <class T, int LOADS, int FIT = GATHERED_BYTES / (LOADS * sizeof(Acc<T>))>
constexpr int STEPS_AHEAD = FIT < 1 ? 1 : FIT > LOADS_IN_FLIGHT ? LOADS_IN_FLIGHT : FIT;

// No arithmetic, so every bit pattern comes through.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK)
    resample_nearest(const T* __restrict__ x, T* __restrict__ y, const int* depth_firsts,
                     const int* row_firsts, const Step* __restrict__ steps,
                     const int* column_firsts, Volume source, Volume target, Bands bands) {
  if (thread_in_grid() >= bands.threads) return;
  const Band band(bands, target.height, V);
  const Pack<int, V> columns = entries<V>(column_firsts + band.column);
  x = row_of(x, source, band.plane, depth_firsts[band.d], 0);
  y = row_of(y, target, band.plane, band.d, band.first_row) + band.column;
  Pack<T, V> pack;
  const auto read = [&](int h) {
    const T* row = row_at(x, h, source.width);
    Gathered<T, V> inputs;
#pragma unroll
    for (int i = 0; i < V; ++i) inputs.at[i] = row[columns.at[i]];
    return inputs;
  };
  const auto take = [&](const Gathered<T, V>& inputs) {
#pragma unroll
    for (int i = 0; i < V; ++i) pack.at[i] = inputs.at[i];
  };
  const auto make = [&](int) { store(y, pack), y += target.width; };
  band.walk<1, STEPS_AHEAD<T, V>>(row_firsts, steps, read, take, make);
}

// If DEEP, each row blends those of two slices. `row_weights` has TAPS for each output row, and is
// null if the tensor has only a width.
template <class T, int V, int TAPS, int DEEP>
__global__ void __launch_bounds__(BLOCK, 1)
    resample_stencil(const T* __restrict__ x, T* __restrict__ y, const int* depth_firsts,
                     const Acc<T>* depth_weights, const int* row_firsts,
                     const Step* __restrict__ steps, const Acc<T>* __restrict__ row_weights,
                     const int* column_firsts, const Acc<T>* column_weights, Volume source,
                     Volume target, Bands bands) {
  using A = Acc<T>;
  constexpr int SLICES = 1 + DEEP, LOADS = SLICES * TAPS * V;
  if (thread_in_grid() >= bands.threads) return;
  const Band band(bands, target.height, V);
  const Pack<int, V> firsts = entries<V>(column_firsts + band.column);
  Pack<A, V> across[TAPS];
  unsigned columns[TAPS][V];
#pragma unroll
  for (int k = 0; k < TAPS; ++k) {
    across[k] = entries<V>(column_weights + k * target.width + band.column);
#pragma unroll
    for (int i = 0; i < V; ++i) columns[k][i] = clamped(firsts.at[i] + k, source.width);
  }
  const T* slices[SLICES];
  A deep[SLICES];
#pragma unroll
  for (int s = 0; s < SLICES; ++s) {
    const int d = DEEP ? least(depth_firsts[band.d] + s, source.depth - 1) : 0;
    slices[s] = row_of(x, source, band.plane, d, 0);
    deep[s] = DEEP ? depth_weights[s * target.depth + band.d] : 1;
  }
  y = row_of(y, target, band.plane, band.d, band.first_row) + band.column;

  A window[TAPS][V] = {};
  const auto read = [&](int h) {
    Gathered<T, LOADS> inputs;
#pragma unroll
    for (int n = 0; n < LOADS; ++n) {
      const T* row = row_at(slices[n / (TAPS * V)], h, source.width);
      inputs.at[n] = row[columns[n / V % TAPS][n % V]];
    }
    return inputs;
  };
  const auto take = [&](const Gathered<T, LOADS>& inputs) {
    push(window, [&](int i) {
      return sum_of<SLICES>([&](int s) {
        const auto tap = [&](int k) {
          return across[k].at[i] * widen(inputs.at[(s * TAPS + k) * V + i]);
        };
        return DEEP ? deep[s] * sum_of<TAPS>(tap) : sum_of<TAPS>(tap);
      });
    });
  };
  const auto make = [&](int h) {
    store_blend(y, window, row_weights + TAPS * h), y += target.width;
  };
  if (!DEEP && row_weights == nullptr) {
    take(read(0));
    store_rounded(y, window[TAPS - 1]);
  } else {
    band.walk<TAPS, STEPS_AHEAD<T, LOADS>>(row_firsts, steps, read, take, make);
  }
}
