"""``flow.nn.functional``."""

from spec_ref.nn.resample import Upsample, interpolate

# In OneFlow this name is the class, not a function: write upsample(scale_factor=2)(x).
upsample = Upsample

__all__ = ["interpolate", "upsample"]
