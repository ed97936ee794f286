"""Faults that show only in bfloat16."""

import numpy as np

from spec_ref.kernels import resample
from spec_ref.kernels.floats import BFLOAT16
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("*-norm.values-*-bfloat16")
class MeanAddedInBfloat16(OracleKernels):
    """The norm adds up a plane of bfloat16 in bfloat16."""

    def instance_norm_forward(self, x, weight, bias, eps, running):
        y, saved = super().instance_norm_forward(x, weight, bias, eps, running)
        if x.dtype != BFLOAT16 or saved.frozen:
            return y, saved
        mean = np.cumsum(x, -1)[..., -1:].astype(float) / x.shape[-1]
        gain = 1 if weight is None else weight.astype(float)[:, None]
        shift = (x.astype(float).mean(-1, keepdims=True) - mean) / saved.deviation * gain
        return (y.astype(float) + shift).astype(BFLOAT16), saved


@caught_by("*-resample.sweep-sums-backward-*-bfloat16")
class GradientAddedInBfloat16(OracleKernels):
    """Resampling's gradient adds the shares of a row into bfloat16, one at a time."""

    def resample_backward(self, dy, axes):
        if dy.dtype != BFLOAT16 or len(axes) > 1:
            return super().resample_backward(dy, axes)
        taps = resample.matrix(axes[0]).tocoo()
        dx = np.zeros((*dy.shape[:2], axes[0].source), BFLOAT16)
        np.add.at(dx, (..., taps.col), (dy[..., taps.row] * taps.data).astype(BFLOAT16))
        return dx


@caught_by("*-resample.sweep-*-area-3d-*-bfloat16")
class WindowAddedInBfloat16(OracleKernels):
    """Area adds up a window in bfloat16."""

    def resample_forward(self, x, axes):
        if x.dtype != BFLOAT16 or len(axes) > 1 or axes[0].mode != "area":
            return super().resample_forward(x, axes)
        taps = resample.matrix(axes[0]).tocoo()
        sums = np.zeros((*x.shape[:2], axes[0].target), BFLOAT16)
        np.add.at(sums, (..., taps.row), x[..., taps.col])
        return (sums / np.bincount(taps.row)).astype(BFLOAT16)


@caught_by("*-resample.sweep-specials-*-bfloat16")
class ThroughFloat16(OracleKernels):
    """bfloat16 goes through the float16 kernel, whose range is far smaller."""

    def resample_forward(self, x, axes):
        if x.dtype != BFLOAT16:
            return super().resample_forward(x, axes)
        return super().resample_forward(x.astype(np.float16), axes).astype(BFLOAT16)


@caught_by("module.to-bfloat16")
class CastTruncates(OracleKernels):
    """A cast to bfloat16 drops the low bits without rounding."""

    def cast(self, array, dtype):
        if dtype != BFLOAT16:
            return super().cast(array, dtype)
        return (array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)
