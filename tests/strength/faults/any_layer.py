"""Faults that any operator could have."""

import numpy as np

from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("resample.nearest")
class AllZeros(OracleKernels):
    """The output is all zeros."""

    def resample_forward(self, x, axes):
        return np.zeros_like(super().resample_forward(x, axes))


@caught_by("crop.values")
class AllNan(OracleKernels):
    """The output is all NaN, which a careless comparison matches with anything."""

    def crop_mirror_normalize(self, *operands):
        return super().crop_mirror_normalize(*operands) * np.float32("nan")


@caught_by("norm.values")
class InputOverwritten(OracleKernels):
    """The input serves as scratch space."""

    def instance_norm_forward(self, x, *rest):
        result = super().instance_norm_forward(x, *rest)
        x -= x.mean(-1, keepdims=True)
        return result


@caught_by("resample.gradients")
class GradientOverwritten(OracleKernels):
    """The output's gradient serves as scratch space."""

    def resample_backward(self, dy, axes):
        dx = super().resample_backward(dy, axes)
        dy[...] = 0
        return dx


@caught_by("layer.outputs-kept")
class RingOfOutputs(OracleKernels):
    """An output buffer is reused after 16 calls, though it is still held."""

    def __init__(self):
        self.rings = {}

    def crop_mirror_normalize(self, *operands):
        y = super().crop_mirror_normalize(*operands)
        ring = self.rings.setdefault((y.shape, y.dtype), [])
        ring.append(ring.pop(0) if len(ring) == 16 else y)
        ring[-1][...] = y
        return ring[-1]


@caught_by("layer.fresh-results")
class CachedByAddress(OracleKernels):
    """A result is recalled when the input has the address that it had before."""

    def __init__(self):
        self.results = {}

    def resample_forward(self, x, axes):
        entry = x, super().resample_forward(x, axes)
        return self.results.setdefault((x.ctypes.data, x.shape, axes), entry)[1].copy()


@caught_by("layer.on-device")
class HostFallback(OracleKernels):
    """The device's kernels call the reference's."""


@caught_by("layer.on-device")
class OutputLeftOnHost(nn.CropMirrorNormalize):
    """The work is done on the CPU, and the output stays there."""

    shows_off_the_cpu = True

    def forward(self, input, mirror=None):
        return super().forward(input.cpu(), None if mirror is None else mirror.cpu())
