// Copying windows to columns, adding them back, and depthwise convolution by any windows.
#include "windows.cuh"

// Along one axis, tap t of place i meets place (i * stride + t * dilation - before) / spacing of
// the other tensor, if that is a whole number. From outputs to inputs the spacing is 1. From inputs
// to outputs it is the convolution's stride, and only every `period`th tap need be tried.
struct Sliding { Divisor places, spacing; int others, taps, stride, dilation, before, period; };

// The places that a launch takes in each plane, and the elements from one plane to the next.
struct Piece {
  long long count;
  Divisor places, planes;
  int first;
  long long source_inner, source_outer, target_inner, target_outer, tap_step;
};

// A thread gathers one pack of neighbouring windows for each tap. Planes are samples within
// channels. A row of the columns is filled up with zeros after `end`.
template <class Word, int V>
__global__ void __launch_bounds__(BLOCK)
    unfold(const Word* __restrict__ x, Word* __restrict__ y, Piece piece, int end, Sliding depth,
           Sliding height, Sliding width) {
  long long outer = thread_in_grid();
  if (outer >= piece.count) return;
  const int first = divide(outer, piece.places) * V;
  const long long inner = divide(outer, piece.planes);
  x += outer * piece.source_outer + inner * piece.source_inner;
  y += outer * piece.target_outer + inner * piece.target_inner + first;

  // Unsigned, so that whatever is in the padding is past the axis's end.
  unsigned d[V], h[V], w[V], corner[V];
#pragma unroll
  for (int i = 0; i < V; ++i) {
    const bool is_window = i < end - piece.first - first;
    const Place at(is_window ? piece.first + first + i : 0, height.places, width.places);
    d[i] = is_window ? at.d * depth.stride - depth.before : depth.others;
    h[i] = at.h * height.stride - height.before;
    w[i] = at.w * width.stride - width.before;
    corner[i] = (d[i] * height.others + h[i]) * width.others + w[i];
  }
  const unsigned slices = depth.others, rows = height.others, columns = width.others;
#pragma unroll 1
  for (int td = 0, th = 0, tw = 0; td < depth.taps; y += piece.tap_step) {
    const unsigned back = td * depth.dilation, down = th * height.dilation;
    const unsigned across = tw * width.dilation, offset = (back * rows + down) * columns + across;
    Pack<Word, V> pack;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const bool is_input = d[i] + back < slices && h[i] + down < rows && w[i] + across < columns;
      pack.at[i] = is_input ? x[corner[i] + offset] : 0;
    }
    store(y, pack);
    if (++tw == width.taps) {
      tw = 0;
      if (++th == height.taps) th = 0, ++td;
    }
  }
}

// The planes that a thread takes at one place. They share its index arithmetic.
constexpr int BUNDLE = 8;

// Calls `visit` with each tap that place i may meet, and the place that it does meet, or -1.
template <class Visit>
__device__ __forceinline__ void each_tap(int i, const Sliding& axis, Visit visit) {
  int quotient = i * axis.stride - axis.before;
  const int start = quotient, first = axis.period > 1 ? divide(quotient, axis.spacing) : 0;
#pragma unroll 1
  for (unsigned tap = first; tap < axis.taps; tap += axis.period) {
    int other = start + int(tap) * axis.dilation;
    const bool meets = other >= 0 && divide(other, axis.spacing) == 0 && other < axis.others;
    visit(tap, meets ? other : -1);
  }
}

