// Copies, casts and fills of views with any strides.
#include "numbers.cuh"
#include "walk.cuh"
#include "elementwise.cuh"
#include "broadcast.cuh"

template <class A, class B> struct Same { static constexpr bool VALUE = false; };
template <class A> struct Same<A, A> { static constexpr bool VALUE = true; };

// To a dense array: a copy of words, or a cast to a floating type.
template <class D, class S, int V>
__global__ void __launch_bounds__(BLOCK)
    dense_copy(void* destination, const void* source, Tiling tiling, Operand operand) {
  const Tile<V> tile(tiling);
  Held<S, V> held = tile.read(static_cast<const S*>(source), operand);
  tile.settle(held, operand);
  if constexpr (Same<D, S>::VALUE) {
    write(tile, static_cast<D*>(destination), held);
  } else {
    Computed<Acc<S>, V> values;
    values.set([](Acc<S> value) { return value; }, held);
    write(tile, static_cast<D*>(destination), values);
  }
}

// Neighbouring threads write neighbouring elements. A step along the innermost axis is V of them.
template <class Word, int V>
__global__ void __launch_bounds__(BLOCK)
    strided_copy(void* destination, const void* source, Walk walk) {
  if (thread_in_grid() >= walk.count) return;
  const Offsets<> at(walk, thread_in_grid());
  const Pack<Word, V> pack = load<V>(static_cast<const Word*>(source) + at.second);
  store(static_cast<Word*>(destination) + at.first, pack);
}

// Any cast at all. A is double for a floating source, and otherwise long long.
template <class A>
__global__ void __launch_bounds__(BLOCK)
    strided_cast(void* destination, const void* source, Walk walk, int to_number, int from_number) {
  if (thread_in_grid() >= walk.count) return;
  const Offsets<> at(walk, thread_in_grid());
  write_number(destination, at.first, to_number, read_number<A>(source, at.second, from_number));
}

template <class Word>
__global__ void __launch_bounds__(BLOCK) strided_fill(void* destination, Walk walk, Word value) {
  if (thread_in_grid() >= walk.count) return;
  static_cast<Word*>(destination)[Offsets<>(walk, thread_in_grid()).first] = value;
}
