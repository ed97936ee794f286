// What the elementwise kernels share. A thread reads PACKS packs of each array, computes, and
// writes them. How it moves them is chosen at run time, so odd lengths and starts need no variant.

constexpr int PACKS = 2;

enum Moves {
  WHOLE_PACKS,  // of a dense array
  SINGLY,       // of a dense array that starts off a pack, or at its end
  // The rest are for the operands in broadcast.cuh.
  ONE_ELEMENT,      // for the whole result
  PACKS_OF_ROWS,    // each pack lies in one row of neighbouring elements
  ELEMENT_OF_ROWS,  // each row repeats one element, and is at least a pack long
  TRANSPOSED,       // its packs run down the result's columns
  SCATTERED,
};

// More elements than any block spans.
constexpr int FAR = 1 << 30;

// A thread's packs. They are counted from the block's first element, so that an int will do.
template <int V> struct Share {
  long long first;
  int room;  // From there to the end of the result.
  int start[PACKS];

  Share() = default;

  // A block takes PACKS runs of neighbouring packs, and a thread one pack of each.
  __device__ __forceinline__ Share(long long count) {
    begin_at(static_cast<long long>(blockIdx.x) * (PACKS * V * blockDim.x), count);
#pragma unroll
    for (int k = 0; k < PACKS; ++k) start[k] = (k * blockDim.x + threadIdx.x) * V;
  }

  __device__ __forceinline__ void begin_at(long long element, long long count) {
    first = element, room = least<long long>(count - element, FAR);
  }

  __device__ __forceinline__ bool has(int k, int i = 0) const { return start[k] + i < room; }

  template <class T> __device__ __forceinline__ T* pack(T* array, int k) const {
    return array + first + start[k];
  }

  // `moves`, unless the end of the array cuts one of the packs.
  __device__ __forceinline__ int allowed(int moves) const {
    bool is_cut = false;
#pragma unroll
    for (int k = 0; k < PACKS; ++k) is_cut |= unsigned(room - start[k] - 1) < V - 1;
    return moves == WHOLE_PACKS && is_cut ? SINGLY : moves;
  }
};

// The bits of a pack. They wait in whole registers, so that no load has to wait for another.
template <int BYTES> struct BitsOf { using type = Pack<unsigned, BYTES / 4>; };
template <> struct BitsOf<2> { using type = unsigned short; };

// A thread's share of one array.
template <class T, int V> struct Held {
  using Bits = typename BitsOf<sizeof(T) * V>::type;
  Bits packs[PACKS] = {};

  __device__ __forceinline__ Pack<T, V> elements(int k) const {
    const Bits bits = packs[k];
    return reinterpret_cast<const Pack<T, V>&>(bits);
  }

  __device__ __forceinline__ Acc<T> operator()(int k, int i) const {
    return reinterpret_cast<const Loaded<T, V>&>(packs[k])[i];
  }

  // Pack k becomes element(0) to element(V - 1).
  template <class Element> __device__ __forceinline__ void set(int k, Element element) {
    Pack<T, V> pack;
#pragma unroll
    for (int i = 0; i < V; ++i) pack.at[i] = element(i);
    packs[k] = reinterpret_cast<const Bits&>(pack);
  }

  __device__ __forceinline__ void read_pack(int k, const T* address) {
    packs[k] = *reinterpret_cast<const Bits*>(address);
  }

  __device__ __forceinline__ void read_singly(const Share<V>& share, const T* array) {
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      set(k, [&](int i) { return share.has(k, i) ? share.pack(array, k)[i] : T(); });
    }
  }
};

template <class T, int V>
__device__ __forceinline__ Held<T, V> read(const Share<V>& share, const T* array, int moves) {
  Held<T, V> held;
  switch (share.allowed(moves)) {
    case WHOLE_PACKS:
#pragma unroll
      for (int k = 0; k < PACKS; ++k) {
        if (share.has(k)) held.read_pack(k, share.pack(array, k));
      }
      break;
    case SINGLY: held.read_singly(share, array);
  }
  return held;
}

template <class T, int V>
__device__ __forceinline__ Held<T, V> read_if_given(const Share<V>& share, const T* array,
                                                    int moves) {
  return array == nullptr ? Held<T, V>() : read(share, array, moves);
}

// A new array starts on a pack.
template <class T, int V>
__device__ __forceinline__ void write(const Share<V>& share, T* array, const Held<T, V>& held,
                                      int moves = WHOLE_PACKS) {
  using Bits = typename Held<T, V>::Bits;
  switch (share.allowed(moves)) {
    case SINGLY:
#pragma unroll
      for (int k = 0; k < PACKS; ++k) {
        const Pack<T, V> pack = held.elements(k);
#pragma unroll
        for (int i = 0; i < V; ++i) {
          if (share.has(k, i)) share.pack(array, k)[i] = pack.at[i];
        }
      }
      break;
    default:
#pragma unroll
      for (int k = 0; k < PACKS; ++k) {
        if (share.has(k)) *reinterpret_cast<Bits*>(share.pack(array, k)) = held.packs[k];
      }
  }
}

// A thread's share of an array that has been computed, and not yet rounded.
template <class A, int V> struct Computed {
  A at[PACKS][V];

  __device__ __forceinline__ A operator()(int k, int i) const { return at[k][i]; }

  // Each operand is a Held or a Computed, and `function` takes an element of each.
  template <class Function, class... Operands>
  __device__ __forceinline__ void set(Function function, const Operands&... operands) {
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
#pragma unroll
      for (int i = 0; i < V; ++i) at[k][i] = function(operands(k, i)...);
    }
  }

  template <class T> __device__ __forceinline__ Held<T, V> rounded() const {
    Held<T, V> held;
#pragma unroll
    for (int k = 0; k < PACKS; ++k) store_rounded(reinterpret_cast<T*>(&held.packs[k]), at[k]);
    return held;
  }
};

template <class T, class A, int V>
__device__ __forceinline__ void write(const Share<V>& share, T* array, const Computed<A, V>& values,
                                      int moves = WHOLE_PACKS) {
  write(share, array, values.template rounded<T>(), moves);
}
