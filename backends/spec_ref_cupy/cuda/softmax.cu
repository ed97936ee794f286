// Softmax and its logarithm along the lines of (outer, length, inner), forward and backward.
#include "lines.cuh"

template <class T, int V, int SLOTS>
constexpr int FORWARD_BLOCKS = IS_WIDE<V, SLOTS> || sizeof(T) == sizeof(double) ? 1 : 2;

template <class T, int V, int SLOTS>
__global__ void __launch_bounds__(LINE_BLOCK, FORWARD_BLOCKS<T, V, SLOTS>)
    softmax_forward(const T* x, T* y, Lines lines, int is_log) {
  Line<T, V, SLOTS> line(lines);
  Powers<T> powers;
  Acc<T> of_total = 0;
  line.there_and_back(lines, [&](int turn) {
    const auto held = line.read(x);
    if (turn <= 0) powers.add(line, held);
    if (turn < 0) return;
    if (turn == 0) {
      const Acc<T> total = powers.total(line);
      of_total = is_log ? log(total) : 1 / total;
    }
    line.write(y, [&](int slot, int i) {
      const Acc<T> shifted = held(slot, i) - powers.top;
      return is_log ? shifted - of_total : exponential(shifted) * of_total;
    });
  });
}

template <class T, int V, int SLOTS>
__global__ void __launch_bounds__(LINE_BLOCK, 1)
    softmax_backward(const T* dy, const T* y, T* dx, Lines lines, int is_log) {
  using A = Acc<T>;
  Line<T, V, SLOTS> line(lines);
  LongSum<T> sum;
  A total = 0;
  line.there_and_back(lines, [&](int turn) {
    const auto gradient = line.read(dy), output = line.read(y);
    if (turn <= 0) {
      sum += line.own_sum([&](int slot, int i) {
        return gradient(slot, i) * (is_log ? 1 : output(slot, i));
      });
    }
    if (turn < 0) return;
    if (turn == 0) total = line.sum(A(sum.value()));
    line.write(dx, [&](int slot, int i) {
      const A g = gradient(slot, i), result = output(slot, i);
      return is_log ? g - exponential(result) * total : result * (g - total);
    });
  });
}
