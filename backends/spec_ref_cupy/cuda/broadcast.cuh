// Operands that are views, or are broadcast, for a dense result. It follows elementwise.cuh.

constexpr int OPERAND_AXES = 4;
// A block that transposes is so many packs wide.
constexpr int TRANSPOSING_LANES = 8;

// The result as rows of `pitch` packs. A block takes a tile of them, which is blockDim.x packs
// wide, so its rows share a broadcast row. Where nothing is shared, a row is as wide as a block.
struct Tiling {
  long long count;
  int pitch;
  Divisor across;
};

// Innermost axis first; strides count elements. The outermost axis needs no length.
struct Operand {
  Divisor length[3];
  int stride[OPERAND_AXES], moves;
};

// Of the start of a row. The launcher has checked that an int holds each row's number and offset.
__device__ __forceinline__ int row_offset(const Operand& operand, int row) {
  int offset = 0;
#pragma unroll
  for (int axis = 1; axis < OPERAND_AXES - 1; ++axis) {
    offset += divide(row, operand.length[axis]) * operand.stride[axis];
  }
  return offset + row * operand.stride[OPERAND_AXES - 1];
}

template <class Index>
__device__ __forceinline__ int offset_in(const Operand& operand, Index element) {
  const int along = divide(element, operand.length[0]) * operand.stride[0];
  return along + row_offset(operand, element);
}

template <int V> struct Tile : Share<V> {
  using Share<V>::first, Share<V>::room, Share<V>::start, Share<V>::has;
  int pitch, width;  // In elements. `width` is what a row has from the tile's first column on.

  __device__ __forceinline__ Tile(const Tiling& tiling) : pitch(tiling.pitch * V) {
    int band = blockIdx.x;
    const int left = divide(band, tiling.across) * blockDim.x * V, column = threadIdx.x * V;
    const int band_length = PACKS * blockDim.y * pitch;
    this->begin_at(static_cast<long long>(band) * band_length + left, tiling.count);
    width = pitch - left;
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      start[k] = column < width ? (k * blockDim.y + threadIdx.y) * pitch + column : FAR;
    }
  }

  // `settle` must follow, best once all the operands are on their way.
  template <class T>
  __device__ __forceinline__ Held<T, V> read(const T* array, const Operand& operand) const {
    Held<T, V> held;
    switch (this->allowed(operand.moves)) {
      case WHOLE_PACKS:
#pragma unroll
        for (int k = 0; k < PACKS; ++k) {
          if (has(k)) held.read_pack(k, this->pack(array, k));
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
          if (has(k)) held.read_pack(k, array + offset_in(operand, first + start[k]));
        }
        break;
      case ELEMENT_OF_ROWS:
#pragma unroll
        for (int k = 0; k < PACKS; ++k) {
          long long row = first + (has(k) ? start[k] : 0);
          const long long along = divide(row, operand.length[0]);
          const int own = least<long long>(operand.length[0].value - along, V);
          T element = array[row_offset(operand, row)], next = element;
          if (own < V && has(k, own)) next = array[row_offset(operand, row + 1)];
          held.set(k, [&](int i) { return i < own ? element : next; });
        }
        break;
      case TRANSPOSED:
#pragma unroll
        for (int k = 0; k < PACKS; ++k) {
          const int column = own_column(k), at = own_run() * V * pitch + column;
          const bool is_there = column < width && at < room;
          if (is_there) held.read_pack(k, array + offset_in(operand, first + at));
        }
        break;
      case SCATTERED:  // The launcher has checked that an int holds each place.
#pragma unroll
        for (int k = 0; k < PACKS; ++k) {
          held.set(k, [&](int i) {
            return array[offset_in(operand, int(first) + least(start[k] + i, room - 1))];
          });
        }
    }
    return held;
  }

  template <class T>
  __device__ __forceinline__ void settle(Held<T, V>& held, const Operand& operand) const {
    switch (operand.moves) {
      case TRANSPOSED: turn(held);
    }
  }

 private:
  // A transposed operand is read by packs down the tile's columns. Each is a run of V rows.
  static constexpr unsigned LANES = TRANSPOSING_LANES, RUNS = PACKS * BLOCK / LANES / V;

  static __device__ __forceinline__ unsigned own_run() {
    return (threadIdx.y * LANES + threadIdx.x) % RUNS;
  }
  static __device__ __forceinline__ unsigned own_column(int k) {
    return (threadIdx.y * LANES + threadIdx.x + k * BLOCK) / RUNS;
  }

  // In shared memory each run has its packs in another order, to spread a warp over the banks.
  template <class T> static __device__ __forceinline__ void turn(Held<T, V>& held) {
    const auto cell = [](unsigned run, unsigned row, unsigned pack) {
      const unsigned packs_before = (run * V + row) * LANES + (pack ^ run % LANES);
      return reinterpret_cast<T*>(dynamic_shared) + packs_before * V;
    };
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      const Pack<T, V> pack = held.elements(k);
      T* const top = cell(own_run(), 0, own_column(k) / V) + own_column(k) % V;
#pragma unroll
      for (int i = 0; i < V; ++i) top[i * LANES * V] = pack.at[i];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      const unsigned row = k * (BLOCK / LANES) + threadIdx.y;
      held.read_pack(k, cell(row / V, row % V, threadIdx.x));
    }
    __syncthreads();  // The next operand writes the same cells.
  }
};
