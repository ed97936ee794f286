"""Faults of indexing and of Embedding."""

import numpy as np

import spec_ref as flow
from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("embedding.sweep-options-backward")
class UpdatesLost(OracleKernels):
    """Of the terms for one place only the last counts, as with stores that are not atomic."""

    def scatter_sum(self, x, index, length):
        y = np.zeros((x.shape[0], length, x.shape[2]), x.dtype)
        np.put_along_axis(y, index, x, 1)
        return y


@caught_by("scatter-add.sweep-sums")
class AddedInSixteenBits(OracleKernels):
    """Each sum is held in the dtype of the terms."""

    def scatter_sum(self, x, index, length):
        y = np.zeros((x.shape[0], length, x.shape[2]), x.dtype)
        np.add.at(y, (np.arange(len(x))[:, None, None], index, np.arange(x.shape[2])), x)
        return y


@caught_by("indexing.repeatable")
class AddedInAnyOrder(OracleKernels):
    """The order of the terms differs from call to call, as with atomic additions."""

    calls = 0

    def scatter_sum(self, x, index, length):
        self.calls += 1
        order = np.random.RandomState(self.calls).permutation(x.shape[1])
        return AddedInSixteenBits().scatter_sum(x[:, order], index[:, order], length)


@caught_by("embedding.sweep-sizes")
class ShortIndices(OracleKernels):
    """An index is cut to 16 bits."""

    def gather(self, x, index):
        return super().gather(x, index & 0xFFFF)


@caught_by("embedding.out-of-range")
class IndexClamped(OracleKernels):
    """An index out of range reads the nearest row."""

    def gather(self, x, index):
        return super().gather(x, index.clip(0, x.shape[1] - 1))


@caught_by("indexing.whole-numbers")
class CopiedAsFloats(OracleKernels):
    """Integers pass through float32."""

    def gather(self, x, index):
        y = super().gather(x, index)
        return y.astype(np.float32).astype(y.dtype) if y.dtype.kind == "i" else y


@caught_by("embedding.worked-backward")
class PaddingLearns(nn.Embedding):
    """The row of padding_idx gets a gradient."""

    def forward(self, indices):
        self.padding_idx = None
        return super().forward(indices)


@caught_by("embedding.options")
class AllRowsShortened(nn.Embedding):
    """max_norm also shortens the rows that are not named."""

    def forward(self, indices):
        super().forward(flow.arange(self.num_embeddings, device=indices.device))
        return super().forward(indices)
