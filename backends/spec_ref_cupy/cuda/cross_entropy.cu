// Cross-entropy of the scores along the lines of (N, C, rest), forward and backward.
//
// A class's share of a loss has two parts. The target's own class has one, and smoothing or
// probabilities spread the other over all classes. A row need not start where a pack of `weight`
// does, so the launcher gives a weighted spread only to the kernels whose V is 1.
#include "lines.cuh"

struct Targets {
  long long ignored;
  long long classes;
  double kept;    // 1 - label_smoothing
  double smooth;  // label_smoothing / classes
  int is_int64;
};

// A line's class, or -1 if it has none, and the weight with which its loss counts in a mean.
template <class T> struct Target {
  long long index = -1;
  Acc<T> weight = 1;
  bool counts = true;

  // `indices` is null if the targets are probabilities. A class out of range counts as ignored.
  __device__ __forceinline__ Target(const void* indices, const T* weights, const Targets& targets,
                                    long long line, bool exists) {
    counts = exists;
    if (exists && indices != nullptr) {
      const long long given = targets.is_int64 ? static_cast<const long long*>(indices)[line]
                                               : static_cast<const int*>(indices)[line];
      counts = given != targets.ignored && given >= 0 && given < targets.classes;
      if (counts) index = given;
      if (counts && weights != nullptr) weight = widen(weights[index]);
    }
    if (!counts) weight = 0;
  }

  __device__ __forceinline__ Acc<T> share(const Targets& targets) const {
    return index < 0 ? 0 : weight * Acc<T>(targets.kept);
  }
};

// The spread part of the shares in the present chunk. `probabilities` and `weights` may be null.
template <class T, int V, int SLOTS> struct Spread {
  static constexpr bool IS_EVEN = IS_WIDE<V, SLOTS>;
  using A = Acc<T>;
  const Line<T, V, SLOTS>& line;
  const T* weights;
  const A kept, smooth;
  typename Line<T, V, SLOTS>::Values given = {};

  __device__ __forceinline__ Spread(const Line<T, V, SLOTS>& line, const T* probabilities,
                                    const T* weights, const Targets& targets)
      : line(line), weights(weights), kept(targets.kept), smooth(targets.smooth) {
    if (!IS_EVEN && probabilities != nullptr) given = line.read(probabilities);
  }

  __device__ __forceinline__ A weight(int slot) const {
    if (V > 1 || weights == nullptr) return 1;
    return widen(*row_at(weights + line.first, slot, line.lanes));
  }

  __device__ __forceinline__ A operator()(int slot, int i) const {
    return IS_EVEN ? smooth : weight(slot) * (given(slot, i) * kept + smooth);
  }
};

// A class without a share may be masked by a score of -inf.
template <class A> __device__ __forceinline__ A weighed(A share, A loss) {
  return share == 0 ? 0 : share * loss;
}

// Reads each line once. Its loss goes to `y`; or if that is null, each block's sums of the losses
// and of their weights go to `sums`.
template <class T, int V, int SLOTS>
__global__ void __launch_bounds__(BLOCK, 2)
    cross_entropy_forward(const T* x, const T* probabilities, const void* indices, const T* weight,
                          T* y, Pair<double>* sums, Lines lines, Targets targets, int spreads) {
  using A = Acc<T>;
  Line<T, V, SLOTS> line(lines);
  const Target<T> target(indices, weight, targets, line.number, line.exists);
  // Of a long row, one thread reads the target's score again. Lines that lie side by side are
  // often short, so there the thread that holds it picks it out.
  bool has_score = V > 1 && line.leads() && target.index >= 0;
  A score = has_score ? widen(x[line.start + target.index]) : 0;
  Powers<T> powers;
  LongSum<T> shares, gaps;  // The second is of share * (top - x), so it grows when `top` does.
#pragma unroll 1
  for (int chunk = 0; chunk < lines.chunks; ++chunk) {
    line.move_to(chunk, lines);
    const auto held = line.read(x);
    const Spread<T, V, SLOTS> spread(line, probabilities, weight, targets);
    const A earlier = powers.top;
    powers.add(line, held);
    if (const int place = V == 1 ? line.place_of(target.index, lines) : -1; place >= 0) {
      has_score = true;
#pragma unroll
      for (int slot = 0; slot < SLOTS; ++slot) score = slot == place ? held(slot, 0) : score;
    }
    if (!spreads) continue;
    const A risen = weighed(A(shares.value()), powers.top - earlier);
    const Pair<A> own = line.own_sum([&](int slot, int i) {
      const A share = spread(slot, i);
      return Pair<A>{share, weighed(share, powers.top - held(slot, i))};
    });
    shares += own.first, gaps += own.second + risen;
  }

  const A own_top = powers.top, logarithm = log(powers.total(line));
  A loss = has_score ? weighed(target.share(targets), (powers.top - score) + logarithm) : 0;
  if (spreads) {
    loss += A(gaps.value()) + weighed(A(shares.value()), (powers.top - own_top) + logarithm);
  }
  if (spreads || V == 1) loss = line.sum(loss);
  if (!target.counts) loss = 0;
  if (y != nullptr) {
    if (line.leads()) y[line.number] = narrow<T>(loss);
    return;
  }
  const Pair<A> total = block_sum(line.leads() ? Pair<A>{loss, target.weight} : Pair<A>{});
  if (threadIdx.x == 0 && threadIdx.y == 0) sums[blockIdx.x] = {total.first, total.second};
}

