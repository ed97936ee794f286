"""Faults of the poolings and the paddings."""

import numpy as np

from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from spec_ref.kernels.padding import Margin
from spec_ref.kernels.pooling import PoolWindow
from tests.strength.faults import caught_by


@caught_by("max-pool2d.sweep-specials")
class MaximumFromAFloor(OracleKernels):
    """A maximum starts from -10,000, as if nothing were less."""

    def max_pool(self, x, windows):
        y, indices = super().max_pool(x, windows)
        return np.where(np.isfinite(y) & (y < -1e4), -1e4, y).astype(y.dtype), indices


@caught_by("max-pool2d.worked-backward")
class LastOfATie(OracleKernels):
    """The last of equal maxima wins."""

    def max_pool(self, x, windows):
        ramp = np.arange(x[0, 0].size).reshape(x.shape[2:]) * 1e-12
        return super().max_pool(x, windows)[0], super().max_pool(x + ramp, windows)[1]


@caught_by("adaptive-max-pool3d.sweep-specials")
class ComparedInHalf(OracleKernels):
    """Values are compared in float16."""

    def max_pool(self, x, windows):
        indices = super().max_pool(x.astype(np.float16), windows)[1]
        planes, places = (a.reshape(*x.shape[:2], -1) for a in (x, indices))
        return np.take_along_axis(planes, places, 2).reshape(indices.shape), indices


@caught_by("pooling.nan")
class NanPassedOver(OracleKernels):
    """A NaN never wins, as with fmax."""

    def max_pool(self, x, windows):
        return super().max_pool(np.where(np.isnan(x), -np.inf, x).astype(x.dtype), windows)


@caught_by("max-pool2d.sweep-sizes")
class ShortIndices(OracleKernels):
    """Indices are held in 13 bits."""

    def max_pool(self, x, windows):
        y, indices = super().max_pool(x, windows)
        return y, indices % 2**13


@caught_by("max-pool1d.sweep-options-backward")
class GradientOverwritten(OracleKernels):
    """Where windows share a maximum, one's gradient overwrites the other's."""

    def max_pool_backward(self, dy, x, indices, windows):
        dx = np.zeros_like(x)
        dx_planes, places, terms = (a.reshape(*x.shape[:2], -1) for a in (dx, indices, dy))
        np.put_along_axis(dx_planes, places, terms, 2)
        return dx


@caught_by("pooling.last-window")
class DividedByTheKernel(OracleKernels):
    """With ceil_mode, the divisor counts what lies past the padding."""

    def average_pool(self, x, windows, count_include_pad, divisor):
        whole = count_include_pad * int(np.prod([window.taps for window in windows]))
        return super().average_pool(x, windows, count_include_pad, divisor or whole)


@caught_by("avg-pool2d.sweep-options-backward")
class GradientCountsPadding(OracleKernels):
    """The backward pass ignores count_include_pad=False."""

    def average_pool_backward(self, dy, x_shape, windows, count_include_pad, divisor):
        return super().average_pool_backward(dy, x_shape, windows, not windows[0].adaptive, divisor)


def _whole_planes_by(add):
    def average_pool(self, x, windows, *divisors):
        y = OracleKernels.average_pool(self, x, windows, *divisors)
        if not (windows[0].adaptive and y[0, 0].size == 1):
            return y
        planes = x.reshape(*x.shape[:2], -1)
        with np.errstate(all="ignore"):
            sums = add(planes).astype(np.float64)
        return (sums / planes.shape[2]).astype(x.dtype).reshape(y.shape)

    return average_pool


@caught_by("adaptive-avg-pool2d.global")
class PlaneSummedInHalf(OracleKernels):
    """A plane's sum is exact, but is held in the tensor's dtype."""

    average_pool = _whole_planes_by(lambda p: p.astype(np.float64).sum(2).astype(p.dtype))


@caught_by("adaptive-avg-pool1d.sweep-sums")
class PlaneSummedInTurn(OracleKernels):
    """A plane is one running sum, in the tensor's dtype."""

    average_pool = _whole_planes_by(lambda planes: np.add.accumulate(planes, 2)[..., -1])


def _with_edges(edges):
    """Adaptive windows begin at the floor of ``edges(j, n, m)``, and end at the next's ceiling."""

    class Window(PoolWindow):
        def ends(self, length):
            found = edges(np.arange(self.outputs + 1), length, self.outputs)
            last = np.minimum(np.ceil(found[1:]), length) - 1
            return np.floor(found[:-1]).astype(np.int64), last.astype(np.int64)

    def max_pool(self, x, windows):
        return OracleKernels.max_pool(self, x, [Window(*w) if w.adaptive else w for w in windows])

    return max_pool


@caught_by("adaptive-max-pool2d.sweep-searched")
class RoundedStep(OracleKernels):
    """Adaptive windows lie at multiples of a float32 step."""

    max_pool = _with_edges(lambda j, n, m: j.astype(np.float32) * np.float32(n / m))


@caught_by("pooling.long-axis")
class RoundedProduct(OracleKernels):
    """An adaptive window's j * n is rounded to float32."""

    max_pool = _with_edges(lambda j, n, m: (j * n).astype(np.float32) / np.float32(m))


@caught_by("max-unpool2d.worked")
class SharedMaximaAdded(nn.MaxUnpool2d):
    """Inputs with the same index are added."""

    def forward(self, x, indices, output_size=None):
        y = super().forward(x, indices, output_size)
        rows = x.shape[0] * x.shape[1]
        zeros = y.reshape(rows, -1).detach() * 0
        return zeros.scatter_add(1, indices.reshape(rows, -1), x.reshape(rows, -1)).reshape(y.shape)


@caught_by("constant-pad3d.sweep-options")
class EndsSwapped(OracleKernels):
    """The first of three axes has its two amounts swapped."""

    def pad(self, x, margins, mode, value):
        if len(margins) == 3:
            margins = (Margin(*margins[0][::-1]), *margins[1:])
        return super().pad(x, margins, mode, value)


@caught_by("reflection-pad2d.worked")
class CroppedFirst(OracleKernels):
    """A reflection is taken from what the other end's cropping leaves."""

    def pad(self, x, margins, mode, value):
        cropped = super().pad(x, [Margin(*np.minimum(m, 0)) for m in margins], "constant", 0)
        return super().pad(cropped, [Margin(*np.maximum(m, 0)) for m in margins], mode, value)


@caught_by("replication-pad1d.sweep-options-backward")
class MarginsHaveNoGradient(OracleKernels):
    """The gradient of a replicated edge is dropped."""

    def pad_backward(self, dy, x_shape, margins, mode):
        return super().pad_backward(dy, x_shape, margins, mode.replace("replicate", "constant"))


@caught_by("padding.integers")
class PaddedAsDoubles(OracleKernels):
    """Integers are copied by way of float64."""

    def pad(self, x, margins, mode, value):
        with np.errstate(invalid="ignore"):
            return super().pad(x.astype(np.float64), margins, mode, value).astype(x.dtype)
