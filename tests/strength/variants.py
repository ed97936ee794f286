"""Backends that are right, but compute otherwise than the reference. None calls its kernels."""

import random

import numpy as np

from spec_ref import nn
from spec_ref.kernels.floats import finfo
from spec_ref.kernels.host import HostMemory
from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.kernels.rounding import ieee
from tests.running import with_classes, with_kernels

LONGEST_RUN = 64


def working(values):
    return values.astype(np.promote_types(values.dtype, np.float32))


def half_away(values):
    return np.trunc(values + np.copysign(0.5, values))


def in_rows(values, width):
    """The last axis cut into rows, the last of them filled up with zeros."""
    padding = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % width)]
    return np.pad(values, padding).reshape(*values.shape[:-1], -1, width)


def as_one_sample(x):
    return x.swapaxes(0, 1).reshape(1, x.shape[1], -1)


def as_batch(y, shape):
    return np.ascontiguousarray(y.reshape(shape[1], shape[0], -1).swapaxes(0, 1))


def unfolding(x_shape, weight_shape, windows):
    """For each tap and output, the flat index of its input. -1 stands for the padding."""
    flat, inside, rank = 0, True, len(windows)
    for axis, (n, taps, w) in enumerate(zip(x_shape[2:], weight_shape[2:], windows, strict=True)):
        outputs = np.arange(w.outputs(n, taps)) * w.stride - w.before
        others = [a for a in range(2 * rank) if a % rank != axis]
        places = np.expand_dims(np.arange(taps)[:, None] * w.dilation + outputs, others)
        flat, inside = flat * n + places, inside & (places >= 0) & (places < n)
    return np.where(inside, flat, -1)


def unfolded(x, places, groups):
    planes = np.pad(x.reshape(*x.shape[:2], -1), [(0, 0), (0, 0), (0, 1)])
    return planes[..., places].reshape(len(x), groups, -1, places[(0,) * (x.ndim - 2)].size)


