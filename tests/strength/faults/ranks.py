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


DDP = "nn.parallel.DistributedDataParallel"


@caught_by("data-parallel.average", path=DDP)
def sums_gradients(module, **options):
    """The ranks' gradients are summed, and not averaged."""
    size = ranks.world().size
    module.register_forward_hook(lambda _, inputs, y: y * size - y.detach() * (size - 1))
    return nn.parallel.DistributedDataParallel(module, **options)


@caught_by("data-parallel.training", path=DDP)
def weights_not_shared(module, **options):
    """Each rank starts from its own weights."""
    return nn.parallel.DistributedDataParallel(module, broadcast_parameters=False)


@caught_by("data-parallel.first-rank", path=DDP)
def buffers_not_shared(module, **options):
    """Each rank keeps its own buffers."""
    return nn.parallel.DistributedDataParallel(module, broadcast_buffers=False)


@caught_by("sync-batch-norm.joined-batch")
class RanksApart(nn.SyncBatchNorm):
    """Each rank normalises its own part."""

    def forward(self, input):
        return self._normalized(input)


@caught_by("sync-batch-norm.joined-batch")
class BackwardNotSynced(nn.SyncBatchNorm):
    """The forward pass joins the ranks, but the gradient is that of the rank's own part."""

    def forward(self, input):
        own = nn.functional.batch_norm(input, None, None, self.weight, self.bias, True)
        return super().forward(input).detach() + (own - own.detach())


@caught_by("LSTM.forward-split-batch.whole")
class BatchGathered(nn.LSTM):
    """Every rank gathers the whole batch."""

    def forward(self, input, hx=None):
        whole = [tensor.to_global(sbp=broadcast) for tensor in (input, *hx)]
        return super().forward(whole[0], tuple(whole[1:]))
