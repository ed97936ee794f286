"""``flow.utils``."""

from spec_ref.utils import hooks

__all__ = ["hooks"]
