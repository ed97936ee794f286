"""``flow.save`` and ``flow.load``, in OneFlow's two formats."""

from spec_ref.checkpoints.loading import load
from spec_ref.checkpoints.saving import save

__all__ = ["load", "save"]
