// Operands that are views, or are broadcast, for a dense result. It follows elementwise.cuh.

constexpr int OPERAND_AXES = 4;
// A block that transposes is so many packs wide.
constexpr int TRANSPOSING_LANES = 8;

// The result as rows of `pitch` packs. A block takes a tile of them, which is blockDim.x packs
// wide, so its rows share a broadcast row. Where nothing is shared, a row is as wide as a block.
struct Tiling {
  long long count, pitch;
  Divisor across;
};

// Innermost axis first; strides count elements. The outermost axis needs no length.
struct Operand {
  Divisor length[3];
  long long stride[OPERAND_AXES];
  int moves;
};

template <class Index>
__device__ __forceinline__ Index offset_in(const Operand& operand, Index element) {
  Index offset = 0;
#pragma unroll
  for (int axis = 0; axis < OPERAND_AXES - 1; ++axis) {
    offset += divide(element, operand.length[axis]) * Index(operand.stride[axis]);
  }
  return offset + element * Index(operand.stride[OPERAND_AXES - 1]);
}

template <int V> struct Tile : Share<V> {
  long long pitch, top, left;  // In packs, rows and packs.

  __device__ __forceinline__ Tile(const Tiling& tiling) : pitch(tiling.pitch) {
    int band = blockIdx.x;
    left = static_cast<long long>(divide(band, tiling.across)) * blockDim.x;
    top = static_cast<long long>(band) * (PACKS * blockDim.y);
    this->count = tiling.count;
    const long long column = left + threadIdx.x;
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      const long long row = top + (k * blockDim.y + threadIdx.y);
      this->start[k] = column < pitch ? (row * pitch + column) * V : tiling.count;
    }
  }

  template <class T>
  __device__ __forceinline__ Held<T, V> read(const T* array, const Operand& operand) const {
    Held<T, V> held;
    switch (this->allowed(operand.moves)) {
      case WHOLE_PACKS:
#pragma unroll
        for (int k = 0; k < PACKS; ++k) {
          if (this->has(k)) held.read_pack(k, array + this->start[k]);
        }
        break;
      case SINGLY: held.read_singly(*this, array); break;
      case ONE_ELEMENT: {
        const T element = *array;
#pragma unroll
        for (int k = 0; k < PACKS; ++k) held.set(k, [&](int) { return element; });
      } break;
      case PACKS_OF_ROWS:
#pragma unroll
        for (int k = 0; k < PACKS; ++k) {
          if (this->has(k)) held.read_pack(k, array + offset_in(operand, this->start[k]));
        }
        break;
      case ELEMENT_OF_ROWS:
#pragma unroll
        for (int k = 0; k < PACKS; ++k) {
          const T element = array[offset_in(operand, this->has(k) ? this->start[k] : 0)];
          held.set(k, [&](int) { return element; });
        }
        break;
      case TRANSPOSED: read_transposed(held, array, operand); break;
      case SCATTERED:  // The launcher has checked that an int holds each place and offset.
#pragma unroll
        for (int k = 0; k < PACKS; ++k) {
          const int last = this->count - 1, first = this->has(k) ? this->start[k] : last;
          held.set(k, [&](int i) { return array[offset_in(operand, least(first + i, last))]; });
        }
    }
    return held;
  }

  // The block reads its tile by packs down the columns, and turns it in shared memory. There each
  // run of V rows has its packs in another order, which spreads a warp's writes over the banks.
  template <class T>
  __device__ __forceinline__ void read_transposed(Held<T, V>& held, const T* array,
                                                  const Operand& operand) const {
    constexpr int LANES = TRANSPOSING_LANES, RUNS = PACKS * BLOCK / LANES / V;
    T* const tile = reinterpret_cast<T*>(dynamic_shared);
    const auto cell = [&](int row, int pack) {
      return tile + (row * LANES + (pack ^ row / V % LANES)) * V;
    };
    const int thread = threadIdx.y * LANES + threadIdx.x, run = thread % RUNS;
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      const long long column = left * V + (thread + k * BLOCK) / RUNS;
      const long long element = (top + run * V) * pitch * V + column;
      if (column < pitch * V && element < this->count) {
        held.read_pack(k, array + offset_in(operand, element));
      }
    }
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      const int column = (thread + k * BLOCK) / RUNS;
      const Pack<T, V> pack = held.elements(k);
#pragma unroll
      for (int i = 0; i < V; ++i) cell(run * V + i, column / V)[column % V] = pack.at[i];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      held.read_pack(k, cell(k * (BLOCK / LANES) + threadIdx.y, threadIdx.x));
    }
    __syncthreads();  // The next operand writes the same cells.
  }
};
