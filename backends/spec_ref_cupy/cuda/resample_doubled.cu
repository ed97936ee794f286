// Height and width both doubled, forward: the commonest resampling, and one that needs no tables.
// A tap of weight 0 is still multiplied: NaN must spread through it.

// When an axis is doubled, the two outputs of input i lean a quarter towards the inputs before
// and after it. The very first output is clamped onto input 0, with input 1 as a tap of weight 0.
template <class A> struct Neighbours {
  int before, after;
  A before_weight;

  __device__ __forceinline__ Neighbours(int first, int last, int length)
      : before(first > 0 ? first - 1 : least(1, length - 1)),
        after(least(last + 1, length - 1)),
        before_weight(first > 0 ? A(0.25) : A(0)) {}
};

template <class A> __device__ __forceinline__ A lean(A own, A neighbour, A weight) {
  return (1 - weight) * own + weight * neighbour;
}

template <class T, int V>
__device__ __forceinline__ void double_row(const T* row, int column, Neighbours<Acc<T>> beside,
                                           Acc<T> (&outputs)[V]) {
  using A = Acc<T>;
  const Pack<T, V / 2> own = load<V / 2>(row + column);
  A inputs[V / 2 + 2];
  inputs[0] = widen(row[beside.before]);
  inputs[V / 2 + 1] = widen(row[beside.after]);
#pragma unroll
  for (int i = 0; i < V / 2; ++i) inputs[i + 1] = widen(own.at[i]);
#pragma unroll
  for (int i = 0; i < V / 2; ++i) {
    outputs[2 * i] = lean(inputs[i + 1], inputs[i], i == 0 ? beside.before_weight : A(0.25));
    outputs[2 * i + 1] = lean(inputs[i + 1], inputs[i + 2], A(0.25));
  }
}

// Keys' weights for an output a quarter of a step from `own`, towards `near`.
template <class A> __device__ __forceinline__ A cubic(A behind, A own, A near, A far) {
  return A(-27.0 / 256) * behind + A(225.0 / 256) * own + A(67.0 / 256) * near +
         A(-9.0 / 256) * far;
}

// Down the columns first, since there are half as many of them as of outputs.
template <class T, int V>
__device__ __forceinline__ void double_cubically(const T* input, int h, int column, int height,
                                                 int width, Acc<T> (&outputs)[2][V]) {
  constexpr int COLUMNS = V / 2 + 4;
  Acc<T> inputs[5][COLUMNS], blended[2][COLUMNS];
#pragma unroll
  for (int r = 0; r < 5; ++r) {
    const T* row = input + static_cast<long long>(clamped(h + r - 2, height) - h) * width;
    const Pack<T, V / 2> own = load<V / 2>(row + column);
#pragma unroll
    for (int i = 0; i < COLUMNS; ++i) {
      const bool is_own = i >= 2 && i < V / 2 + 2;
      inputs[r][i] = widen(is_own ? own.at[i - 2] : row[clamped(column + i - 2, width)]);
    }
  }
#pragma unroll
  for (int i = 0; i < COLUMNS; ++i) {
    blended[0][i] = cubic(inputs[3][i], inputs[2][i], inputs[1][i], inputs[0][i]);
    blended[1][i] = cubic(inputs[1][i], inputs[2][i], inputs[3][i], inputs[4][i]);
  }
#pragma unroll
  for (int r = 0; r < 2; ++r) {
#pragma unroll
    for (int i = 0; i < V / 2; ++i) {
      const auto& line = blended[r];
      outputs[r][2 * i] = cubic(line[i + 3], line[i + 2], line[i + 1], line[i]);
      outputs[r][2 * i + 1] = cubic(line[i + 1], line[i + 2], line[i + 3], line[i + 4]);
    }
  }
}

// Nearest (TAPS 1), bilinear (2) or bicubic (4). A thread takes V / 2 inputs of one row, and stores
// 16 bytes into each of two output rows.
template <class T, int V, int TAPS>
__global__ void __launch_bounds__(BLOCK)
    resample_doubled(const T* x, T* y, int height, int width, long long threads) {
  using A = Acc<T>;
  const long long thread = thread_in_grid();
  if (thread >= threads) return;
  const int packs = width / (V / 2);
  const long long row = thread / packs, output_width = 2LL * width;
  const int column = static_cast<int>(thread - row * packs) * (V / 2);
  const T* input = x + row * width;
  T* output = y + 2 * row * output_width + 2LL * column;

  if constexpr (TAPS == 1) {
    const Pack<T, V / 2> own = load<V / 2>(input + column);
    Pack<T, V> twice;
#pragma unroll
    for (int i = 0; i < V; ++i) twice.at[i] = own.at[i / 2];
    store(output, twice);
    store(output + output_width, twice);
  } else if constexpr (TAPS == 4) {
    A outputs[2][V];
    double_cubically<T, V>(input, static_cast<int>(row % height), column, height, width, outputs);
    store_rounded(output, outputs[0]);
    store_rounded(output + output_width, outputs[1]);
  } else {
    const int h = static_cast<int>(row % height);
    const Neighbours<A> rows(h, h, height), columns(column, column + V / 2 - 1, width);
    A upper[V], middle[V], lower[V];
    double_row(input + static_cast<long long>(rows.before - h) * width, column, columns, upper);
    double_row(input, column, columns, middle);
    double_row(input + static_cast<long long>(rows.after - h) * width, column, columns, lower);
#pragma unroll
    for (int i = 0; i < V; ++i) {
      upper[i] = lean(middle[i], upper[i], rows.before_weight);
      lower[i] = lean(middle[i], lower[i], A(0.25));
    }
    store_rounded(output, upper);
    store_rounded(output + output_width, lower);
  }
}
