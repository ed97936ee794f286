// Kernels that are right but wasteful, for the gate's tests. The prelude goes in front.

__global__ void __launch_bounds__(BLOCK) thrifty(const float* x, float* y, int count) {
  store(y + thread_in_grid() * 4, load<4>(x + thread_in_grid() * 4));
}

// Each thread walks along a row of its own.
__global__ void __launch_bounds__(BLOCK) uncoalesced(const float* x, float* y, int count) {
  if (thread_in_grid() * 16 >= count) return;
  for (int at = 0; at < 16; at += 4) {
    store(y + thread_in_grid() * 16 + at, load<4>(x + thread_in_grid() * 16 + at));
  }
}

__global__ void __launch_bounds__(BLOCK) twice_reading(const float* x, float* y, int count) {
  const Pack<float, 4> first = load<4>(x + thread_in_grid() * 4);
  const float total = block_sum(first.at[0] + first.at[1] + first.at[2] + first.at[3]);
  Pack<float, 4> again = load<4>(x + (thread_in_grid() ^ 1) * 4);
  again.at[0] += total;
  store(y + thread_in_grid() * 4, again);
}

__global__ void __launch_bounds__(BLOCK) scalar(const float* x, float* y, int count) {
  for (int at = thread_in_grid(); at < count; at += count / 4) y[at] = x[at];
}

// Each thread has four packs. It asks for them all at once, or for each after it has used the last.
template <bool AT_ONCE>
__global__ void __launch_bounds__(BLOCK, 1) four(const float* x, float* y, int count) {
  if (thread_in_grid() * 16 >= count) return;
  Pack<float, 4> packs[4];
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const int waiting = AT_ONCE || k == 0 ? 0 : 4 * (packs[k - 1].at[0] < 0);
    packs[k] = load<4>(x + k * count / 4 + thread_in_grid() * 4 + waiting);
  }
#pragma unroll
  for (int k = 0; k < 4; ++k) store(y + k * count / 4 + thread_in_grid() * 4, packs[k]);
}

// A hundred multiply-adds for each element, in a loop that goes round four times.
__global__ void __launch_bounds__(BLOCK) laborious(const float* x, float* y, int count) {
#pragma unroll 1
  for (int at = thread_in_grid(); at < count; at += count / 4) {
    float value = x[at];
#pragma unroll
    for (int step = 0; step < 100; ++step) value = value * 0.5f + step;
    y[at] = value;
  }
}

// A block this large leaves each thread 64 registers.
__global__ void __launch_bounds__(1024) spilling(const float* x, float* y, int count) {
  float held[100], sum = 0;
#pragma unroll
  for (int i = 0; i < 100; ++i) sum += held[i] = x[threadIdx.x + i * count];
  sum = block_sum(sum);
#pragma unroll
  for (int i = 0; i < 100; ++i) y[threadIdx.x + i * count] = held[i] - sum;
}

__global__ void __launch_bounds__(BLOCK) indexed_array(const float* x, float* y, int count) {
  float held[64];
  for (int i = 0; i < count; ++i) held[i % 64] = x[i];
  y[threadIdx.x] = held[threadIdx.x % 64];
}

#ifdef __CUDACC__
__global__ void __launch_bounds__(BLOCK) atomic(const float* x, float* y, int count) {
  atomicAdd(y, x[threadIdx.x]);
}
#endif
