from dataclasses import replace

import numpy as np

from spec_ref import nn
from spec_ref.kernels import observer
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("min-max.zero-point-ties")
class SliceTiesAway(OracleKernels):
    """MinMaxObserver rounds a tie away from 0, as the moving observer does."""

    def observe_slices(self, x, scheme):
        if scheme.rule != "affine":
            return super().observe_slices(x, scheme)
        return observer.quantization_parameters(x.max(1), x.min(1), scheme)


@caught_by("min-max.slices")
class OneRangeForAllSlices(OracleKernels):
    """Every slice gets the range of the whole input."""

    def observe_slices(self, x, scheme):
        results = super().observe_slices(x.reshape(1, -1), scheme)
        return tuple(result.repeat(len(x)) for result in results)


@caught_by("min-max.nan")
class SliceNanPassedOver(OracleKernels):
    """MinMaxObserver passes over a NaN."""

    def observe_slices(self, x, scheme):
        return super().observe_slices(np.where(np.isnan(x), 0, x), scheme)


@caught_by("min-max.no-memory")
class RangeOnlyGrows(nn.MinMaxObserver):
    """MinMaxObserver keeps the widest scale that it has seen."""

    widest = None

    def forward(self, input):
        results = super().forward(input)
        if self.widest is None or results[0].item() > self.widest[0].item():
            self.widest = results
        return self.widest


@caught_by("quantize.ties")
class LevelTiesAway(OracleKernels):
    """A value halfway between two levels goes away from 0."""

    def quantize(self, x, *rest):
        return super().quantize(np.nextafter(x, np.copysign(np.inf, x).astype(x.dtype)), *rest)


@caught_by("quantize.symmetric")
class NarrowRange(OracleKernels):
    """The lowest symmetric level is -127, not -128."""

    def quantize(self, x, scale, zero_point, scheme, restore):
        if scheme.rule == "symmetric":
            x = np.maximum(x, -scheme.levels[1] * scale[:, None])
        return super().quantize(x, scale, zero_point, scheme, restore)


@caught_by("quantize.affine")
class AlwaysEightBits(OracleKernels):
    """The quantisers ignore the bit count."""

    def quantize(self, x, scale, zero_point, scheme, restore):
        return super().quantize(x, scale, zero_point, replace(scheme, bits=8), restore)


@caught_by("quantize.slices")
class FirstZeroPointForAll(OracleKernels):
    """Every slice takes the first slice's zero point."""

    def quantize(self, x, scale, zero_point, *rest):
        first = None if zero_point is None else np.full_like(zero_point, zero_point[0])
        return super().quantize(x, scale, first, *rest)


@caught_by("quantize.gradient")
class NoGradientWhenSaturated(nn.FakeQuantization):
    """FakeQuantization stops the gradient where a value saturates, as PyTorch's does."""

    def forward(self, input, scale, zero_point):
        y = super().forward(input, scale, zero_point)
        passes = input.detach().clone().copy_(abs(y.numpy()) < abs(y.numpy()).max())
        return y * passes + y.detach() * (1 - passes)


@caught_by("quantize.symmetric")
class LevelsRestored(nn.Quantization):
    """Quantization gives the values that the levels stand for."""

    def forward(self, input, scale, zero_point):
        return super().forward(input, scale, zero_point) * scale
