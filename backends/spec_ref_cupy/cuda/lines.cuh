// Walking along the middle axis of (outer, length, inner), for softmax and cross-entropy.
//
// Some threads share a line, and hold one chunk of it in registers. Where V is a full pack, `inner`
// is 1 and a group takes a line. It moves the packs that lie within the line, wherever that starts,
// and the few elements at the two edges singly. Where V is 1, a column of the block's threads takes
// a line, so that a warp reads neighbouring lines side by side.

constexpr int LINE_BLOCK = 512;
// With more slots than this, a kernel is meant for a vocabulary, and takes all of the registers.
constexpr int USUAL_SLOTS = 8;
template <int V, int SLOTS> constexpr bool IS_WIDE = V > 1 && SLOTS > USUAL_SLOTS;

struct Lines {
  long long count;
  long long length;
  Divisor inner;
  Divisor lanes;  // the threads of each
  int chunks;
};

struct Larger {
  template <class A> __device__ __forceinline__ A operator()(A a, A b) const { return fmax(a, b); }
};

// Combines the values of a column of the block. Both of its sides are powers of two.
template <class Value, class Combine>
__device__ __forceinline__ Value reduce_column(Value value, Combine combine) {
  if (blockDim.y == 1) return value;
#pragma unroll
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    if (distance >= blockDim.x) value = combine(value, exchange(value, distance));
  }
  const int threads = blockDim.x * blockDim.y, thread = threadIdx.y * blockDim.x + threadIdx.x;
  if (threads == WARP) return value;

  __shared__ Value of_thread[BLOCK];
  of_thread[thread] = value;
  __syncthreads();
  value = of_thread[thread % WARP];
#pragma unroll
  for (int warp = 1; warp < BLOCK / WARP; ++warp) {
    if (warp * WARP < threads) value = combine(value, of_thread[warp * WARP + thread % WARP]);
  }
  __syncthreads();  // The next call writes the same cells.
  return value;
}

// This thread's part in its line. One past the last line has no elements, but still joins the
// reductions. Slots from SLOTS on are single elements at the edges of the line.
template <class T, int V, int SLOTS> struct Line {
  static constexpr int EDGES = V == 1 ? 0 : 2;  // A group has at least V threads.
  const int lane = V == 1 ? threadIdx.y : threadIdx.x, lanes = V == 1 ? blockDim.y : blockDim.x;
  long long number, start, stride;
  bool exists;
  // Of the present chunk: the position of slot 0, and the slots in use; the single elements before
  // the packs, the elements in the packs, and all single elements.
  long long first;
  int slots, head, packed, edges;

  template <class Combine, class Term>
  static __device__ __forceinline__ auto over_pack(Combine combine, Term term) {
    auto value = term(0);
#pragma unroll
    for (int i = 1; i < V; ++i) value = combine(value, term(i));
    return value;
  }

  struct Values {
    Loaded<T, V> packs[SLOTS];
    T edges[2];
    __device__ __forceinline__ Acc<T> operator()(int slot, int i) const {
      return slot < SLOTS ? packs[slot][i] : widen(edges[slot - SLOTS]);
    }

    // Of one pack. The 16-bit types have an instruction that compares two at once.
    __device__ __forceinline__ Acc<T> largest(int slot) const {
      if constexpr (sizeof(T) == 2 && V > 1) {
        Two<T> pair = packs[slot].pair(0);
#pragma unroll
        for (int i = 1; i < V / 2; ++i) pair = __hmax2_nan(pair, packs[slot].pair(i));
        return fmax(widen(pair, 0), widen(pair, 1));
      } else {
        return over_pack(Larger{}, [&](int i) { return packs[slot][i]; });
      }
    }
  };

  __device__ __forceinline__ explicit Line(const Lines& lines)
      : number(V == 1 ? thread_in_grid() : group_in_grid()),
        stride(V == 1 ? lines.inner.value : 1), exists(number < lines.count) {
    long long outer = number;
    const long long inner = V == 1 ? divide(outer, lines.inner) : 0;
    start = outer * lines.length * stride + inner;
  }

  __device__ __forceinline__ bool leads() const { return exists && lane == 0; }

  __device__ __forceinline__ void move_to(int chunk, const Lines& lines) {
    const int unaligned = -start & (V - 1), room = lanes * SLOTS * V;  // A line fills a pack.
    const long long before = static_cast<long long>(chunk) * room + unaligned;
    const int length = !exists ? 0 : chunk == lines.chunks - 1 ? int(lines.length - before) : room;
    first = before + lane * V;
    slots = unsigned(length) / V + lanes - 1 - lane;
    divide(slots, lines.lanes);
    head = exists && chunk == 0 ? unaligned : 0;
    packed = length & -V;
    edges = head + length - packed;
  }

  __device__ __forceinline__ bool has(int slot) const {
    return slot < SLOTS ? slot < slots : (slot - SLOTS) * lanes + lane < edges;
  }

  // From the position of slot 0.
  __device__ __forceinline__ int edge_offset(int slot) const {
    const int edge = (slot - SLOTS) * lanes + lane;
    return edge - head + (edge < head ? 0 : packed) - lane * V;
  }

  // Where this thread holds a position, as slot * V + i, or else -1.
  __device__ __forceinline__ int place_of(long long position, const Lines& lines) const {
    const unsigned ahead = least<unsigned long long>(position - first, 1 << 30);
    int slot = ahead / V;
    int place = divide(slot, lines.lanes) == 0 && slot < slots ? slot * V + ahead % V : -1;
#pragma unroll
    for (int edge = SLOTS; edge < SLOTS + EDGES; ++edge) {
      if (has(edge) && edge_offset(edge) == position - first) place = edge * V;
    }
    return place;
  }

  __device__ __forceinline__ Values read(const T* tensor) const {
    Values values = {};
    const T* pack = first_slot(tensor);
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot, pack = next_slot(pack)) {
      if (has(slot)) values.packs[slot] = fetch<V>(pack);
    }
#pragma unroll
    for (int edge = 0; edge < EDGES; ++edge) {
      if (has(SLOTS + edge)) values.edges[edge] = first_slot(tensor)[edge_offset(SLOTS + edge)];
    }
    return values;
  }

  template <class U> __device__ __forceinline__ U* first_slot(U* tensor) const {
    return one_pointer(tensor, (start + first * stride) * sizeof(T));
  }

  template <class U> __device__ __forceinline__ U* next_slot(U* pack) const {
    return one_pointer(pack, stride * (lanes * V * sizeof(T)));
  }

  template <class OfPack, class OfEdge>
  __device__ __forceinline__ void each_slot(OfPack of_pack, OfEdge of_edge) const {
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
      if (!has(slot)) break;
      of_pack(slot);
    }