// Each place of `y` gets the sum of what its taps meet in `x`, which starts at place `skipped`.
// Without `weight` that is folding: the outer planes are channels, and each tap has its own row.
// With it, they are samples. With `pads`, the padding is zeros, which an infinite weight spoils.
template <class T, class S>
__global__ void __launch_bounds__(BLOCK, 4)
    gather_taps(const S* __restrict__ x, const T* __restrict__ weight, const T* __restrict__ bias,
                T* __restrict__ y, Piece piece, long long outers, int skipped, int pads,
                Sliding depth, Sliding height, Sliding width) {
  long long outer = thread_in_grid();
  if (outer >= piece.count) return;
  const int position = piece.first + divide(outer, piece.places);
  const long long inner = divide(outer, piece.planes);
  outer *= BUNDLE;
  const int held = least<long long>(outers - outer, BUNDLE);
  const Place at(position, height.places, width.places);
  x += outer * piece.source_outer + inner * piece.source_inner - skipped;
  y += outer * piece.target_outer + inner * piece.target_inner + position;

  Acc<T> sums[BUNDLE];
#pragma unroll
  for (int k = 0; k < BUNDLE; ++k) {
    sums[k] = bias && k < held ? widen(bias[weight ? inner : outer + k]) : 0;
  }
  const long long filter = inner * depth.taps * height.taps * width.taps;
  each_tap(at.d, depth, [&](int td, int d) {
    each_tap(at.h, height, [&](int th, int h) {
      if ((d | h) < 0 && !pads) return;
      const unsigned row = (unsigned(d) * height.others + h) * width.others;
      each_tap(at.w, width, [&](int tw, int w) {
        const int loads = (d | h | w) < 0 ? 0 : held;
        if (!loads && !pads) return;
        const int tap = (td * height.taps + th) * width.taps + tw;
        const Acc<T> factor = weight ? widen(weight[filter + tap]) : 1;
        const S* from = x + tap * piece.tap_step + (row + w);
        S terms[BUNDLE] = {};
#pragma unroll
        for (int k = 0; k < BUNDLE; ++k) {
          if (k < loads) terms[k] = *from;
          from = one_pointer(from, piece.source_outer * sizeof(S));
        }
#pragma unroll
        for (int k = 0; k < BUNDLE; ++k) sums[k] += widen(terms[k]) * factor;
      });
    });
  });
#pragma unroll
  for (int k = 0; k < BUNDLE; ++k) {
    if (k < held) y[k * piece.target_outer] = narrow<T>(sums[k]);
  }
}

// A group takes up to BUNDLE taps of one row of one channel's filter, and one of `chunks` of the
// outputs of all samples. `partials` is (chunks, C, taps).
template <class T>
__global__ void __launch_bounds__(BLOCK)
    depthwise_weight_gradient(const T* __restrict__ dy, const T* __restrict__ x,
                              Acc<T>* __restrict__ partials, long long terms, long long per_chunk,
                              Divisor bundles, Divisor rows, Divisor channels, Divisor positions,
                              Sliding depth, Sliding height, Sliding width) {
  long long chunk = group_in_grid();
  const int tw = divide(chunk, bundles) * BUNDLE, row = divide(chunk, rows);
  const long long channel = divide(chunk, channels), end = least(terms, (chunk + 1) * per_chunk);
  const int held = least(width.taps - tw, BUNDLE);
  const int back = row / height.taps * depth.dilation - depth.before;
  const int down = row % height.taps * height.dilation - height.before;

  Acc<T> sums[BUNDLE] = {};
#pragma unroll 1
  for (long long term = chunk * per_chunk + threadIdx.x; term < end; term += blockDim.x) {
    long long sample = term;
    const int position = divide(sample, positions);
    const long long plane = sample * channels.value + channel;
    const Place at(position, height.places, width.places);
    const int d = at.d * depth.stride + back, h = at.h * height.stride + down;
    const unsigned w = at.w * width.stride - width.before + tw * width.dilation;
    const bool has_row = is_inside(d, depth.others) && is_inside(h, height.others);
    const Volume size = {depth.others, height.others, width.others};
    const T* from = has_row ? row_of(x, size, plane, d, h) : x;
    const T slope = dy[plane * positions.value + position];
    T values[BUNDLE] = {};
#pragma unroll
    for (int k = 0; k < BUNDLE; ++k) {
      const unsigned column = w + unsigned(k) * width.dilation;
      if (has_row && k < held && column < width.others) values[k] = from[column];
    }
#pragma unroll
    for (int k = 0; k < BUNDLE; ++k) sums[k] += widen(slope) * widen(values[k]);
  }
  partials += ((chunk * channels.value + channel) * rows.value + row) * width.taps + tw;
#pragma unroll
  for (int k = 0; k < BUNDLE; ++k) {
    if (k >= width.taps) break;
    const Acc<T> sum = group_sum(sums[k]);
    if (threadIdx.x == 0 && k < held && chunk * per_chunk < terms) partials[k] = sum;
  }
}
