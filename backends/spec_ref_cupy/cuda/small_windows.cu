// Pooling and depthwise convolution of contiguous planes, for windows of up to TAPS by TAPS at a
// stride S of 1 or 2, with at most half a window of padding.
//
// A plane is cut into bands of BAND rows of x. A block takes some neighbouring bands, of one plane
// or of many, so that its part of each tensor is one tile. A thread takes S columns of one band,
// and holds in registers all that they need. Gradients are gathered.
#include "windows.cuh"
#include "tiles.cuh"

constexpr int MOST_THREADS = 512;
// The gradient of a filter over 3x3 needs more registers than so many threads leave.
constexpr int MOST_THREADS_OF_LARGE = 256;
// 0 leaves the registers to the compiler, which spills for the older architectures.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
constexpr int POOLING_BLOCKS = 1;
#else
constexpr int POOLING_BLOCKS = 0;
#endif
// The threads whose gradients of a parameter go into one partial sum.
constexpr int SUMMED_COLUMNS = 16;

struct Bands { Divisor per_plane, columns; int count, per_block; };

// A tensor's planes, where the first thread's patch starts in one, and where its tile lies. Given
// `row_bytes`, the compiler spends one instruction on a row's address instead of four.
struct Planes { int height, width, top, left, offset, row_bytes; };

// The bands of a block, and this thread's.
struct Share {
  struct Band { int plane, number; } first, last, own;
  int column, bands;
  bool is_busy;

  __device__ __forceinline__ Share(const Bands& all, int block) {
    int nth = threadIdx.x;
    column = divide(nth, all.columns);
    bands = least(all.per_block, all.count - block * all.per_block);
    is_busy = nth < bands;
    first = band(all, block * all.per_block);
    last = band(all, block * all.per_block + bands - 1);
    own = band(all, block * all.per_block + (is_busy ? nth : 0));
  }

  static __device__ __forceinline__ Band band(const Bands& all, int index) {
    const int number = divide(index, all.per_plane);
    return {index, number};
  }
};

template <class T> __device__ __forceinline__ T* bytes_on(T* start, int bytes) {
  return (T*)((const char*)start + bytes);
}

// A thread's ROWS by COLUMNS of one tensor. The next band's are DOWN rows on, and the next
// thread's ACROSS columns. At most ABOVE of its rows lie above the plane.
template <int ROWS_, int COLUMNS_, int DOWN, int ACROSS, int ABOVE> struct Patch {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_;
  // The most that a thread moves. The launcher adds threads where a tile has more.
  static constexpr int ELEMENTS = ROWS * ACROSS;
  long long start;  // Of the block's tile, in the tensor.
  int count, top, left, corner, width, rows_left, row_bytes;

  __device__ __forceinline__ Patch(const Share& share, const Planes& planes)
      : width(planes.width), row_bytes(planes.row_bytes) {
    const int height = planes.height;
    const int begin = clamped(share.first.number * DOWN + planes.top, height + 1);
    const int end = clamped(share.last.number * DOWN + planes.top + ROWS, height + 1);
    start = (static_cast<long long>(share.first.plane) * height + begin) * width;
    count = ((share.last.plane - share.first.plane) * height + end - begin) * width;
    top = share.own.number * DOWN + planes.top;
    left = share.column * ACROSS + planes.left;
    corner = ((share.own.plane - share.first.plane) * height + top - begin) * width + left;
    rows_left = height - top;
  }

  __device__ __forceinline__ bool has_row(int r) const {
    return r < rows_left && (r >= ABOVE || top >= -r);
  }
  __device__ __forceinline__ bool has_column(int c) const { return is_inside(left + c, width); }

  // The indices are wider than the tensor whose planes they share.
  template <int WIDER = 1, class T>
  __device__ __forceinline__ T* row(const Tile<T>& tile, int r) const {
    return bytes_on(tile.cells + corner, r * WIDER * row_bytes);
  }

  template <int WIDER = 1, class T, class A>
  __device__ __forceinline__ A at(const Tile<T>& tile, int r, int c, A outside) const {
    return has_row(r) && has_column(c) ? A(widen(row<WIDER>(tile, r)[c])) : outside;
  }

  template <class T>
  __device__ __forceinline__ void set(const Tile<T>& tile,
                                      const float (&values)[ROWS][COLUMNS]) const {
#pragma unroll
    for (int n = 0; n < ROWS * COLUMNS; ++n) {
      const int r = n / COLUMNS, c = n % COLUMNS;
      if (has_row(r) && has_column(c)) row(tile, r)[c] = narrow<T>(values[r][c]);
    }
  }
};

