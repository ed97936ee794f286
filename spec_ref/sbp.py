"""``flow.sbp``: split, broadcast and partial sum."""

from spec_ref.core.placement import Sbp, broadcast, partial_sum, split

sbp = Sbp

__all__ = ["broadcast", "partial_sum", "sbp", "split"]
