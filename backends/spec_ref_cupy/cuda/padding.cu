// Padding and cropping the last three axes.
#include "windows.cuh"

struct Margin { Divisor outputs; int inputs, before; };

// What lies outside an axis: the constant if `fills`, and otherwise the edge, or its mirror image
// if `mirrors`. Each is 0 or 1. As a mode, the compiler would copy the kernel for each.
struct Outside { int fills, mirrors; };

// The input that an output copies, or a negative number for the constant.
__device__ __forceinline__ int source_of(int output, const Margin& axis, Outside outside) {
  const int input = output - axis.before, nearest = clamped(input, axis.inputs);
  const int beyond = nearest + outside.mirrors * (nearest - input);
  return nearest == input ? input : beyond | -outside.fills;
}

// A slab is some whole planes, and in `y` some whole packs. The last may be shorter.
struct Slabs { long long inputs, outputs; };

// A thread gathers one pack of `y`, which may span two rows. If they are shorter than a pack, it
// takes one element instead. It finds the sources once, and then takes the same ones in each slab.
template <class Word, int V>
__global__ void __launch_bounds__(BLOCK)
    pad(const Word* __restrict__ x, Word* __restrict__ y, long long count, Slabs slabs,
        Margin depth, Margin height, Margin width, Outside outside, Word value) {
  const int columns = width.outputs.value, per_thread = columns < V ? 1 : V;
  const long long first = thread_in_grid() * per_thread;
  if (first >= slabs.outputs) return;
  long long plane = first;
  const int w = divide(plane, width.outputs);
  int h = divide(plane, height.outputs), d = divide(plane, depth.outputs);

  const auto source_row = [&]() -> long long {
    const int slice = source_of(d, depth, outside), row = source_of(h, height, outside);
    const Volume size = {depth.inputs, height.inputs, width.inputs};
    return (slice | row) < 0 ? -1 : row_start(size, plane, slice, row);
  };
  const long long row = source_row();
  if (++h == height.outputs.value) {
    h = 0;
    if (++d == depth.outputs.value) d = 0, ++plane;
  }
  const long long next_row = source_row();

  const Word* sources[V];
  bool is_copied[V];
#pragma unroll
  for (int i = 0; i < V; ++i) {
    const bool has_wrapped = i >= columns - w;
    const long long from = has_wrapped ? next_row : row;
    const int column = source_of(has_wrapped ? w - columns + i : w + i, width, outside);
    is_copied[i] = from >= 0 && column >= 0;
    sources[i] = one_pointer(x, (from + unsigned(column)) * sizeof(Word));
  }

#pragma unroll 1
  for (long long at = first; at < count; at += slabs.outputs) {
    const int own = least<long long>(count - at, per_thread);
    Pack<Word, V> pack;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      pack.at[i] = value;
      if (i < own && is_copied[i]) pack.at[i] = *sources[i];
      sources[i] = one_pointer(sources[i], slabs.inputs * sizeof(Word));
    }
    store_first(y + at, pack, own);
  }
}

// The inputs that a launch takes along one axis: the first `front` from `start` on, and the rest
// after a `gap`.
struct Border { Divisor count; int start, front, gap, inputs, outputs, before; };

// The outputs that copy one input. Those of a reflection are up to three, and others are a range.
struct Copies {
  int first, last, mirrored_front, mirrored_back;

  __device__ __forceinline__ Copies(int input, const Border& axis, bool reflects) {
    const int own = input + axis.before, end = axis.inputs - 1;
    first = !reflects && input == 0 ? 0 : own < 0 ? 0 : own;
    last = !reflects && input == end ? axis.outputs - 1 : least(own, axis.outputs - 1);
    const long long front = axis.before - input, back = own + 2LL * (end - input);
    mirrored_front = reflects && input > 0 && front >= 0 && front < axis.outputs ? front : -1;
    mirrored_back = reflects && input < end && back >= 0 && back < axis.outputs ? back : -1;
  }

  template <class Visit> __device__ __forceinline__ void each(Visit visit) const {
    const int end = last < first ? first : last + 1;
#pragma unroll 1
    for (int k = first - 2; k < end; ++k) {
      const int output = k >= first ? k : k == first - 1 ? mirrored_front : mirrored_back;
      if (output >= 0) visit(output);
    }
  }
};

// Most of `dx` is a crop of `dy`. This then sets the inputs that the margins copy, a thread each.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    pad_borders_backward(const T* __restrict__ dy, T* __restrict__ dx, long long count,
                         Border depth, Border height, Border width, int reflects) {
  long long plane = thread_in_grid();
  if (plane >= count) return;
  const auto input = [&](const Border& axis) {
    const int nth = divide(plane, axis.count);
    return axis.start + nth + (nth < axis.front ? 0 : axis.gap);
  };
  const int w = input(width), h = input(height), d = input(depth);
  const Copies slices(d, depth, reflects), rows(h, height, reflects), columns(w, width, reflects);
  LongSum<T> sum;
  slices.each([&](int slice) {
    rows.each([&](int row) {
      const T* from = row_of(dy, {depth.outputs, height.outputs, width.outputs}, plane, slice, row);
      columns.each([&](int column) { sum += widen(from[column]); });
    });
  });
  row_of(dx, {depth.inputs, height.inputs, width.inputs}, plane, d, h)[w] = narrow<T>(sum.value());
}
