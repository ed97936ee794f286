"""Faults of convolutions, Unfold and Fold."""

from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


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
