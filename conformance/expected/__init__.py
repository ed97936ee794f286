"""Allowed errors that are worked out by hand, for the operators that have them.

Any other operator's follow from its formula; see `conformance.numerics.bounded`.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from spec_ref.kernels.operators import OPERATORS

_MODULES = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]

OWN_BOUNDS: dict[str, Callable[..., Any]] = {
    kernel.name: vars(module)[kernel.name]
    for operator in OPERATORS.values()
    for kernel in operator.kernels
    for module in _MODULES
    # Not a mere import of that name, such as functools.reduce.
    if getattr(vars(module).get(kernel.name), "__module__", "").startswith("conformance.")
}
"""A function here with a kernel's name is that kernel on `Bounded` arrays, which are exact."""
