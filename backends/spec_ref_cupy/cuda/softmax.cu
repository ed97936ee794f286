// Softmax and its logarithm along the lines of (outer, length, inner), forward and backward.
#include "lines.cuh"

enum Softmax { SHARES, LOGARITHMS };

template <class T, int V, int SLOTS>
constexpr int FORWARD_BLOCKS = IS_WIDE<V, SLOTS> || sizeof(T) == sizeof(double) ? 1 : 2;

template <class T, int V, int SLOTS>
__global__ void __launch_bounds__(LINE_BLOCK, FORWARD_BLOCKS<T, V, SLOTS>)
    softmax_forward(const T* x, T* y, Lines lines, int form) {
  Line<T, V, SLOTS> line(lines);
  Powers<T> powers;
  Acc<T> total = 0;
  line.there_and_back(lines, [&](int turn) {
    const auto held = line.read(x);
    if (turn <= 0) powers.add(line, held);
    if (turn < 0) return;
    if (turn == 0) total = powers.total(line);
    const auto shifted = [&](int slot, int i) { return held(slot, i) - powers.top; };
    switch (form) {
      case SHARES: {
        const Acc<T> scale = 1 / total;
        line.write(y, [&](int slot, int i) { return exponential(shifted(slot, i)) * scale; });
        break;
      }
      case LOGARITHMS: {
        const Acc<T> logarithm = log(total);
        line.write(y, [&](int slot, int i) { return shifted(slot, i) - logarithm; });
      }
    }
  });
}

template <class T, int V, int SLOTS>
__global__ void __launch_bounds__(LINE_BLOCK, 1)
    softmax_backward(const T* dy, const T* y, T* dx, Lines lines, int form) {
  using A = Acc<T>;
  Line<T, V, SLOTS> line(lines);
  LongSum<T> sum;
  A total = 0;
  line.there_and_back(lines, [&](int turn) {
    const auto gradient = line.read(dy), output = line.read(y);
    if (turn <= 0) {
      sum += line.own_sum([&](int slot, int i) {
        return gradient(slot, i) * (form == LOGARITHMS ? 1 : output(slot, i));
      });
    }
    if (turn < 0) return;
    if (turn == 0) total = line.sum(A(sum.value()));
    switch (form) {
      case SHARES:
        line.write(dx, [&](int s, int i) { return output(s, i) * (gradient(s, i) - total); });
        break;
      case LOGARITHMS:
        line.write(dx, [&](int slot, int i) {
          return gradient(slot, i) - exponential(output(slot, i)) * total;
        });
    }
  });
}
