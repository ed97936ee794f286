"""Faults of convolutions, Unfold and Fold."""

import numpy as np

from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("conv2d.worked")
class KernelFlipped(OracleKernels):
    """The kernel is flipped, as in a true convolution."""

    def convolution(self, x, weight, *rest):
        return super().convolution(x, weight[..., ::-1, ::-1], *rest)


@caught_by("conv.same")
class OddZeroInFront(OracleKernels):
    """With padding="same", the odd zero goes in front."""

    def convolution(self, x, weight, bias, windows, groups):
        swapped = [window._replace(before=window.after, after=window.before) for window in windows]
        return super().convolution(x, weight, bias, swapped, groups)


@caught_by("conv3d.sweep-options")
class DepthAndHeightMixedUp(OracleKernels):
    """In 3d, the depth takes the height's dilation if that is smaller."""

    def convolution(self, x, weight, bias, windows, groups):
        y = super().convolution(x, weight, bias, windows, groups)
        if len(windows) < 3 or windows[1].dilation >= windows[0].dilation:
            return y
        mixed = windows[0]._replace(dilation=windows[1].dilation), *windows[1:]
        return super().convolution(x, weight, bias, mixed, groups)[:, :, : y.shape[2]].copy()


@caught_by("conv.long-sums")
class SumHeldIn16Bits(OracleKernels):
    """The sum is stored in its own dtype after each 8 channels."""

    def convolution(self, x, weight, bias, windows, groups):
        y = super().convolution(x[:, :8], weight[:, :8], bias, windows, groups)
        for part in (slice(c, c + 8) for c in range(8, x.shape[1], 8)):
            y += super().convolution(x[:, part], weight[:, part], None, windows, groups)
        return y


@caught_by("conv2d.sweep-sizes-backward")
class LastSampleLeftOut(OracleKernels):
    """The weight's gradient leaves out the last sample of an odd batch of over 1,024."""

    def convolution_backward(self, dy, x, *rest):
        dx, dweight, dbias = super().convolution_backward(dy, x, *rest)
        if len(x) > 1024 and len(x) % 2:
            dweight = super().convolution_backward(dy[:-1], x[:-1], *rest)[1]
        return dx, dweight, dbias


@caught_by("conv.parameters-alone-backward")
class BiasGradientSkippedToo(OracleKernels):
    """The pass that is skipped without an input gradient also adds up the bias's."""

    def convolution_backward(self, *arguments, input_gradient=True):
        dx, dweight, dbias = super().convolution_backward(*arguments)
        return (dx, dweight, dbias) if input_gradient else (None, dweight, 0 * dbias)


@caught_by("conv2d.sweep-channels-last")
class ChannelsLastReadAsFirst(OracleKernels):
    """It declares channels-last, but reads the memory in C order."""

    channels_last = ("convolution",)

    def convolution(self, x, *rest):
        return super().convolution(x.ravel("K").reshape(x.shape), *rest)


@caught_by("conv.initial-state")
class FanInIgnoresGroups(nn.Conv2d):
    """The first weights are scaled for all input channels, not those of a group."""

    def reset_parameters(self):
        super().reset_parameters()
        self.weight.data.mul_(self.groups**-0.5)


@caught_by("conv-transpose2d.worked")
class OutputPaddingLeftEmpty(OracleKernels):
    """No window reaches the outputs that output_padding adds."""

    def transposed_convolution(self, x, weight, bias, windows, groups, output_padding):
        y = super().transposed_convolution(x, weight, bias, windows, groups, [0] * len(windows))
        return np.pad(y, [(0, 0), (0, 0), *((0, extra) for extra in output_padding)])


@caught_by("conv-transpose2d.sweep-options")
class TransposeFlipsItsKernel(OracleKernels):
    """At a stride of 1 it is a convolution whose kernel has not been flipped."""

    def transposed_convolution(self, x, weight, bias, windows, *rest):
        is_dense = all(window.stride == 1 for window in windows)
        filters = np.flip(weight, range(2, x.ndim)) if is_dense else weight
        return super().transposed_convolution(x, filters, bias, windows, *rest)


@caught_by("unfold.worked")
class TapsBeforeChannels(OracleKernels):
    """A column holds its taps one after another, each with its channels."""

    def unfold(self, x, taps, windows):
        y = super().unfold(x, taps, windows)
        return y.reshape(*x.shape[:2], -1, y.shape[2]).swapaxes(1, 2).reshape(y.shape)


@caught_by("fold.worked")
class OverlapsAveraged(OracleKernels):
    """Where windows overlap, the output is their mean."""

    def fold(self, x, *rest):
        return super().fold(x, *rest) / np.maximum(super().fold(np.ones_like(x), *rest), 1)
