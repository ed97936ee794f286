"""The base of the batch norms, for ``isinstance``."""

from spec_ref.nn.batch_norm import _BatchNorm

__all__ = ["_BatchNorm"]