// Forward, tap t of the window in row q meets row q * S + t of the inputs. A thread makes WIDE
// neighbouring columns.
template <int S, int BAND, int TAPS, int WIDE = 1>
using Inputs = Patch<BAND - S + TAPS, (WIDE - 1) * S + TAPS, BAND, WIDE * S, TAPS / 2>;
template <int S, int BAND, int WIDE = 1> using Outputs = Patch<BAND / S, WIDE, BAND / S, WIDE, 0>;
// Backward, it meets row (q - EARLIER) * S + t of the band. So it is with columns.
template <int S, int TAPS> constexpr int EARLIER = (TAPS - 1) / S;
template <int S, int BAND, int TAPS>
using Slopes =
    Patch<BAND / S + EARLIER<S, TAPS>, EARLIER<S, TAPS> + 1, BAND / S, 1, EARLIER<S, TAPS>>;
template <int S, int BAND> using Band = Patch<BAND, S, BAND, S, S - 1>;

// Calls `visit` for each tap in row `q` of the slopes that meets the band, with the slope's
// column, the tap's row and column, and the place in the band.
template <int S, int BAND, int TAPS, class Visit>
__device__ __forceinline__ void each_meeting(int q, Visit visit) {
#pragma unroll
  for (int n = 0; n < TAPS * TAPS; ++n) {
    const int th = n / TAPS, tw = n % TAPS, r = (q - EARLIER<S, TAPS>) * S + th;
    if (r >= 0 && r < BAND) visit(EARLIER<S, TAPS> - tw / S, th, tw, r, tw % S);
  }
}

// The kernel for 3x3 by 2 also pools smaller windows. The others have just their own.
template <int S, int TAPS> constexpr bool TAKES_FEWER_TAPS = S == 2 && TAPS == 3;

// In place of the padding, and of the taps that a window lacks, it reads a neighbour again.
template <int S, int BAND, int TAPS, class T>
__device__ __forceinline__ void maxima(const Inputs<S, BAND, TAPS>& from,
                                       const Outputs<S, BAND>& to, const Tile<T>& source,
                                       int taps_down, int taps_across,
                                       float (&results)[BAND / S][1], long long* indices) {
  static_assert(TAPS <= 3, "only the first row may lie above the plane");
  constexpr int ROWS = BAND - S + TAPS;
  float best[ROWS];
  unsigned place[ROWS], columns[TAPS];
  const T* cells[TAPS];
#pragma unroll
  for (int c = 0; c < TAPS; ++c) {
    columns[c] = clamped(from.left + least(c, taps_across - 1), from.width);
    cells[c] = from.row(source, 0) + (int(columns[c]) - from.left);
  }
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const int row = r == 0 ? from.top < 0 : least(r, from.rows_left - 1);
    unsigned column = 0;
#pragma unroll
    for (int c = 0; c < TAPS; ++c) {
      const float value = widen(*bytes_on(cells[c], row * from.row_bytes));
      if (c == 0 || beats(value, best[r])) best[r] = value, column = columns[c];
    }
    place[r] = unsigned(from.top + row) * from.width + column;
  }
#pragma unroll
  for (int q = 0; q < BAND / S; ++q) {
    unsigned index = place[q * S];
    results[q][0] = best[q * S];
#pragma unroll
    for (int t = 1; t < TAPS; ++t) {
      const int r = q * S + t;
      const bool wins = (t < taps_down) & beats(best[r], results[q][0]);
      if (wins) results[q][0] = best[r], index = place[r];
    }
    if (to.has_row(q)) *row_at(indices, q, to.width) = index;
  }
}

