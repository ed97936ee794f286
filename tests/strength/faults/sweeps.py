"""Faults that hand-picked cases miss. Each is caught by a generated sweep."""

from dataclasses import replace

import numpy as np

import spec_ref as flow
from spec_ref import nn
from spec_ref.core.apply import apply
from spec_ref.kernels import resample
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by
from tests.strength.faults.resample import read_as
from tests.strength.variants import Float32


def is_bilinear(axes):
    return [axis.mode for axis in axes] == ["linear"] * 2


def as_tf32(values):
    if values.dtype != np.float32:
        return values
    return ((values.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)


@caught_by("resample.sweep-sizes")
class RoomFor256Channels(OracleKernels):
    """Bilinear has room for 256 channels."""

    def resample_forward(self, x, axes):
        y = super().resample_forward(x, axes)
        y[:, 256:] *= not is_bilinear(axes)
        return y


@caught_by("norm.sweep-sizes")
class WeightsWrap(OracleKernels):
    """The norm's weights wrap at 512 channels."""

    def instance_norm_forward(self, x, weight, *rest):
        wrapped = None if weight is None else np.resize(weight[:512], len(weight))
        return super().instance_norm_forward(x, wrapped, *rest)


@caught_by("resample.sweep-sizes")
class TilesWithoutHalo(OracleKernels):
    """Bilinear doubling works on tiles of 512 columns, which lack a halo."""

    def resample_forward(self, x, axes):
        if not (is_bilinear(axes) and axes[1].step == 0.5 and not axes[1].align_corners):
            return super().resample_forward(x, axes)
        tiles = np.split(x, range(512, x.shape[-1], 512), axis=-1)
        own = [axes[1]._replace(source=t.shape[-1], target=2 * t.shape[-1]) for t in tiles]
        results = [resample.forward(t, (axes[0], a)) for t, a in zip(tiles, own, strict=True)]
        return np.concatenate(results, axis=-1)


@caught_by("resample.sweep-sizes")
class Tf32OnAlignedChannels(OracleKernels):
    """Bicubic uses TF32 when the channels are a multiple of 16."""

    def resample_forward(self, x, axes):
        is_fast = axes[0].mode == "cubic" and x.shape[1] % 16 == 0
        return super().resample_forward(as_tf32(x) if is_fast else x, axes)


@caught_by("conv2d.sweep-sizes")
class Tf32Convolution(OracleKernels):
    """A convolution uses TF32 when its channels are a multiple of 16."""

    def convolution(self, x, weight, *rest):
        operands = map(as_tf32, (x, weight)) if x.shape[1] % 16 == 0 else (x, weight)
        return super().convolution(*operands, *rest)


@caught_by("reader.sweep-sizes")
class LongStringCut(nn.OFRecordBytesDecoder):
    """A bytes feature of 3 MB or more is cut."""

    def forward(self, input):
        strings = super().forward(input)
        for n, string in enumerate(strings._values.array):
            strings._values.array[n] = string[: 3_000_000 - 1]
        return strings


@caught_by("crop.sweep-sizes")
class OffsetInOneByte(OracleKernels):
    """The window's left offset is kept in 8 bits."""

    def crop_mirror_normalize(self, images, mirror, crop):
        return super().crop_mirror_normalize(images, mirror, replace(crop, left=crop.left % 256))


@caught_by("resample.sweep-neighbours")
class DoublingByLengths(OracleKernels):
    """Bilinear takes the doubling path when lengths double, as from 8 to 16 at a factor of 2.1."""

    def resample_forward(self, x, axes):
        if is_bilinear(axes) and all(axis.target == 2 * axis.source for axis in axes):
            axes = [axis._replace(scale=None) for axis in axes]
        return super().resample_forward(x, axes)


@caught_by("norm.sweep-specials-backward")
class DividesByWeight(OracleKernels):
    """The backward pass recovers the normalised input by dividing by the weight, which may be 0."""

    @np.errstate(all="ignore")
    def instance_norm_backward(self, dy, x, weight, saved, *rest):
        if weight is not None:
            saved = saved._replace(normalized=saved.normalized * weight[:, None] / weight[:, None])
        return super().instance_norm_backward(dy, x, weight, saved, *rest)


@caught_by("quantize.sweep-specials")
class SliceTiesOutward(OracleKernels):
    """Ties round outward, but only with a scale for each slice."""

    def quantize(self, x, scale, *rest):
        outward = np.nextafter(x, np.copysign(np.inf, x).astype(x.dtype))
        return super().quantize(np.where(x == 0, x, outward) if len(scale) > 1 else x, scale, *rest)


@caught_by("resample.sweep-sequences")
class PlanByLengths(OracleKernels):
    """Bilinear caches a plan by its lengths, so size=4 and scale_factor=1.5 on 3x3 share one."""

    def __init__(self):
        self.plans = {}

    def resample_forward(self, x, axes):
        if is_bilinear(axes) and x.shape[2:] == (3, 3):
            axes = self.plans.setdefault(tuple(a._replace(scale=None) for a in axes), axes)
        return super().resample_forward(x, axes)


@caught_by("norm.sweep-sequences")
class PlanWithoutDtype(OracleKernels):
    """The norm caches a plan by its shape, whatever the dtype."""

    def __init__(self):
        self.dtypes = {}

    def instance_norm_forward(self, x, *rest):
        y, saved = super().instance_norm_forward(x, *rest)
        return y.astype(self.dtypes.setdefault(x.shape, x.dtype)).astype(x.dtype), saved


@caught_by("norm.sweep-sequences-backward")
class SavedValuesSpoiled(OracleKernels):
    """The backward pass uses its saved values as scratch space."""

    def instance_norm_backward(self, dy, x, weight, saved, *rest):
        gradients = super().instance_norm_backward(dy, x, weight, saved, *rest)
        saved.normalized[...] *= dy
        return gradients


@caught_by("resample.sweep-neighbours-backward")
class BackwardCopies(OracleKernels):
    """Where a factor leaves the lengths unchanged, forward interpolates and backward copies."""

    def resample_backward(self, dy, axes):
        is_unchanged = all(axis.source == axis.target for axis in axes)
        return dy.copy() if is_unchanged else super().resample_backward(dy, axes)


@caught_by("resample.sweep-neighbours-backward")
class BicubicCopiesWithFormulasGradient(nn.Upsample):
    """Bicubic copies an input whose lengths stay the same, but its gradient follows the formula."""

    def forward(self, x):
        y = super().forward(x)
        if self.mode != "bicubic" or y.shape != x.shape or self.scale_factor is None:
            return y
        factors = np.broadcast_to(self.scale_factor, 2).tolist()
        axes = tuple(
            resample.Axis("cubic", n, n, f, self.align_corners)
            for n, f in zip(x.shape[2:], factors, strict=True)
        )
        # A third axis, since the reference's kernel would copy two.
        formula = apply(
            resample.resample_forward, x[:, :, None], (axes[0]._replace(source=1, target=1), *axes)
        )
        return y.detach() + (formula - formula.detach())[:, :, 0]


@caught_by("resample.sweep-searched")
class FactorInFloat32(OracleKernels):
    """Nearest by a factor takes floor(j * float32(step)), so 69 at 1.15 is input 59, not 60."""

    def resample_forward(self, x, axes):
        if axes[0].mode != "nearest" or axes[0].scale is None:
            return super().resample_forward(x, axes)
        products = (np.arange(a.target, dtype=np.float32) * np.float32(a.step) for a in axes)
        chosen = (p.astype(int).clip(0, a.source - 1) for p, a in zip(products, axes, strict=True))
        return np.ascontiguousarray(x[(..., *np.ix_(*chosen))])


@caught_by("resample.sweep-sums")
class AreaDrifts(OracleKernels):
    """Area adds a float64 window in one running sum."""

    def resample_forward(self, x, axes):
        if x.dtype != np.float64 or any(a.mode != "area" or a.target > 1 for a in axes):
            return super().resample_forward(x, axes)
        planes = x.reshape(*x.shape[:2], -1)
        return (planes.cumsum(-1)[..., -1] / planes.shape[-1]).reshape(
            *x.shape[:2], *[1] * len(axes)
        )


@caught_by("norm.sweep-sums-backward")
class BiasGradientDrifts(OracleKernels):
    """The bias's float64 gradient is one running sum over the batch."""

    def instance_norm_backward(self, dy, *rest):
        dx, dweight, dbias = super().instance_norm_backward(dy, *rest)
        return dx, dweight, dy.sum(2).cumsum(0)[-1] if dy.dtype == np.float64 else dbias


@caught_by("norm.sweep-views")
class ForwardOnlyDropsOffset(nn.InstanceNorm2d):
    """A norm without gradients reads a view from the start of its storage."""

    def forward(self, x):
        if x.requires_grad:
            raise flow.UnsupportedOperator("it has no gradient")
        return super().forward(read_as(x, 0, x.stride()) if x.storage_offset() else x)


@caught_by("resample.sweep-on-device")
class ForwardOnlyCallsOracle(Float32):
    """A device without gradients calls the reference for bicubic."""

    def resample_forward(self, x, axes):
        return (resample.forward if axes[0].mode == "cubic" else super().resample_forward)(x, axes)

    def resample_backward(self, dy, axes):
        raise flow.UnsupportedOperator("it has no gradient")
