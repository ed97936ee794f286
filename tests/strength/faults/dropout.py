"""Faults of dropout."""

import numpy as np

from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


class WithMask(OracleKernels):
    """A subclass changes the mask, and the result follows it."""

    def dropout(self, x, p, seed, offset):
        _, mask = super().dropout(x, p, seed, offset)
        mask = self.changed(mask.ravel()).reshape(x.shape)
        return np.asarray(x * mask / (1 - p), x.dtype), mask


@caught_by("dropout.values")
class NotScaled(OracleKernels):
    """What is kept is not divided by 1 - p."""

    def dropout(self, x, *rest):
        _, mask = super().dropout(x, *rest)
        return x * mask, mask


@caught_by("dropout.values")
class ScaleInHalf(OracleKernels):
    """The scale is rounded to float16."""

    def dropout(self, x, p, *rest):
        _, mask = super().dropout(x, p, *rest)
        return x * mask * x.dtype.type(np.float16(1 / (1 - p))), mask


@caught_by("dropout.values")
class KeepsWithP(WithMask):
    """An element is kept with probability p."""

    changed = staticmethod(np.logical_not)


@caught_by("dropout.values")
class CoarseChance(OracleKernels):
    """An element is dropped with p rounded to sixteenths."""

    def dropout(self, x, p, *rest):
        _, mask = super().dropout(x, round(16 * p) / 16, *rest)
        return np.asarray(x * mask / (1 - p), x.dtype), mask


@caught_by("dropout.independence")
class SameMaskEachCall(OracleKernels):
    """Each call draws the same mask."""

    def dropout(self, x, p, seed, offset):
        return super().dropout(x, p, seed, 0)


@caught_by("dropout.seed")
class SeedIgnored(OracleKernels):
    """The mask depends on the offset alone."""

    def dropout(self, x, p, seed, offset):
        return super().dropout(x, p, 0, offset)


@caught_by("dropout.seed")
class SeedAddedToCounter(OracleKernels):
    """The next seed gives the same draws, a few places on."""

    def dropout(self, x, p, seed, offset):
        return super().dropout(x, p, 0, seed + offset)


@caught_by("dropout.seed")
class OwnEntropy(OracleKernels):
    """The device draws from a state of its own."""

    def dropout(self, x, p, seed, offset):
        return super().dropout(x, p, int(np.random.default_rng().integers(2**62)), offset)


@caught_by("dropout.independence")
class DrawShared(WithMask):
    """Each pair of neighbours shares one draw."""

    def changed(self, mask):
        return mask[np.arange(mask.size) & ~1]


@caught_by("dropout.long-independence")
class GridRepeats(WithMask):
    """The draws repeat with each pass of a large grid."""

    def changed(self, mask):
        return np.resize(mask[: 2112 * 1024], mask.size)


@caught_by("dropout.long-period")
class CounterOf24Bits(WithMask):
    """The draws repeat after 2**24 elements."""

    def changed(self, mask):
        return np.resize(mask[: 2**24], mask.size)


@caught_by("dropout.every-place")
class TailKept(WithMask):
    """The elements past the last full vector are always kept."""

    def changed(self, mask):
        return mask | (np.arange(mask.size) >= mask.size // 4 * 4)


@caught_by("dropout.values-backward")
class OtherMaskReturned(OracleKernels):
    """The mask is not the one that was applied."""

    def dropout(self, x, p, seed, offset):
        return super().dropout(x, p, seed, offset)[0], super().dropout(x, p, seed, offset + 1)[1]


@caught_by("dropout.values-backward")
class MaskBufferReused(OracleKernels):
    """Each call overwrites the last one's mask."""

    def dropout(self, x, *rest):
        y, mask = super().dropout(x, *rest)
        kept = vars(self).setdefault("masks", {}).setdefault(x.shape, mask)
        kept[...] = mask
        return y, kept


@caught_by("dropout.zeros-backward")
class MaskFromResult(OracleKernels):
    """The mask is where the result is not 0."""

    def dropout(self, x, *rest):
        y, _ = super().dropout(x, *rest)
        return y, y != 0


@caught_by("dropout.certain")
class DividesByZero(WithMask):
    """With p=1 the result is 0 / 0."""

    changed = staticmethod(np.asarray)


@caught_by("dropout.specials")
class NanDropped(OracleKernels):
    """A NaN is never kept."""

    def dropout(self, x, *rest):
        return super().dropout(np.where(np.isnan(x), x.dtype.type(0), x), *rest)


@caught_by("dropout.large-scale")
class ScaleOverflows(OracleKernels):
    """The scale is held in the input's dtype."""

    @np.errstate(all="ignore")
    def dropout(self, x, p, *rest):
        _, mask = super().dropout(x, p, *rest)
        return x * mask * x.dtype.type(1 / (1 - p)), mask


@caught_by("dropout.certain")
class DropsInEval(nn.Dropout):
    """It drops in eval mode too."""

    def forward(self, x, addend=None):
        return nn.functional.dropout(x, self.p)


@caught_by("dropout.addend")
class AddendDropped(nn.Dropout):
    """The addend is added before the dropout."""

    def forward(self, x, addend=None):
        return super().forward(x + addend)


@caught_by("dropout.values")
class ChannelsTorn(nn.Dropout2d):
    """Dropout2d drops single elements."""

    def forward(self, x, addend=None):
        return nn.functional.dropout(x, self.p, self.training)


@caught_by("dropout.independence")
class SamplesAlike(nn.Dropout2d):
    """Dropout2d drops the same channels of each sample."""

    def forward(self, x, addend=None):
        return x * super().forward(x[:1] * 0 + 1)