template <int S, int BAND, int TAPS, class T>
__device__ __forceinline__ void averages(const Inputs<S, BAND, TAPS>& from, const Tile<T>& source,
                                         int taps_down, int taps_across, float scale,
                                         float (&results)[BAND / S][1]) {
  float rows[BAND - S + TAPS];
#pragma unroll
  for (int r = 0; r < BAND - S + TAPS; ++r) {
    rows[r] = sum_of<TAPS>([&](int c) { return c < taps_across ? from.at(source, r, c, 0.f) : 0; });
  }
#pragma unroll
  for (int q = 0; q < BAND / S; ++q) {
    const float sum = sum_of<TAPS>([&](int t) { return t < taps_down ? rows[q * S + t] : 0; });
    results[q][0] = scale * sum;
  }
}

template <class T, int V, int S, int BAND, int TAPS>
__global__ void __launch_bounds__(MOST_THREADS, POOLING_BLOCKS)
    pool_small(const T* x, T* __restrict__ y, long long* __restrict__ indices, Bands bands,
               Planes inputs, Planes outputs, int pooling, int taps_down, int taps_across,
               float scale) {
  if (!TAKES_FEWER_TAPS<S, TAPS>) taps_down = taps_across = TAPS;
  const Share share(bands, blockIdx.x);
  const Inputs<S, BAND, TAPS> from(share, inputs);
  const Outputs<S, BAND> to(share, outputs);
  const Tile<T> source(x + from.start, from.count, inputs.offset);
  const Tile<T> target(y + to.start, to.count, outputs.offset);
  const Arriving<T, from.ELEMENTS> values(source, x + from.start);
  keep_loads_together();
  values.put_in(source);
  __syncthreads();

  if (share.is_busy) {
    float results[BAND / S][1];
    switch (pooling) {
      case MAXIMA:
        indices += to.start + to.corner;
        maxima<S, BAND, TAPS>(from, to, source, taps_down, taps_across, results, indices);
        break;
      case AVERAGES:
        averages<S, BAND, TAPS>(from, source, taps_down, taps_across, scale, results);
    }
    to.set(target, results);
  }
  __syncthreads();
  target.template write<to.ELEMENTS>(y + to.start);
}

template <int S, int BAND, int TAPS, class T>
__device__ __forceinline__ void add_to_winners(const Slopes<S, BAND, TAPS>& from,
                                               const Band<S, BAND>& to, const Tile<T>& source,
                                               const Tile<long long>& winners,
                                               float (&sums)[BAND][S]) {
  constexpr int WIDER = sizeof(long long) / sizeof(T), COLUMNS = EARLIER<S, TAPS> + 1;
  const unsigned corner = unsigned(to.top) * to.width + to.left;
#pragma unroll
  for (int q = 0; q < from.ROWS; ++q) {
    float slope[COLUMNS];
    unsigned winner[COLUMNS];
#pragma unroll
    for (int k = 0; k < COLUMNS; ++k) {
      slope[k] = from.at(source, q, k, 0.0f);
      winner[k] = from.template at<WIDER>(winners, q, k, 0u) - corner;
    }
    each_meeting<S, BAND, TAPS>(q, [&](int k, int, int, int r, int c) {
      if (winner[k] == unsigned(r * to.width + c)) sums[r][c] += slope[k];
    });
  }
}

template <int S, int BAND, int TAPS, class T>
__device__ __forceinline__ void add_to_all(const Slopes<S, BAND, TAPS>& from, const Tile<T>& source,
                                           int taps_down, int taps_across, float scale,
                                           float (&sums)[BAND][S]) {
#pragma unroll
  for (int q = 0; q < from.ROWS; ++q) {
    float row[S] = {};
#pragma unroll
    for (int tw = 0; tw < TAPS; ++tw) {
      const float slope = from.at(source, q, EARLIER<S, TAPS> - tw / S, 0.0f);
      if (tw == 0 || tw < taps_across) row[tw % S] += scale * slope;
    }
    each_meeting<S, BAND, TAPS>(q, [&](int, int th, int tw, int r, int c) {
      if (tw < S && (th == 0 || th < taps_down)) sums[r][c] += row[c];
    });
  }
}

