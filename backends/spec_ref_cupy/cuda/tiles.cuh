// A tile is a run of neighbouring elements that a block moves between global and shared memory.
// It goes by packs wherever it starts, so rows of any width get 128-bit accesses. Only the few
// elements in front of the first pack, and behind the last, go singly.

template <class T> struct Tile {
  static constexpr int V = 16 / sizeof(T);
  T* cells;  // The first element, in shared memory.
  int head, packs, singles;

  // It takes a pack more than `count` elements, from `offset` bytes into shared memory.
  __device__ __forceinline__ Tile(const T* start, int count, int offset) {
    head = least(int(-unsigned(__cvta_generic_to_global(start)) % 16 / sizeof(T)), count);
    packs = unsigned(count - head) / V;
    singles = count - packs * V;
    cells = reinterpret_cast<T*>(dynamic_shared + offset) + V - head;
  }

  __device__ __forceinline__ int own_single() const {
    return int(threadIdx.x) + (int(threadIdx.x) < head ? 0 : packs * V);
  }
  __device__ __forceinline__ int own_pack(int turn) const {
    return threadIdx.x + turn * blockDim.x;
  }

  // A thread has at most ELEMENTS of the tile to move.
  template <int ELEMENTS> __device__ __forceinline__ void write(T* start) const {
#pragma unroll
    for (int turn = 0; turn < (ELEMENTS + V - 1) / V; ++turn) {
      const int at = head + own_pack(turn) * V;
      if (own_pack(turn) < packs) store(start + at, load<V>(cells + at));
    }
    if (int(threadIdx.x) < singles) start[own_single()] = cells[own_single()];
  }
};

// A thread's share of a tile on its way in. A kernel asks for all of its tiles, and then waits.
template <class T, int ELEMENTS> struct Arriving {
  static constexpr int V = Tile<T>::V, TURNS = (ELEMENTS + V - 1) / V;
  Pack<unsigned, 4> packs[TURNS];
  T single;

  __device__ __forceinline__ Arriving(const Tile<T>& tile, const T* start) {
    const unsigned* words = reinterpret_cast<const unsigned*>(start + tile.head);
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      if (tile.own_pack(turn) < tile.packs) packs[turn] = load<4>(words + 4 * tile.own_pack(turn));
    }
    if (int(threadIdx.x) < tile.singles) single = start[tile.own_single()];
  }

  __device__ __forceinline__ void put_in(const Tile<T>& tile) const {
    unsigned* words = reinterpret_cast<unsigned*>(tile.cells + tile.head);
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      if (tile.own_pack(turn) < tile.packs) store(words + 4 * tile.own_pack(turn), packs[turn]);
    }
    if (int(threadIdx.x) < tile.singles) tile.cells[tile.own_single()] = single;
  }
};

// Between asking for several tiles and putting them in. The compiler would otherwise wait for one
// load before it issues the next. It heeds the barrier only if the pointers are not restricted.
__device__ __forceinline__ void keep_loads_together() { __syncthreads(); }
