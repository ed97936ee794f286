// The most extreme values of each line of (outer, length, inner), in order.
//
// A first kernel makes sorted runs of entries. `merge_runs` then joins neighbouring runs until each
// line has one. No run keeps more entries than are wanted in the end.
#include "numbers.cuh"
#include "ranking.cuh"

constexpr int FIRST_RUN = 32;

// Ranks come from a float's bits, so subnormals keep their order. `flip` is -1 for the smallest
// first, and otherwise 0. NaN comes before everything, and -0 equals 0.
template <class I> __device__ __forceinline__ I rank_of_bits(I bits, I infinity, int flip) {
  constexpr I GREATEST = (1ULL << (8 * sizeof(I) - 1)) - 1;
  const I size = bits & GREATEST;
  return size > infinity ? GREATEST : (bits ^ flip) < 0 ? -size : size;
}
__device__ __forceinline__ int rank_of(float value, int flip) {
  return rank_of_bits(__float_as_int(value), 0x7f800000, flip);
}
__device__ __forceinline__ long long rank_of(double value, int flip) {
  return rank_of_bits(__double_as_longlong(value), 0x7ffLL << 52, flip);
}
template <class I> __device__ __forceinline__ long long rank_of(I value, int flip) {
  return static_cast<long long>(value) ^ flip;
}

struct Lines {
  long long outer, length;
  Divisor inner;
  long long wanted;
  int flip, number;
  int gives_places;
};

// The entries that a launch reads or writes: for each line, `count` runs that each have `slots`.
// A run stands for `span` of the line's `total` first entries, and the last for what is left.
struct Runs {
  Divisor count, slots;
  long long span, total;
};

// Where a launch puts its entries. The last may write the result instead.
struct Sink {
  Entry* entries;
  void* y;
  const void* x;

  __device__ __forceinline__ void put(const Lines& lines, const Runs& runs, long long line,
                                      long long run, long long slot, Entry entry) const {
    if (slot >= runs.slots.value) return;
    if (y == nullptr) {
      entries[(line * runs.count.value + run) * runs.slots.value + slot] = entry;
      return;
    }
    const long long column = divide(line, lines.inner), inner = lines.inner.value;
    const long long at = (line * lines.wanted + slot) * inner + column;
    if (lines.gives_places) {
      static_cast<long long*>(y)[at] = entry.place;
      return;
    }
    with_type(x, lines.number, [&](auto* values) {
      auto value = values[(line * lines.length + entry.place) * inner + column];
      static_cast<decltype(value)*>(y)[at] = value;
    });
  }
};

// x as (outer, rows, columns) of packs. If it is `folded`, a pack is V neighbours in one line, and
// otherwise one value of each of V lines.
struct Packs {
  Divisor columns;
  long long rows;
  int folded;
};

// Chunk c of a line is every runs.count-th row from row c on, so a warp reads neighbouring packs.
template <int V, class T>
__device__ __forceinline__ void find_first(const T* x, Sink sink, const Lines& lines,
                                           const Packs& packs, const Runs& runs) {
  long long outer = thread_in_grid();
  const long long column = divide(outer, packs.columns), chunk = divide(outer, runs.count);
  if (outer >= lines.outer) return;
  const long long chunks = runs.count.value, stride = chunks * packs.columns.value * V;
  x += ((outer * packs.rows + chunk) * packs.columns.value + column) * V;

  const auto rank = [&](const Loaded<T, V>& pack, int i) {
    if constexpr (V == 1) return rank_of(widen(pack.bits.at[0]), lines.flip);
    else return rank_of(pack[i], lines.flip);
  };
  long long later_rows = packs.rows - 1 - chunk;
  divide(later_rows, runs.count);
  const int last = later_rows;
  using Rank = decltype(rank(Loaded<T, V>(), 0));
  Rank best[V];
  int best_step[V] = {};
#pragma unroll
  for (int i = 0; i < V; ++i) best[i] = Rank(1ULL << (8 * sizeof(Rank) - 1));
#pragma unroll 1
  for (int step = 0; step <= last; step += LOADS_IN_FLIGHT) {
    // To read the last row again changes nothing.
    Loaded<T, V> loaded[LOADS_IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
      loaded[k] = fetch<V>(x + unsigned(least(step + k, last)) * stride);
    }
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; ++k) {
#pragma unroll
      for (int i = 0; i < V; ++i) {
        const Rank own = rank(loaded[k], i);
        if (own > best[i]) best[i] = own, best_step[i] = step + k;
      }
    }
  }

  if (packs.folded) {
    int lane = 0;
#pragma unroll
    for (int i = 1; i < V; ++i) {
      if (precedes({best[i], best_step[i]}, {best[0], best_step[0]})) {
        best[0] = best[i], best_step[0] = best_step[i], lane = i;
      }
    }
    const long long place = (best_step[0] * chunks + chunk) * V + lane;
    return sink.put(lines, runs, outer, chunk, 0, {best[0], place});
  }