template <class T, int V, int S, int BAND, int TAPS>
__global__ void __launch_bounds__(MOST_THREADS, POOLING_BLOCKS)
    pool_small_backward(const T* dy, const long long* indices, T* dx, Bands bands, Planes inputs,
                        Planes outputs, int indices_offset, int pooling, int taps_down,
                        int taps_across, float scale) {
  if (!TAKES_FEWER_TAPS<S, TAPS>) taps_down = taps_across = TAPS;
  const Share share(bands, blockIdx.x);
  const Slopes<S, BAND, TAPS> from(share, outputs);
  const Band<S, BAND> to(share, inputs);
  const Tile<T> source(dy + from.start, from.count, outputs.offset);
  const Tile<T> target(dx + to.start, to.count, inputs.offset);
  const Tile<long long> winners(indices + from.start, indices ? from.count : 0, indices_offset);
  const Arriving<T, from.ELEMENTS> slopes(source, dy + from.start);
  const Arriving<long long, from.ELEMENTS> places(winners, indices + from.start);
  keep_loads_together();
  slopes.put_in(source);
  places.put_in(winners);
  __syncthreads();

  if (share.is_busy) {
    float sums[BAND][S] = {};
    switch (pooling) {
      case MAXIMA:
        add_to_winners<S, BAND, TAPS>(from, to, source, winners, sums);
        break;
      case AVERAGES:
        add_to_all<S, BAND, TAPS>(from, source, taps_down, taps_across, scale, sums);
    }
    to.set(target, sums);
  }
  __syncthreads();
  target.template write<to.ELEMENTS>(dx + to.start);
}

template <class T, int V, int S, int BAND, int TAPS>
__global__ void __launch_bounds__(MOST_THREADS)
    depthwise_small(const T* __restrict__ x, const T* __restrict__ weight,
                    const T* __restrict__ bias, T* __restrict__ y, Bands bands, Planes inputs,
                    Planes outputs, Divisor channels) {
  // Neighbouring threads then start in neighbouring banks of shared memory.
  constexpr int WIDE = S == 1 ? sizeof(float) / sizeof(T) : 1;
  const Share share(bands, blockIdx.x);
  const Inputs<S, BAND, TAPS, WIDE> from(share, inputs);
  const Outputs<S, BAND, WIDE> to(share, outputs);
  const Tile<T> source(x + from.start, from.count, inputs.offset);
  const Tile<T> target(y + to.start, to.count, outputs.offset);
  const Arriving<T, from.ELEMENTS> values(source, x + from.start);

  int sample = share.own.plane;
  const long long channel = divide(sample, channels);
  T filter[TAPS * TAPS], offset = {};
#pragma unroll
  for (int n = 0; n < TAPS * TAPS; ++n) filter[n] = weight[channel * (TAPS * TAPS) + n];
  if (bias) offset = bias[channel];
  values.put_in(source);
  __syncthreads();

  if (share.is_busy) {
    float sums[BAND / S][WIDE];
#pragma unroll
    for (int n = 0; n < BAND / S * WIDE; ++n) sums[n / WIDE][n % WIDE] = widen(offset);
#pragma unroll
    for (int r = 0; r < from.ROWS; ++r) {
#pragma unroll
      for (int c = 0; c < from.COLUMNS; ++c) {
        // A window's middle is never in the padding.
        const bool is_input = from.has_row(r) && (c == TAPS / 2 || from.has_column(c));
        const float value = is_input ? widen(from.row(source, r)[c]) : 0;
#pragma unroll
        for (int n = 0; n < TAPS * WIDE; ++n) {
          const int th = n / WIDE, k = n % WIDE, q = (r - th) / S, tw = c - k * S;
          const bool meets = r >= th && (r - th) % S == 0 && q < BAND / S && is_inside(tw, TAPS);
          if (meets) sums[q][k] += value * widen(filter[th * TAPS + tw]);
        }
      }
    }
    to.set(target, sums);
  }
  __syncthreads();
  target.template write<to.ELEMENTS>(y + to.start);
}

// Here the bands are those of one sample. A block takes them in `per_block` samples in turn.
struct Samples { long long inputs, outputs; Divisor blocks; int count, per_block; };

