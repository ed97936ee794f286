"""``flow.utils.hooks``."""

from spec_ref.core.hooks import RemovableHandle

__all__ = ["RemovableHandle"]
