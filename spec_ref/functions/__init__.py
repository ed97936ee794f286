"""The functions of the namespace itself. Many are also methods of Tensor."""

from typing import TYPE_CHECKING

from spec_ref.functions import (
    activations,
    arithmetic,
    comparisons,
    contractions,
    conversions,
    copies,
    factories,
    generators,
    indexing,
    products,
    reductions,
    sampling,
    shapes,
    unary,
)
from spec_ref.functions.activations import *  # noqa: F403
from spec_ref.functions.arithmetic import *  # noqa: F403
from spec_ref.functions.comparisons import *  # noqa: F403
from spec_ref.functions.contractions import *  # noqa: F403
from spec_ref.functions.conversions import *  # noqa: F403
from spec_ref.functions.copies import *  # noqa: F403
from spec_ref.functions.factories import *  # noqa: F403
from spec_ref.functions.generators import *  # noqa: F403
from spec_ref.functions.indexing import *  # noqa: F403
from spec_ref.functions.products import *  # noqa: F403
from spec_ref.functions.reductions import *  # noqa: F403
from spec_ref.functions.sampling import *  # noqa: F403
from spec_ref.functions.shapes import *  # noqa: F403
from spec_ref.functions.unary import *  # noqa: F403

# A type checker would take this for an empty list, and follows the stars without it.
if not TYPE_CHECKING:
    __all__ = []
    __all__ += activations.__all__
    __all__ += arithmetic.__all__
    __all__ += comparisons.__all__
    __all__ += contractions.__all__
    __all__ += conversions.__all__
    __all__ += copies.__all__
    __all__ += factories.__all__
    __all__ += generators.__all__
    __all__ += indexing.__all__
    __all__ += products.__all__
    __all__ += reductions.__all__
    __all__ += sampling.__all__
    __all__ += shapes.__all__
    __all__ += unary.__all__