// Each slope that a thread reads serves both dx and the weight's gradient. Without `x` there is
// only dx. `partials` is (turns of blocks, bands of a plane, parts of a band, C, PARAMETERS).
template <class T, int V, int S, int BAND, int TAPS>
__global__ void __launch_bounds__(TAPS > 3 ? MOST_THREADS_OF_LARGE : MOST_THREADS, TAPS > 3)
    depthwise_small_backward(const T* dy, const T* x, const T* weight, T* dx, float* partials,
                             Bands bands, Planes inputs, Planes outputs, int x_offset,
                             Samples samples, Divisor parts, int channels) {
  constexpr int PARAMETERS = TAPS * TAPS + 1;  // The weights, and then the bias.
  int turn = blockIdx.x;
  const int block = divide(turn, samples.blocks);
  const Share share(bands, block);
  const Slopes<S, BAND, TAPS> from(share, outputs);
  const Band<S, BAND> to(share, inputs);

  // A window that does not exist must add nothing, even beside an infinite weight or input.
  const auto has_window = [&](int tw) { return from.has_column(EARLIER<S, TAPS> - tw / S); };
  float filter[TAPS * TAPS], gradients[PARAMETERS] = {};
  weight += static_cast<long long>(share.own.plane) * (TAPS * TAPS);
#pragma unroll
  for (int n = 0; n < TAPS * TAPS; ++n) filter[n] = has_window(n % TAPS) ? widen(weight[n]) : 0;

  const int first = turn * samples.per_block;
  long long input = first * samples.inputs + to.start;
  dy += first * samples.outputs + from.start;
#pragma unroll 1
  for (int left = least(samples.per_block, samples.count - first); left > 0; --left) {
    const Tile<T> source(dy, from.count, outputs.offset);
    const Tile<T> saved(x + input, x ? to.count : 0, x_offset);
    const Tile<T> target(dx + input, to.count, inputs.offset);
    const Arriving<T, from.ELEMENTS> slopes(source, dy);
    const Arriving<T, to.ELEMENTS> values(saved, x + input);
    keep_loads_together();
    slopes.put_in(source);
    values.put_in(saved);
    __syncthreads();

    if (share.is_busy) {
      float own[BAND][S], sums[BAND][S] = {};
#pragma unroll
      for (int n = 0; n < BAND * S; ++n) {
        own[n / S][n % S] = x ? to.at(saved, n / S, n % S, 0.0f) : 0;
      }
#pragma unroll
      for (int q = 0; q < from.ROWS; ++q) {
        if (!from.has_row(q)) continue;
        float slope[from.COLUMNS];
#pragma unroll
        for (int k = 0; k < from.COLUMNS; ++k) {
          slope[k] = from.has_column(k) ? widen(from.row(source, q)[k]) : 0;
        }
        each_meeting<S, BAND, TAPS>(q, [&](int k, int th, int tw, int r, int c) {
          sums[r][c] += slope[k] * filter[th * TAPS + tw];
          gradients[th * TAPS + tw] += slope[k] * own[r][c];
          // The middle tap is never in the padding, so just one thread has it.
          if (th == TAPS / 2 && tw == TAPS / 2) gradients[PARAMETERS - 1] += slope[k];
        });
      }
      to.set(target, sums);
    }
    __syncthreads();
    target.template write<to.ELEMENTS>(dx + input);
    input += samples.inputs;
    dy += samples.outputs;
  }
  if (!x) return;

  __syncthreads();  // The tiles' memory is used again.
  float* cells = reinterpret_cast<float*>(dynamic_shared);
#pragma unroll
  for (int n = 0; n < PARAMETERS; ++n) {
    const bool counts = n == PARAMETERS - 1 || has_window(n % TAPS);
    cells[threadIdx.x * PARAMETERS + n] = counts ? gradients[n] : 0;
  }
  __syncthreads();
  const int columns = bands.columns.value;
#pragma unroll 1
  for (int n = threadIdx.x; n < share.bands * int(parts.value) * PARAMETERS; n += blockDim.x) {
    int nth = n / PARAMETERS;
    const int part = divide(nth, parts), column = part * SUMMED_COLUMNS;
    const float* terms = cells + (nth * columns + column) * PARAMETERS + n % PARAMETERS;
    const float sum = sum_of<SUMMED_COLUMNS>(
        [&](int k) { return k < columns - column ? terms[k * PARAMETERS] : 0; });
    const auto band = Share::band(bands, block * bands.per_block + nth);
    const long long row = (turn * bands.per_plane.value + band.number) * parts.value + part;
    partials[(row * channels + band.plane) * PARAMETERS + n % PARAMETERS] = sum;
  }
}
