"""``flow.nn.functional``."""

from spec_ref.nn.functional import (
    activations,
    convolutions,
    ctc,
    distances,
    dropouts,
    linear_maps,
    lookups,
    losses,
    norms,
    pads,
    pools,
)
from spec_ref.nn.functional.activations import *  # noqa: F403
from spec_ref.nn.functional.convolutions import *  # noqa: F403
from spec_ref.nn.functional.ctc import *  # noqa: F403
from spec_ref.nn.functional.distances import *  # noqa: F403
from spec_ref.nn.functional.dropouts import *  # noqa: F403
from spec_ref.nn.functional.linear_maps import *  # noqa: F403
from spec_ref.nn.functional.lookups import *  # noqa: F403
from spec_ref.nn.functional.losses import *  # noqa: F403
from spec_ref.nn.functional.norms import *  # noqa: F403
from spec_ref.nn.functional.pads import *  # noqa: F403
from spec_ref.nn.functional.pools import *  # noqa: F403
from spec_ref.nn.resample import Upsample, interpolate

# In OneFlow this name is the class, not a function: write upsample(scale_factor=2)(x).
upsample = Upsample

__all__ = ["interpolate", "upsample"]
__all__ += activations.__all__
__all__ += convolutions.__all__
__all__ += ctc.__all__
__all__ += distances.__all__
__all__ += dropouts.__all__
__all__ += linear_maps.__all__
__all__ += lookups.__all__
__all__ += losses.__all__
__all__ += norms.__all__
__all__ += pads.__all__
__all__ += pools.__all__
