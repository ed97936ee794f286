"""Convolutions and matrix products in float32, as devices really compute them."""

import numpy as np

from spec_ref.kernels import convolution as formulas
from spec_ref.kernels.convolution import Window
from spec_ref.kernels.host import OracleKernels
from spec_ref.kernels.rounding import ieee

# Of Winograd's F(m, 3), by m. The last point is infinity.
POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2), 6: (0, 1, -1, 2, -2, 0.5, -0.5)}


def rounded_to_tf32(values):
    return cut_to_tf32((values.view(np.uint32) + np.uint32(0x1000)).view(np.float32))


def cut_to_tf32(values):
    return (values.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


class Tf32(OracleKernels):
    narrowed = staticmethod(rounded_to_tf32)

    def matmul(self, x, other, *rest):
        return super().matmul(self.narrowed(x), self.narrowed(other), *rest)

    def convolution(self, x, weight, *rest):
        return super().convolution(self.narrowed(x), self.narrowed(weight), *rest)

    def convolution_backward(self, dy, x, weight, *rest):
        return super().convolution_backward(*map(self.narrowed, (dy, x, weight)), *rest)

    def transposed_convolution(self, x, weight, *rest):
        return super().transposed_convolution(self.narrowed(x), self.narrowed(weight), *rest)


class TruncatedTf32(Tf32):
    narrowed = staticmethod(cut_to_tf32)


def transforms(outputs):
    """Toom and Cook's matrices for the output, the filter and the input."""
    points = np.array(POINTS[outputs], np.float64)

    def powers(count):
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    scales = np.append([np.prod(p - points[points != p]) for p in points], 1)[:, None]
    inputs = np.linalg.inv(powers(outputs + 2)).T * scales
    return [m.astype("f4") for m in (powers(outputs).T, powers(3) / scales, inputs.round(9))]


def tiles(x, before, outputs, step, size):
    """As ``(N, C, rows, columns, size, size)``."""
    counts = [-(-length // step) for length in outputs]
    padded = np.pad(
        x,
        [
            (0, 0),
            (0, 0),
            *((max(b, 0), c * step + size) for b, c in zip(before, counts, strict=True)),
        ],
    )
    shifted = padded[:, :, max(-before[0], 0) :, max(-before[1], 0) :]
    view = np.lib.stride_tricks.sliding_window_view(shifted, (size, size), (2, 3))
    return view[:, :, ::step, ::step][:, :, : counts[0], : counts[1]]


class Winograd(OracleKernels):
    """F(4x4, 3x3), in all three products of an ungrouped 3x3 layer at a stride of 1."""

    tile = 4
    narrowed = staticmethod(np.asarray)

    def fits(self, weight, windows, groups):
        steps = {step for window in windows for step in window[:2]}
        return weight.shape[2:] == (3, 3) and steps == {1} and groups == 1

    @ieee
    def filtered(self, x, weight, bias, before, outputs):
        a, g, b = transforms(self.tile)
        inputs = self.narrowed(b @ tiles(x, before, outputs, self.tile, self.tile + 2) @ b.T)
        y = a @ np.einsum("ncpqij,ocij->nopqij", inputs, self.narrowed(g @ weight @ g.T)) @ a.T
        y = y.swapaxes(3, 4).reshape(*y.shape[:2], -1, y.shape[3] * self.tile)
        return y[:, :, : outputs[0], : outputs[1]] + (0 if bias is None else bias[:, None, None])

    def spread(self, x, weight, bias, windows, outputs):
        flipped = weight.swapaxes(0, 1)[..., ::-1, ::-1]
        return self.filtered(x, flipped, bias, [2 - w.before for w in windows], outputs)

    def convolution(self, x, weight, bias, windows, groups):
        y = super().convolution(x, weight, bias, windows, groups)
        if self.fits(weight, windows, groups):
            y[...] = self.filtered(x, weight, bias, [w.before for w in windows], y.shape[2:])
        return y

    def transposed_convolution(self, x, weight, bias, windows, groups, output_padding):
        y = super().transposed_convolution(x, weight, bias, windows, groups, output_padding)
        if self.fits(weight, windows, groups):
            y[...] = self.spread(x, weight, bias, windows, y.shape[2:])
        return y

    @ieee
    def convolution_backward(self, dy, x, weight, windows, groups, parameter_gradients):
        dx, dweight, dbias = super().convolution_backward(dy, x, weight, windows, groups, True)
        if self.fits(weight, windows, groups):
            (a, g, b), m, outputs = transforms(self.tile), self.tile, dy.shape[2:]
            inputs = b @ tiles(x, [w.before for w in windows], outputs, m, m + 2) @ b.T
            slopes = a.T @ tiles(dy, (0, 0), outputs, m, m) @ a
            products = np.einsum("nopqij,ncpqij->ocij", *map(self.narrowed, (slopes, inputs)))
            dweight[...] = g.T @ products @ g
            dx[...] = self.spread(dy, weight, None, windows, x.shape[2:])
        return dx, dweight, dbias


class SmallWinograd(Winograd):
    tile = 2


class LargeWinograd(Winograd):
    tile = 6


class Tf32Winograd(Winograd):
    narrowed = staticmethod(rounded_to_tf32)


def running_sum(terms, parts):
    """Along the last axis, in so many running sums, which are then added one by one."""
    pieces = np.array_split(terms, min(parts, terms.shape[-1]), axis=-1)
    return sum(np.cumsum(piece, axis=-1)[..., -1] for piece in pieces)


class RunningSum(OracleKernels):
    """Each result of an ungrouped layer is one float32 sum, from its first term to its last."""

    parts = 1

    def columns(self, x, weight, windows):
        return formulas.unfold.forward.formula(x, weight.shape[2:], windows).swapaxes(1, 2)

    def convolution(self, x, weight, bias, windows, groups):
        terms = self.columns(x, weight, windows)[:, None] * weight.reshape(len(weight), 1, -1)
        terms[..., 0] += 0 if bias is None else bias[:, None]
        shape = formulas.output_shape(x.shape, weight.shape, windows)
        return running_sum(terms, self.parts).reshape(shape)

    def convolution_backward(self, dy, x, weight, windows, groups, parameter_gradients):
        flipped = weight.swapaxes(0, 1)[..., ::-1, ::-1]
        back = [Window(1, 1, 2 - w.before, 2 - w.after) for w in windows]
        dx = self.convolution(dy, flipped, None, back, groups)
        slopes = dy.swapaxes(0, 1).reshape(len(weight), -1)
        terms = slopes[:, None] * self.columns(x, weight, windows).reshape(-1, weight[0].size).T
        dweight = running_sum(terms, self.parts).reshape(weight.shape)
        return dx, dweight, running_sum(slopes, self.parts)


class SplitSum(RunningSum):
    parts = 7
