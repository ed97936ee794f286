// One step of SGD or of Adam on one parameter, in place. Each array is read and written once.
#include "elementwise.cuh"

// The settings are those of SgdStep and AdamStep.
struct Sgd {
  double rate, weight_decay, momentum, dampening;
  int nesterov;
};

struct Adam { double rate, beta1, beta2, eps, root_scale, weight_decay, shrinkage; };

// A factor of 0 leaves its term out, even where the value is not finite.
template <class A> __device__ __forceinline__ A with_share_of(A value, A factor, A rest) {
  return factor == 0 ? rest : rest + factor * value;
}

// `buffer` may be null.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 3)
    sgd_step(T* value, const T* gradient, T* buffer, long long count, int moves, Sgd step) {
  using A = Acc<T>;
  const Share<V> share(count);
  const Held<T, V> values = read(share, value, moves), gradients = read(share, gradient, moves);
  const Held<T, V> old = read_if_given(share, buffer, moves);
  const A rate = step.rate, decay = step.weight_decay, momentum = step.momentum;
  const A undamped = 1 - step.dampening;

  Computed<A, V> direction, next;
  direction.set([=](A value, A g) { return with_share_of(value, decay, g); }, values, gradients);
  if (buffer != nullptr) {
    next.set([=](A old, A g) { return momentum * old + undamped * g; }, old, direction);
    write(share, buffer, next, moves);
    direction.set([=](A g, A b) { return step.nesterov ? g + momentum * b : b; }, direction, next);
  }
  next.set([=](A value, A direction) { return value + rate * direction; }, values, direction);
  write(share, value, next, moves);
}

// `largest` may be null.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK, 2)
    adam_step(T* value, const T* gradient, T* mean, T* square, T* largest, long long count,
              int moves, Adam step) {
  using A = Acc<T>;
  const Share<V> share(count);
  const Held<T, V> values = read(share, value, moves), gradients = read(share, gradient, moves);
  const Held<T, V> means = read(share, mean, moves), squares = read(share, square, moves);
  const Held<T, V> largests = read_if_given(share, largest, moves);
  const A rate = step.rate, eps = step.eps, root_scale = step.root_scale;
  const A decay = step.weight_decay, shrinkage = step.shrinkage;
  const A beta1 = step.beta1, rest1 = 1 - step.beta1, beta2 = step.beta2, rest2 = 1 - step.beta2;

  Computed<A, V> g, m, v;
  g.set([=](A value, A g) { return with_share_of(value, decay, g); }, values, gradients);
  m.set([=](A old, A g) { return beta1 * old + rest1 * g; }, means, g);
  v.set([=](A old, A g) { return beta2 * old + rest2 * g * g; }, squares, g);
  write(share, mean, m, moves);
  write(share, square, v, moves);
  if (largest != nullptr) {
    v.set([](A old, A v) { return old > v || old != old ? old : v; }, largests, v);
    write(share, largest, v, moves);
  }
  const auto stepped = [=](A value, A m, A v) {
    return value - with_share_of(value, shrinkage, rate * (m / (sqrt(v) * root_scale + eps)));
  };
  g.set(stepped, values, m, v);
  write(share, value, g, moves);
}
