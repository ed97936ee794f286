// Dropout, by the counter-based generator Philox4x32-10 (Salmon and others, 2011).
//
// Elements 4 n to 4 n + 3 take the four words for the counter `offset + 4 n`. So the mask depends
// on neither the dtype nor the launch.
#include "elementwise.cuh"

struct Stream { unsigned long long seed, offset; };

__device__ __forceinline__ Pack<unsigned, 4> philox(unsigned long long key,
                                                    unsigned long long counter) {
  unsigned a = counter, b = counter >> 32, c = 0, d = 0, low = key, high = key >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const unsigned long long first = 0xD2511F53ULL * a, second = 0xCD9E8D57ULL * c;
    a = unsigned(second >> 32) ^ b ^ low, b = second;
    c = unsigned(first >> 32) ^ d ^ high, d = first;
    low += 0x9E3779B9u, high += 0xBB67AE85u;
  }
  return {{a, b, c, d}};
}

// An element is dropped if its word is at most `last_dropped`.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 4)
    dropout(T* y, void* mask, const T* x, long long count, int moves, unsigned last_dropped,
            double scale, Stream stream) {
  const Share<V> share(count);
  const Held<T, V> inputs = read(share, x, moves);
  const Acc<T> factor = scale;
  Computed<Acc<T>, V> results;
  Held<unsigned char, V> kept;
#pragma unroll
  for (int k = 0; k < PACKS; ++k) {
    const long long element = share.first + share.start[k];
    Pack<unsigned, 4> words;
    kept.set(k, [&](int i) {
      if (i % 4 == 0) words = philox(stream.seed, stream.offset + (element & ~3LL) + i);
      // A pack of doubles is half of such a group.
      const bool is_later_half = V == 2 && element & 2;
      const unsigned early = words.at[i % 4], late = words.at[(i + 2) % 4];
      const bool is_kept = (is_later_half ? late : early) > last_dropped;
      const Acc<T> scaled = inputs(k, i) * factor;
      results.at[k][i] = is_kept ? scaled : 0;
      return is_kept;
    });
  }
  write(share, static_cast<unsigned char*>(mask), kept);
  write(share, y, results);
}