class Float32(HostMemory):
    """float32 throughout, for sums, positions and weights."""

    def total(self, values):
        return np.ascontiguousarray(values).sum(-1)

    def multiply_add(self, a, b, c):
        return a * b + c

    def stored(self, values, dtype):
        return np.ascontiguousarray(values, dtype)

    def in_order(self, steps):
        return list(steps)

    def mean(self, values):
        return self.total(values)[..., None] / values.shape[-1]

    def moments(self, x):
        mean = self.mean(x)
        return mean, self.mean(np.square(x - mean))

    def normalized(self, x, mean, inverse):
        return (x - mean) * inverse

    @ieee
    def instance_norm_forward(self, x, weight, bias, eps, running):
        values, frozen = working(x), running is not None and running.frozen
        if frozen:
            mean, variance = working(running.mean)[:, None], working(running.variance)[:, None]
        else:
            mean, variance = self.moments(values)
        if running is not None and not frozen:
            unbiased = variance * (x.shape[-1] / (x.shape[-1] - 1))
            for buffer, new in ((running.mean, mean), (running.variance, unbiased)):
                step = self.mean(new[..., 0].T)[:, 0] - buffer
                buffer[...] = self.multiply_add(step, running.momentum, buffer)
        inverse = 1 / np.sqrt(variance + eps)
        y = u = self.normalized(values, mean, inverse)
        if weight is not None:
            y = self.multiply_add(u, weight[:, None], bias[:, None])
        return self.stored(y, x.dtype), (u, inverse, frozen)

    @ieee
    def instance_norm_backward(self, dy, x, weight, saved, parameter_gradients):
        (u, inverse, frozen), g = saved, working(dy)
        inner = g if frozen else self.multiply_add(u, -self.mean(g * u), g - self.mean(g))
        dx = inner * (inverse if weight is None else inverse * weight[:, None])
        sums = (self.total(self.total(terms).T) for terms in (g * u, g))
        return tuple(self.stored(gradient, dy.dtype) for gradient in (dx, *sums))

    def taps(self, axis, real):
        """Pairs of arrays: an input and a weight for each output."""
        j, n, m = np.arange(axis.target), axis.source, axis.target
        if axis.mode == "nearest":
            exact = j * n // m if axis.scale is None else np.float32(j * axis.step).astype(int)
            return [(exact, np.ones(m, real))]
        if axis.mode == "area":
            first, end = j * n // m, ((j + 1) * n + m - 1) // m
            share = 1 / (end - first).astype(real)
            steps = range((end - first).max())
            return [(np.minimum(first + k, end - 1), share * (first + k < end)) for k in steps]
        if axis.align_corners:
            position = j.astype(real) * real((n - 1) / max(m - 1, 1))
        else:
            position = self.multiply_add(j.astype(real) + real(0.5), real(axis.step), real(-0.5))
        if axis.mode == "linear":
            position = np.maximum(position, 0)
        floor, t = np.floor(position).astype(int), position - np.floor(position)
        if axis.mode == "linear":
            return [(floor, 1 - t), (floor + 1, t)]
        near = [(1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t)]
        far = [((-0.75 * d + 3.75) * d - 6) * d + 3 for d in (1 + t, 2 - t)]
        return [(floor + k, w) for k, w in enumerate((far[0], *near, far[1]), start=-1)]

    def blend(self, lines, taps):
        """One running sum, or for many taps one for each half."""
        if len(taps) > LONGEST_RUN:
            return self.blend(lines, taps[: len(taps) // 2]) + self.blend(
                lines, taps[len(taps) // 2 :]
            )
        result = lines.dtype.type(0)
        for places, weights in self.in_order(taps):
            result = self.multiply_add(lines.take(places, -1, mode="clip"), weights, result)
        return result

    @ieee
    def resample_forward(self, x, axes):
        values = working(x)
        for dimension, axis in self.in_order(enumerate(axes, start=2)):
            result = self.blend(
                np.swapaxes(values, dimension, -1), self.taps(axis, values.dtype.type)
            )
            values = np.swapaxes(result, dimension, -1)
        return self.stored(values, x.dtype)

    def scatter(self, lines, taps, length):
        """As a kernel with atomic additions does, or for many outputs each half on its own."""
        if (count := lines.shape[-1]) > LONGEST_RUN * length:
            first, second = (
                self.scatter(lines[..., half], [(p[half], w[half]) for p, w in taps], length)
                for half in (slice(count // 2), slice(count // 2, None))
            )
            return first + second
        result = np.zeros((*lines.shape[:-1], length), lines.dtype)
        for places, weights in self.in_order(taps):
            np.add.at(result, (..., places.clip(0, length - 1)), lines * weights)
        return result

    @ieee
    def resample_backward(self, dy, axes):
        values = working(dy)
        for dimension, axis in self.in_order(enumerate(axes, start=2)):
            lines, taps = np.swapaxes(values, dimension, -1), self.taps(axis, values.dtype.type)
            values = np.swapaxes(self.scatter(lines, taps, axis.source), dimension, -1)
        return self.stored(values, dy.dtype)

    def scaled_pixels(self, pixels, mean, std):
        return (pixels - mean) / std

    @ieee
    def crop_mirror_normalize(self, images, mirror, crop):
        window = images[:, crop.top :, crop.left :][:, : crop.height, : crop.width].astype("f4")
        if mirror is not None:
            window[mirror != 0] = window[mirror != 0, :, ::-1]
        y = self.scaled_pixels(window, np.float32(crop.mean), np.float32(crop.std))
        return self.stored(y if crop.channels_last else np.moveaxis(y, 3, 1), crop.dtype)

    @ieee
    def observe(self, x, step, moving_max, moving_min, observation):
        rule, kept = observation.rule, np.float32(observation.momentum)
        if observation.training and step[0] <= observation.last_step:
            x = working(x).reshape(1, -1)
            extremes = (x.max(1), x.min(1)) if rule == "affine" else (np.abs(x).max(1),) * 2
            for buffer, new in zip((moving_max, moving_min), extremes, strict=True):
                blend = self.multiply_add(working(buffer), kept, new * (1 - kept))
                buffer[...] = self.stored(np.where(buffer == 0, new, blend), buffer.dtype)
        return self.parameters(moving_max, moving_min, observation, half_away)

    def parameters(self, greatest, least, scheme, rounded):
        rule, bits = scheme.rule, scheme.bits
        high, low, zero_point = working(greatest), working(least), np.zeros(len(greatest))
        if rule == "cambricon":
            ordinary = np.isfinite(high) & (high > 0)
            scale = np.where(ordinary, np.frexp(high)[1] - 1, np.log2(high)) + 2 - bits
        elif rule == "symmetric":
            scale = high * (1 / (2 ** (bits - 1) - 1))
        else:
            scale = (high - low) / (2**bits - 1)
            zero_point = np.where(scale == 0, 0, -rounded(low / scale))
        return self.stored(scale, greatest.dtype), self.stored(zero_point, greatest.dtype)

    @ieee
    def observe_slices(self, x, scheme):
        high = (x if scheme.rule == "affine" else np.abs(x)).max(1)
        return self.parameters(high, x.min(1), scheme, np.rint)

    @ieee
    def quantize(self, x, scale, zero_point, scheme, restore):
        step = working(scale)[:, None]
        step = 2 ** np.trunc(step) if scheme.rule == "cambricon" else step
        offset = np.zeros_like(step) if zero_point is None else working(zero_point)[:, None]
        level = np.rint(np.where((x == 0) & (step == 0), 0, x / step) + offset).clip(*scheme.levels)
        return self.stored((level - offset) * step if restore else level, x.dtype)

    @ieee
    def relu(self, x):
        return self.stored(np.where(x < 0, 0, x), x.dtype).reshape(x.shape)

    def relu_backward(self, dy, y):
        return np.where(y <= 0, np.zeros_like(dy), dy)

    @ieee
    def batch_norm(self, x, weight, bias, running_mean, running_var, momentum, eps, training):
        """An instance norm of one sample, whose planes are the whole channels."""
        running = None
        if running_mean is not None:
            running = RunningStatistics(running_mean, running_var, momentum, not training)
        if (weight is None) != (bias is None):
            weight = np.ones_like(bias) if weight is None else weight
            bias = np.zeros_like(weight) if bias is None else bias
        y, saved = self.instance_norm_forward(as_one_sample(x), weight, bias, eps, running)
        return as_batch(y, x.shape), saved

    def batch_norm_backward(self, dy, x, weight, saved, training, parameter_gradients):
        dx, *rest = self.instance_norm_backward(as_one_sample(dy), None, weight, saved, True)
        return as_batch(dx, x.shape), *rest

    def product(self, left, right):
        return left @ right

    @ieee
    def convolution(self, x, weight, bias, windows, groups):
        """One matrix product, of the unfolded input."""
        places = unfolding(x.shape, weight.shape, windows)
        filters = working(weight).reshape(groups, len(weight) // groups, -1)
        y = self.product(filters, unfolded(working(x), places, groups)).reshape(
            len(x), len(weight), -1
        )
        y = y if bias is None else y + bias[:, None]
        return self.stored(y, x.dtype).reshape(len(x), len(weight), *places.shape[len(windows) :])

    @ieee
    def convolution_backward(self, dy, x, weight, windows, groups, parameter_gradients):
        places = unfolding(x.shape, weight.shape, windows)
        filters = working(weight).reshape(groups, len(weight) // groups, -1)
        g = working(dy).reshape(len(x), *filters.shape[:2], -1)
        columns = self.product(filters.swapaxes(1, 2), g).reshape(*x.shape[:2], -1)
        dx = np.zeros((*x.shape[:2], x[0, 0].size + 1), g.dtype)
        np.add.at(dx, (..., places.ravel()), columns)
        per_sample = self.product(g, unfolded(working(x), places, groups).swapaxes(2, 3))
        dweight = self.total(np.moveaxis(per_sample, 0, -1)).reshape(weight.shape)
        dbias = self.total(as_one_sample(g.reshape(len(x), len(weight), -1))[0])
        return [self.stored(a, dy.dtype) for a in (dx[..., :-1].reshape(x.shape), dweight, dbias)]

    def softmax_terms(self, x, target, weight, ignore_index, smoothing):
        """With the classes last: the log-probabilities, their shares, and a mean's divisor."""
        scores, classes = np.moveaxis(working(x), 1, -1), x.shape[1]
        top = scores.max(-1, keepdims=True)
        logarithms = scores - (top + np.log(self.total(np.exp(scores - top)))[..., None])
        weight = np.ones(classes, scores.dtype) if weight is None else working(weight)
        if target.dtype.kind != "i":
            wanted, divisor = np.moveaxis(working(target), 1, -1), x.size // classes
            return logarithms, weight * (wanted + smoothing * (1 / classes - wanted)), divisor
        counts = ((target != ignore_index) & (target >= 0) & (target < classes))[..., None]
        chosen = (target[..., None] == np.arange(classes)) * weight * counts
        shares = (1 - smoothing) * chosen + smoothing / classes * weight * counts
        return logarithms, shares, self.total(chosen.ravel())

    @ieee
    def cross_entropy(self, x, target, weight, ignore_index, label_smoothing, reduction):
        logarithms, shares, divisor = self.softmax_terms(
            x, target, weight, ignore_index, label_smoothing
        )
        loss = -self.total(np.where(shares == 0, 0, shares * logarithms))
        if reduction != "none":
            loss = self.total(loss.ravel()) / (divisor if reduction == "mean" else 1)
        return self.stored(loss, x.dtype).reshape(np.shape(loss))

    @ieee
    def cross_entropy_backward(
        self, dy, x, target, weight, ignore_index, label_smoothing, reduction, parameter_gradients
    ):
        logarithms, shares, divisor = self.softmax_terms(
            x, target, weight, ignore_index, label_smoothing
        )
        scale = working(dy)[..., None] / (divisor if reduction == "mean" else 1)
        scaled = shares * scale
        dx = np.exp(logarithms) * self.total(scaled)[..., None] - scaled
        if target.dtype.kind == "i":
            dx[target == ignore_index] = 0
            return self.stored(np.moveaxis(dx, -1, 1), dy.dtype), None
        dtarget = logarithms * scale * (label_smoothing - 1) * (1 if weight is None else weight)
        return [self.stored(np.moveaxis(a, -1, 1), dy.dtype) for a in (dx, dtarget)]


class Welford(Float32):
    """Welford's update in each of 256 lanes, which are then merged."""

    def moments(self, x):
        length = x.shape[-1]
        lanes = min(length, 256)
        means, squares, counts = (np.zeros((*x.shape[:2], lanes), x.dtype) for _ in range(3))
        for start in range(0, length, lanes):
            row = x[..., start : start + lanes]
            used = (..., slice(row.shape[-1]))
            counts[used] += 1
            surprise = row - means[used]
            means[used] += surprise / counts[used]
            squares[used] += surprise * (row - means[used])
        mean = self.total(means * counts)[..., None] / length
        return mean, self.total(squares + counts * np.square(means - mean))[..., None] / length


class Pairwise(Float32):
    """Sums are a strict binary tree."""

    def total(self, values):
        while values.shape[-1] > 1:
            values = in_rows(values, 2).sum(-1)
        return values[..., 0]


class Fused(Float32):
    """Fused multiply-add, with the mean folded into the constant term."""

    def multiply_add(self, a, b, c):
        wider = np.float64 if a.dtype == np.float32 else np.longdouble
        return (a.astype(wider) * b + c).astype(a.dtype)

    def normalized(self, x, mean, inverse):
        return self.multiply_add(x, inverse, -mean * inverse)

    def scaled_pixels(self, pixels, mean, std):
        return self.multiply_add(pixels, 1 / std, -mean / std)


class Backwards(Float32):
    """Sums run last to first, one term at a time in blocks of 64, and so do axes and taps."""

    def total(self, values):
        while values.shape[-1] > 1:
            rows = in_rows(values[..., ::-1], min(64, values.shape[-1]))
            values = np.cumsum(rows, axis=-1)[..., -1]
        return values[..., 0]

    def in_order(self, steps):
        return list(steps)[::-1]

    def product(self, left, right):
        """One running sum, as in a matrix kernel."""
        result = 0
        for k in reversed(range(left.shape[-1])):
            result = result + left[..., k, None] * right[..., k, None, :]
        return result


class Flushing(Float32):
    """Subnormal results are flushed to 0, in every dtype."""

    def stored(self, values, dtype):
        values = super().stored(values, dtype)
        return np.where(np.abs(values) < finfo(dtype).smallest_normal, values * 0, values)


class OFRecordReader(nn.OFRecordReader):
    """Both shuffles use Python's Mersenne Twister."""

    def _open(self, *arguments):
        stream = super()._open(*arguments)
        stream._random = _Twister(None if self.seed == -1 else self.seed % 2**32)
        parts = stream._parts
        if parts._shuffle_after_epoch:
            parts._shuffle_after_epoch, next_part, orders = False, parts._next_part, _Twister(1)

            def next_part_reordering():
                next_part()
                if parts._part == 0:
                    orders.shuffle(parts._paths)

            parts._next_part = next_part_reordering
        return stream


class _Twister(random.Random):
    integers = random.Random.randrange


KERNELS = (Float32, Welford, Pairwise, Fused, Backwards, Flushing)
VARIANTS = (*KERNELS, OFRecordReader)


def backend(variant):
    if variant in KERNELS:
        return with_kernels(variant)
    return with_classes(OFRecordReader=variant, OfrecordReader=variant)