#pragma unroll
    for (int slot = SLOTS; slot < SLOTS + EDGES; ++slot) {
      if (has(slot)) of_edge(slot);
    }
  }

  // Of this thread's elements.
  __device__ __forceinline__ Acc<T> largest(const Values& x, Acc<T> top) const {
    each_slot([&](int slot) { top = fmax(top, x.largest(slot)); },
              [&](int slot) { top = fmax(top, x(slot, 0)); });
    return top;
  }

  // Of a term for each of this thread's elements, added a pack at a time so that no sum runs long.
  template <class Term> __device__ __forceinline__ auto own_sum(Term term) const {
    decltype(term(0, 0)) sum = {};
    each_slot(
        [&](int slot) { sum = Add{}(sum, over_pack(Add{}, [&](int i) { return term(slot, i); })); },
        [&](int slot) { sum = Add{}(sum, term(slot, 0)); });
    return sum;
  }

  template <class Compute> __device__ __forceinline__ void write(T* tensor, Compute compute) const {
    T* pack = first_slot(tensor);
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot, pack = next_slot(pack)) {
      if (!has(slot)) break;
      Acc<T> results[V];
#pragma unroll
      for (int i = 0; i < V; ++i) results[i] = compute(slot, i);
      store_rounded(pack, results);
    }
#pragma unroll
    for (int slot = SLOTS; slot < SLOTS + EDGES; ++slot) {
      if (has(slot)) first_slot(tensor)[edge_offset(slot)] = narrow<T>(compute(slot, 0));
    }
  }

  // Calls `visit(turn)` at each chunk from the last to the first, which is turn 0, and then at the
  // others again. So what is measured up to turn 0 can be applied from there on, and the chunk at
  // which the walk turns round, often the only one, is read once.
  template <class Visit>
  __device__ __forceinline__ void there_and_back(const Lines& lines, Visit visit) {
#pragma unroll 1
    for (int turn = 1 - lines.chunks; turn < lines.chunks; ++turn) {
      move_to(turn < 0 ? -turn : turn, lines);
      visit(turn);
    }
  }

  template <class Value, class Combine>
  __device__ __forceinline__ Value combined(Value value, Value neutral, Combine combine) const {
    if constexpr (V == 1) return reduce_column(value, combine);
    else return reduce(value, lanes, neutral, combine);
  }

  template <class Value> __device__ __forceinline__ Value sum(Value value) const {
    return combined(value, Value{}, Add{});
  }
};

__device__ __forceinline__ float exponential(float x) { return exp2f(x * 1.44269504f); }
__device__ __forceinline__ double exponential(double x) { return exp(x); }

// The sum of exp(x - top), where `top` is within 1 of the largest x so far. Since it starts finite,
// -inf adds just 0.
template <class T> struct Powers {
  using A = Acc<T>;
  static constexpr A LOWEST = sizeof(A) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;
  A top = LOWEST;
  LongSum<T> sum;

  __device__ __forceinline__ void raise_to(A higher) {
    const double factor = exponential(top - higher);
    sum.total *= factor, sum.lost *= factor;
    top = higher;
  }

  template <class Walk, class Values>
  __device__ __forceinline__ void add(const Walk& line, const Values& x) {
    // Each rise rounds the sum, so a long, gentle slope must not make one at every chunk.
    if (const A largest = line.largest(x, top); largest - top > 1) raise_to(largest);
    sum += line.own_sum([&](int slot, int i) { return exponential(x(slot, i) - top); });
  }

  // Makes `top` that of the whole line, and gives the whole line's sum.
  template <class Walk> __device__ __forceinline__ A total(const Walk& line) {
    raise_to(line.combined(top, LOWEST, Larger{}));
    return line.sum(A(sum.value()));
  }
};
