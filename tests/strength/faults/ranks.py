"""Faults that only several ranks show."""

import numpy as np

import spec_ref as flow
from spec_ref import nn
from spec_ref.core import ranks
from spec_ref.sbp import broadcast
from tests.strength.faults import caught_by


@caught_by("global.observer")
class FirstPieceObserved(nn.MovingAverageMinMaxObserver):
    """Only rank 0's piece of a split batch is observed."""

    def forward(self, input, current_train_step):
        own = input.to_local().numpy()
        first = flow.tensor([own.min(), own.max()], placement=input.placement, sbp=broadcast)
        return super().forward(first, current_train_step)


@caught_by("global.resample")
class PiecesResampledApart(nn.Upsample):
    """An input that is split along its height is resampled piece by piece."""

    def forward(self, x):
        if x.sbp != (flow.sbp.split(2),):
            return super().forward(x)
        rows = flow.zeros(self.size, placement=x.placement, sbp=flow.sbp.split(0)).to_local().shape
        own = nn.functional.interpolate(x.to_local(), tuple(rows), mode=self.mode)
        return own.to_global(x.placement, x.sbp)


@caught_by("global.norm")
class GradientsAveraged(nn.InstanceNorm2d):
    """The parameters' gradients are averaged over the ranks, not summed."""

    def forward(self, x):
        share = 1 / ranks.world().size
        weight, bias = (p * share + p.detach() * (1 - share) for p in (self.weight, self.bias))
        plain = nn.InstanceNorm2d(self.num_features, self.eps)(x)
        return plain * weight.reshape(-1, 1, 1) + bias.reshape(-1, 1, 1)


@caught_by("global.reader-split")
class EveryRankReadsAll(nn.OFRecordReader):
    """Each rank reads all the parts."""

    def _open(self, seed, reader, readers):
        return super()._open(seed, 0, 1)


@caught_by("global.flips")
class SameFlipsOnEachRank(nn.CoinFlip):
    """With a seed, every piece of a split has the same flips."""

    def forward(self):
        self._random = self._random or np.random.default_rng(self.seed)
        return super().forward()
