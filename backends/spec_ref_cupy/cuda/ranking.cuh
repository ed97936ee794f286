// The order in which `reduce` ranks a line's values, and in which `scatter_sum` sorts its indices.

// One value of a line. A greater rank comes first, and of equal ranks the earlier place.
struct alignas(16) Entry { long long rank, place; };

__device__ __forceinline__ bool precedes(Entry a, Entry b) {
  return a.rank > b.rank || (a.rank == b.rank && a.place < b.place);
}

// How many of the `count` sorted entries precede `entry`.
__device__ __forceinline__ long long preceding(const Entry* sorted, long long count, Entry entry) {
  long long low = 0;
  while (low < count) {
    const long long middle = (low + count) / 2;
    if (precedes(sorted[middle], entry)) low = middle + 1;
    else count = middle;
  }
  return low;
}