#pragma unroll
  for (int i = 0; i < V; ++i) {
    const long long line = outer * lines.inner.value + column * V + i;
    sink.put(lines, runs, line, chunk, 0, {best[i], best_step[i] * chunks + chunk});
  }
}

// Where one value is wanted: a run of one entry for each chunk. With a V of 1, x has any dtype.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 3)
    first_of_chunks(Entry* entries, void* y, const void* x, Lines lines, Packs packs, Runs runs) {
  const Sink sink = {entries, y, x};
  if constexpr (V > 1) {
    find_first<V>(static_cast<const T*>(x), sink, lines, packs, runs);
  } else {
    with_type(x, lines.number, [&](auto* own) { find_first<1>(own, sink, lines, packs, runs); });
  }
}

// A thread finds the slot of one value, by counting those of its run that precede it.
template <class I>
__global__ void __launch_bounds__(BLOCK)
    sort_runs(Entry* entries, void* y, const void* x, Lines lines, Divisor length, Runs runs) {
  I outer = thread_in_grid();
  const I column = divide(outer, lines.inner), place = divide(outer, length);
  if (outer >= lines.outer) return;
  const I inner = lines.inner.value, first = place - place % FIRST_RUN;
  Entry own;
  int slot = 0;
  with_type(x, lines.number, [&](auto* values) {
    const auto entry = [&](I at) -> Entry {
      return {rank_of(widen(values[(outer * lines.length + at) * inner + column]), lines.flip), at};
    };
    own = entry(place);
    const I end = least(first + FIRST_RUN, lines.length);
#pragma unroll 4
    for (I other = first; other < end; ++other) slot += precedes(entry(other), own);
  });
  Sink{entries, y, x}.put(lines, runs, outer * inner + column, place / FIRST_RUN, slot, own);
}

// A thread finds the new slot of one entry, by searching each of the runs that are joined.
template <class I>
__global__ void __launch_bounds__(BLOCK)
    merge_runs(Entry* entries, void* y, const Entry* sorted, const void* x, Lines lines, Runs old,
               Divisor ways, Runs runs) {
  I line = thread_in_grid();
  const I own_slot = divide(line, old.slots), own_run = divide(line, old.count);
  const auto filled = [&](I run) { return least(old.slots.value, old.total - run * old.span); };
  if (line >= lines.outer * lines.inner.value || own_slot >= filled(own_run)) return;
  const Entry own = sorted[thread_in_grid()];
  sorted += line * old.count.value * old.slots.value;

  I joined = own_run, slot = own_slot;
  const I first = own_run - divide(joined, ways), end = least(first + ways.value, old.count.value);
  for (I run = first; run < end && slot < runs.slots.value; ++run) {
    if (run != own_run) slot += preceding(sorted + run * old.slots.value, filled(run), own);
  }
  Sink{entries, y, x}.put(lines, runs, line, joined, slot, own);
}
