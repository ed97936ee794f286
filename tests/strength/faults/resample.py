import numpy as np

import spec_ref as flow
from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


class OwnIndex(OracleKernels):
    def resample_forward(self, x, axes):
        if axes[0].mode != "nearest":
            return super().resample_forward(x, axes)
        chosen = (
            self.index(np.arange(a.target), a).astype(int).clip(0, a.source - 1) for a in axes
        )
        return np.ascontiguousarray(x[(..., *np.ix_(*chosen))])


class OtherAxes(OracleKernels):
    def resample_forward(self, x, axes):
        return super().resample_forward(x, tuple(map(self.changed, axes)))


@caught_by("resample.nearest-index")
class FloatStep(OwnIndex):
    """Nearest rounds its step to float32, so that output 11 of 26 to 22 is input 12."""

    def index(self, j, axis):
        return j.astype(np.float32) * np.float32(axis.step)


@caught_by("resample.nearest-index")
class DoubleStep(OwnIndex):
    """Nearest rounds its step to float64, so that output 11 of 30 to 22 is input 14."""

    def index(self, j, axis):
        return j * axis.step


@caught_by("resample.nearest-index")
class DividedByRatio(OwnIndex):
    """Nearest divides by a float32 ratio, so that output 32 of 26 to 64 is input 12."""

    def index(self, j, axis):
        return j / float(np.float32(1 / axis.step))


@caught_by("resample.nearest")
class NearestByCentres(OwnIndex):
    """Nearest measures from the pixels' centres."""

    def index(self, j, axis):
        return (j + 0.5) * axis.step


@caught_by("resample.output-length")
class FloatFactor(nn.Upsample):
    """The output's length comes from a float32 factor: 10 at 0.7999999999999999 gives 8."""

    def forward(self, x):
        if self.size is not None:
            return super().forward(x)
        lengths = np.float32(x.shape[2:]) * np.float32(self.scale_factor)
        return nn.functional.interpolate(x, lengths.astype(int).tolist(), mode=self.mode)


@caught_by("resample.adjoint")
class BackwardSpreads(OracleKernels):
    """The gradient of a shrinking nearest is the output's gradient enlarged, not its adjoint."""

    def resample_backward(self, dy, axes):
        if axes[0].mode != "nearest" or axes[0].target > axes[0].source:
            return super().resample_backward(dy, axes)
        back = [a._replace(source=a.target, target=a.source, scale=None) for a in axes]
        return self.resample_forward(dy, back)


@caught_by("resample.gradients")
class BackwardForgetsCorners(OracleKernels):
    """The trilinear gradient ignores align_corners."""

    def resample_backward(self, dy, axes):
        if len(axes) == 3:
            axes = [axis._replace(align_corners=False) for axis in axes]
        return super().resample_backward(dy, axes)


@caught_by("resample.length-unchanged")
class CopyWithFormulasGradient(nn.Upsample):
    """An input whose lengths stay the same is copied, but its gradient follows the formula."""

    def forward(self, x):
        y = super().forward(x)
        if x.ndim != 3 or y.shape != x.shape or self.scale_factor is None:
            return y
        mode = {"linear": "trilinear"}.get(self.mode, self.mode)
        formula = nn.functional.interpolate(x[:, :, None, None], None, self.scale_factor, mode)
        return y.detach() + (formula - formula.detach())[:, :, 0, 0]


@caught_by("resample.linear")
class SingleOutputNan(OracleKernels):
    """A length of 1 with aligned corners divides 0 by 0."""

    def resample_forward(self, x, axes):
        y = super().resample_forward(x, axes)
        return y * np.nan if any(a.align_corners and a.target == 1 for a in axes) else y


@caught_by("resample.linear")
class FactorRecomputed(OtherAxes):
    """The step always comes from the lengths, never from the factor."""

    def changed(self, axis):
        return axis._replace(scale=None)


@caught_by("resample.cubic")
class CubicIgnoresCorners(OtherAxes):
    """Bicubic ignores align_corners."""

    def changed(self, axis):
        return axis._replace(align_corners=axis.align_corners and axis.mode != "cubic")


@caught_by("resample.area")
class AreaGrowsByNearest(OracleKernels):
    """Area enlarges as nearest does."""

    def resample_forward(self, x, axes):
        if axes[0].mode == "area" and all(axis.target > axis.source for axis in axes):
            axes = [axis._replace(mode="nearest") for axis in axes]
        return super().resample_forward(x, axes)


@caught_by("resample.cubic")
class OvershootClamped(OracleKernels):
    """Bicubic is clamped to the input's range."""

    def resample_forward(self, x, axes):
        return super().resample_forward(x, axes).clip(x.min(), x.max())


@caught_by("resample.linear")
class FastPathSlightlyOff(OracleKernels):
    """Bilinear doubling of over 65,536 values is too small by 1 part in 10,000."""

    def resample_forward(self, x, axes):
        fast = x.size > 65536 and [(a.mode, a.step) for a in axes] == [("linear", 0.5)] * 2
        return super().resample_forward(x, axes) * x.dtype.type(1 - 1e-4 * fast)


@caught_by("resample.non-finite")
class DenseWeights(OracleKernels):
    """The weights are a dense matrix, so a NaN spreads over its whole plane."""

    def resample_forward(self, x, axes):
        with np.errstate(invalid="ignore"):
            zero_or_nan = (0 * x).sum(tuple(range(2, x.ndim)), keepdims=True)
        return super().resample_forward(x, axes) + zero_or_nan


def read_as(x, offset, strides):
    memory = x._view_of[0].numpy().ravel()
    places = offset + sum(i * s for i, s in zip(np.indices(x.shape), strides, strict=True))
    return x + flow.tensor(memory[places] - x.numpy())


@caught_by("resample.views")
class StridesIgnored(nn.Upsample):
    """A view is read as if it were dense."""

    def forward(self, x):
        if not x.is_contiguous():
            x = read_as(x, x.storage_offset(), x.contiguous().stride())
        return super().forward(x)


@caught_by("resample.views")
class OffsetIgnored(nn.Upsample):
    """A view is read from the start of its storage."""

    def forward(self, x):
        return super().forward(read_as(x, 0, x.stride()) if x.storage_offset() else x)


@caught_by("upsampling-2d.values")
class CornersNotAligned(nn.UpsamplingBilinear2d):
    """UpsamplingBilinear2d does not align the corners."""

    def forward(self, x):
        return nn.functional.interpolate(x, self.size, self.scale_factor, "bilinear")


@caught_by("upsampling-2d.values")
class NearestAverages(nn.UpsamplingNearest2d):
    """UpsamplingNearest2d averages areas, which is the same only for whole factors."""

    def forward(self, x):
        return nn.functional.interpolate(x, self.size, self.scale_factor, "area")
