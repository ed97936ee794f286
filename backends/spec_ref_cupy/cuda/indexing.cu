// Reading and adding at indices, along the middle axis of (outer, length, inner).
#include "numbers.cuh"
#include "ranking.cuh"

enum WordSize { BYTES_1, BYTES_2, BYTES_4, BYTES_8, BYTES_16 };

// The result is (outer, indices, words), and the strides of the index are 0 where it is repeated.
struct Lookup {
  Divisor words, indices;
  long long count, length, outer_stride, row_stride, word_stride;
  int word, number;
};

template <class Word>
__device__ __forceinline__ void move_words(void* y, const void* x, long long first, long long count,
                                           const long long (&from)[LOADS_IN_FLIGHT]) {
  Word words[LOADS_IN_FLIGHT] = {};
#pragma unroll
  for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
    if (from[k] >= 0) words[k] = static_cast<const Word*>(x)[from[k]];
  }
#pragma unroll
  for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
    const long long at = first + k * blockDim.x;
    if (at < count) static_cast<Word*>(y)[at] = words[k];
  }
}

// A thread moves LOADS_IN_FLIGHT words, of up to V of T each. An index out of range gives 0.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 4)
    gather(void* y, const void* x, const void* index, Lookup lookup) {
  const long long first =
      static_cast<long long>(blockIdx.x) * (LOADS_IN_FLIGHT * blockDim.x) + threadIdx.x;
  long long from[LOADS_IN_FLIGHT];
#pragma unroll
  for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
    long long outer = least(first + k * blockDim.x, lookup.count - 1);
    const long long word = divide(outer, lookup.words), place = divide(outer, lookup.indices);
    const long long at =
        outer * lookup.outer_stride + place * lookup.row_stride + word * lookup.word_stride;
    const long long row = lookup.number == INT64 ? static_cast<const long long*>(index)[at]
                                                 : static_cast<const int*>(index)[at];
    const bool is_in_range = 0 <= row && row < lookup.length;
    from[k] = is_in_range ? (outer * lookup.length + row) * lookup.words.value + word : -1;
  }
  switch (lookup.word) {
    case BYTES_1: return move_words<unsigned char>(y, x, first, lookup.count, from);
    case BYTES_2: return move_words<unsigned short>(y, x, first, lookup.count, from);
    case BYTES_4: return move_words<unsigned>(y, x, first, lookup.count, from);
    case BYTES_8: return move_words<unsigned long long>(y, x, first, lookup.count, from);
    case BYTES_16: return move_words<Pack<T, V>>(y, x, first, lookup.count, from);
  }
}

// To scatter, each line of the index is first sorted, so the terms of one output are a run of
// entries, in the order of their places. An entry's rank is the complement of its index.

__device__ __forceinline__ long long start_of(const Entry* line, long long count, long long index) {
  return preceding(line, count, {~index, 0});
}

// For each line, where the run of each index from 0 to the length itself starts.
template <class I>
__global__ void __launch_bounds__(BLOCK)
    find_starts(I* starts, const Entry* sorted, long long lines, long long indices, Divisor ends) {
  I line = thread_in_grid();
  const I index = divide(line, ends);
  if (line < lines) starts[thread_in_grid()] = start_of(sorted + line * indices, indices, index);
}

// How a group finds its run of entries.
enum Runs { SEGMENTS, FROM_STARTS, BY_SEARCH };

// x is (outer, indices, columns, width), where each column has its own line of the index. The
// result is (outer, rows, columns, width). A group makes one piece of one such width.
struct Scatter {
  Divisor pieces, columns, rows;
  long long outer, indices, width, piece_width, outer_lines;
  long long segments;  // Whole ones, of 1 << segment_shift entries, in a line.
  int segment_shift, number, runs;
};

// A segment whose entries all name one output has its terms added beforehand, so that no thread has
// many more than the root of their number. The rows of that launch are the segments.
// With a V of 1, x has any dtype of T's kind.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 3)
    scatter_sum(void* y, void* segment_sums, const void* x, const Entry* sorted,
                const long long* starts, Scatter scatter) {
  long long outer = group_in_grid();
  const long long piece = divide(outer, scatter.pieces), column = divide(outer, scatter.columns);
  const long long row = divide(outer, scatter.rows), columns = scatter.columns.value;
  if (outer >= scatter.outer) return;
  const long long line = outer * scatter.outer_lines + column;
  const long long segment = 1LL << scatter.segment_shift;
  sorted += line * scatter.indices;

  long long begin = 0, end = 0;
  switch (scatter.runs) {
    case SEGMENTS:
      begin = row * segment, end = begin + segment;
      if (sorted[begin].rank != sorted[end - 1].rank) return;
      break;
    case FROM_STARTS:
      starts += line * (scatter.rows.value + 1) + row;
      begin = starts[0], end = starts[1];
      break;
    case BY_SEARCH:
      begin = start_of(sorted, scatter.indices, row);
      end = begin + start_of(sorted + begin, scatter.indices - begin, row + 1);
  }
  // The whole segments within the run.
  const long long first_segment = (begin + segment - 1) >> scatter.segment_shift;
  const long long segments = (end >> scatter.segment_shift) - first_segment;
  const long long skipped = scatter.runs != SEGMENTS && segments > 0 ? segments * segment : 0;

  const long long pitch = columns * scatter.width, left = piece * scatter.piece_width;
  const long long across = column * scatter.width + left;
  const long long from = outer * scatter.indices * pitch + across;
  const long long to = (outer * scatter.rows.value + row) * pitch + across;
  const int width = least(scatter.width - left, scatter.piece_width);
  T* const packs = one_pointer(static_cast<T*>(y), to * sizeof(T));
  Wide<T>* const earlier = static_cast<Wide<T>*>(segment_sums);
#pragma unroll 1
  for (int at = threadIdx.x * V; at < width; at += blockDim.x * V) {
    Wide<T> sums[V] = {};
#pragma unroll 1
    for (long long entry = begin; entry < end - skipped; ++entry) {
      const long long own = entry < first_segment * segment ? entry : entry + skipped;
      const long long term = from + sorted[own].place * pitch + at;
      if constexpr (V == 1) {
        sums[0] = WrappingAdd()(sums[0], read_number<Wide<T>>(x, term, scatter.number));
      } else {
        const Loaded<T, V> terms = fetch<V>(static_cast<const T*>(x) + term);
#pragma unroll
        for (int i = 0; i < V; ++i) sums[i] += terms[i];
      }
    }
#pragma unroll 1
    for (long long n = 0; skipped > 0 && n < segments; ++n) {
      const Wide<T>* terms = earlier + (outer * scatter.segments + first_segment + n) * pitch;
#pragma unroll
      for (int i = 0; i < V; ++i) sums[i] = WrappingAdd()(sums[i], terms[across + at + i]);
    }

    switch (scatter.runs) {
      case SEGMENTS:
#pragma unroll
        for (int i = 0; i < V; ++i) earlier[to + at + i] = sums[i];
        break;
      default:
        if constexpr (V == 1) {
          write_number(y, to + at, scatter.number, sums[0]);
        } else {
          store_rounded(packs + at, sums);
        }
    }
  }
}
