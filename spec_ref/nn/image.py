"""``flow.nn.image``."""

from spec_ref.nn.image_resize import ImageResize

Resize = ImageResize

__all__ = ["Resize"]
