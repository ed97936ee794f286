// Quantization and FakeQuantization of (slices, length), with a scale for each slice.
//
// A block takes LOADS_IN_FLIGHT runs of BLOCK neighbouring packs, and a thread one pack of each.
// A pack never crosses a slice. With one slice, the elements after the last pack are done singly.

struct Levels { int rule, low, high, restore; };

template <class T> struct Quantizer {
  using A = Acc<T>;
  A step, offset;
  Levels levels;

  __device__ __forceinline__ Quantizer(const T* scale, const T* zero_point, long long slice,
                                       Levels levels)
      : step(widen(scale[slice])),
        offset(zero_point == nullptr ? A(0) : widen(zero_point[slice])),
        levels(levels) {
    // In double, where a whole exponent gives an exact power.
    if (levels.rule == CAMBRICON) step = A(exp2(trunc(double(step))));
  }

  // A true division: a product with 1 / step would move values across ties. NaN fails both tests.
  __device__ __forceinline__ A operator()(A x) const {
    const A rounded = rint((x == 0 && step == 0 ? A(0) : x / step) + offset);
    const A low = levels.low, high = levels.high;
    const A level = rounded < low ? low : rounded > high ? high : rounded;
    return levels.restore ? (level - offset) * step : level;
  }
};

// `slice_packs` is 0 if there is one slice.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 4)
    quantize(const T* x, const T* scale, const T* zero_point, T* y, Levels levels, long long count,
             long long slice_packs) {
  const long long packs = count / V;
  const long long first =
      static_cast<long long>(blockIdx.x) * BLOCK * LOADS_IN_FLIGHT + threadIdx.x;
  Loaded<T, V> loaded[LOADS_IN_FLIGHT] = {};
#pragma unroll
  for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
    if (first + k * BLOCK < packs) loaded[k] = fetch<V>(x + (first + k * BLOCK) * V);
  }

  Quantizer<T> quantized(scale, zero_point, 0, levels);
#pragma unroll
  for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
    const long long pack = first + k * BLOCK;
    if (pack >= packs) break;
    if (slice_packs > 0) quantized = Quantizer<T>(scale, zero_point, pack / slice_packs, levels);
    Acc<T> results[V];
#pragma unroll
    for (int i = 0; i < V; ++i) results[i] = quantized(loaded[k][i]);
    store_rounded(y + pack * V, results);
  }
  if (const long long at = packs * V + first; at < count)
    y[at] = narrow<T>(quantized(widen(x[at])));
}