// Adds up `count` of `parts`, or if that is null the weights of so many targets. Each block's
// sums go to `sums`, or if that is null the one block's loss goes to `y`.
template <class T>
__global__ void __launch_bounds__(BLOCK)
    cross_entropy_total(const Pair<double>* parts, const void* indices, const T* weight,
                        Pair<double>* sums, T* y, Targets targets, long long count, int is_mean) {
  LongSum<T> losses, weights;
  for (long long at = thread_in_grid(); at < count; at += gridDim.x * blockDim.x) {
    if (parts != nullptr) {
      const Pair<double> part = parts[at];
      losses += part.first, weights += part.second;
    } else {
      weights += Target<T>(indices, weight, targets, at, true).weight;
    }
  }
  const Pair<double> total = block_sum(Pair<double>{losses.value(), weights.value()});
  if (threadIdx.x > 0) return;
  if (sums != nullptr) sums[blockIdx.x] = total;
  else *y = narrow<T>(is_mean ? total.first / total.second : total.first);
}

// `dy` has a value for each line if `dy_stride` is 1, and else just one. It is divided by
// `divisor`, and by the weights in `sums` if there are any. `dtarget` may be null. A wide kernel
// takes no probabilities.
template <class T, int V, int SLOTS>
__global__ void __launch_bounds__(LINE_BLOCK, 1)
    cross_entropy_backward(const T* x, const T* dy, const T* probabilities, const void* indices,
                           const T* weight, const Pair<double>* sums, T* dx, T* dtarget,
                           Lines lines, Targets targets, double divisor, int dy_stride,
                           int spreads) {
  using A = Acc<T>;
  constexpr bool WIDE = IS_WIDE<V, SLOTS>;
  Line<T, V, SLOTS> line(lines);
  const Target<T> target(indices, weight, targets, line.number, line.exists);
  const A own_share = target.share(targets);
  const A given = target.counts ? widen(dy[line.number * dy_stride]) : 0;
  const A g = given / A(sums == nullptr ? divisor : sums->second);
  Powers<T> powers;
  LongSum<T> shares;
  A total = 0, factor = 0;
  line.there_and_back(lines, [&](int turn) {
    const auto held = line.read(x);
    const Spread<T, V, SLOTS> spread(line, probabilities, spreads ? weight : nullptr, targets);
    if (turn <= 0) {
      powers.add(line, held);
      if (spreads && !WIDE) {
        shares += line.own_sum([&](int slot, int i) { return spread(slot, i); });
      }
    }
    if (turn < 0) return;
    if (turn == 0) {
      total = powers.total(line);
      const A spread_shares = WIDE ? spread.smooth * targets.classes
                                   : spreads ? line.sum(A(shares.value())) : 0;
      factor = (own_share + spread_shares) / total;
    }
    const int place = line.place_of(target.index, lines);
    line.write(dx, [&](int slot, int i) {
      A share = spread(slot, i);
      if (slot * V + i == place) share += own_share;
      return target.counts ? (exponential(held(slot, i) - powers.top) * factor - share) * g : 0;
    });
    if (WIDE || dtarget == nullptr) return;
    const A logarithm = log(total);
    line.write(dtarget, [&](int slot, int i) {
      return ((powers.top - held(slot, i)) + logarithm) * spread.weight(slot) * spread.kept * g;
    });
  });
}
