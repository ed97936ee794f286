// Running sums along the middle axis of (outer, length, inner), in double or in 64-bit integers.
//
// A group of up to a warp takes one chunk of one line. If there are several chunks, a first launch
// gives only their totals, and the running sums of those are then carried into a second.
#include "numbers.cuh"

struct Chunks {
  long long outer, length, chunk_length;
  Divisor inner, count;
  int number;
};

// `totals` and `carried` are (outer, chunks, inner). One of `y` and `totals` is given.
template <class A>
__global__ void __launch_bounds__(BLOCK)
    running_sums(void* y, A* totals, const void* x, const A* carried, Chunks chunks) {
  const long long group = group_in_grid(), inner = chunks.inner.value;
  long long outer = group;
  const long long column = divide(outer, chunks.inner), chunk = divide(outer, chunks.count);
  const bool is_there = outer < chunks.outer;
  const int lanes = blockDim.x, lane = threadIdx.x;
  const WrappingAdd add;

  A carry = is_there && carried != nullptr && chunk > 0 ? carried[group - inner] : 0;
  for (long long done = 0; done < chunks.chunk_length; done += lanes) {
    const long long place = chunk * chunks.chunk_length + done + lane;
    const bool has_term = is_there && place < chunks.length;
    const long long at = has_term ? (outer * chunks.length + place) * inner + column : 0;
    A sum = has_term ? read_number<A>(x, at, chunks.number) : 0;
    for (int distance = 1; distance < lanes; distance *= 2) {
      const A earlier = __shfl_up_sync(WHOLE_WARP, sum, distance, lanes);
      if (lane >= distance) sum = add(earlier, sum);
    }
    sum = add(carry, sum);
    if (has_term && y != nullptr) write_number(y, at, chunks.number, sum);
    carry = lanes > 1 ? __shfl_sync(WHOLE_WARP, sum, lanes - 1, lanes) : sum;
  }
  if (is_there && totals != nullptr && lane == 0) totals[group] = carry;
}
