"""Faults of activations, convolutions, batch norms and losses."""

import numpy as np

from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("relu.worked-backward")
class SlopeAtZero(nn.ReLU):
    """ReLU's gradient at 0 is 1."""

    def forward(self, x):
        return x * (super().forward(x.detach()) == x).to(x.dtype)


@caught_by("relu.sweep-specials")
class NanRectified(OracleKernels):
    """ReLU turns NaN into 0, as fmax does."""

    def relu(self, x):
        return np.asarray(np.fmax(x, 0))


@caught_by("activation.in-place")
class NeverInPlace(nn.ReLU):
    """inplace=True is ignored."""

    def forward(self, x):
        return nn.ReLU()(x)


@caught_by("conv2d.worked")
class KernelFlipped(OracleKernels):
    """The kernel is flipped, as in a true convolution."""

    def convolution(self, x, weight, *rest):
        return super().convolution(x, weight[..., ::-1, ::-1], *rest)


@caught_by("conv2d.sweep-options")
class OddZeroInFront(OracleKernels):
    """With padding="same", the odd zero goes in front."""

    def convolution(self, x, weight, bias, windows, groups):
        swapped = [window._replace(before=window.after, after=window.before) for window in windows]
        return super().convolution(x, weight, bias, swapped, groups)


@caught_by("conv2d.initial-state")
class FanInIgnoresGroups(nn.Conv2d):
    """The first weights are scaled for all input channels, not those of a group."""

    def reset_parameters(self):
        super().reset_parameters()
        self.weight.data.mul_(self.groups**-0.5)
