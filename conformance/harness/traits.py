"""Describing each call of a case in the user's terms, for triage to compare."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from conformance.model import signatures
from conformance.model.layer_spec import SUBJECTS, LayerSpec

Traits = dict[str, Any]
"""An option is under its own name, an extent under ``#`` and its name."""

EXTENT = "#"
UNSHOWN = "..."
"""Stands for a value that is not plain, such as a tensor."""
PLANE_AXES = ("depth", "height", "width")
PLAIN = (bool, int, float, str, type(None))


@cache
def _option_names(operator: str) -> set[str]:
    """Of all its classes, since one may fix what another takes as an argument."""
    classes = (name for name, layer in SUBJECTS.items() if layer.operator_name == operator)
    found = filter(None, (signatures.documented(name, "__init__") for name in classes))
    return {"training"}.union(*(signature.parameters for signature in found))


def _plain(value: Any) -> Any:
    """The same amount on each axis is that amount."""
    if isinstance(value, (tuple, list)) and all(isinstance(item, PLAIN) for item in value):
        return value[0] if len(set(value)) == 1 else repr(tuple(value))
    return value if isinstance(value, PLAIN) else UNSHOWN


def _extents(layer: LayerSpec, shape: tuple[int, ...], prefix: str = "") -> Traits:
    names = layer.axes or ("batch", "channels", *PLANE_AXES[max(5 - len(shape), 0) :])
    found = dict(zip(names, shape, strict=False)) | {"elements": math.prod(shape)}
    if len(shape) > 3 and not layer.axes:
        found["plane"] = math.prod(shape[2:])
    return {f"{EXTENT}{prefix}{name}": int(length) for name, length in found.items()}


def _settings(
    function: Any, arguments: Sequence[Any], named: Mapping[str, Any]
) -> Mapping[str, Any]:
    """A module's attributes, or a function's arguments."""
    if not inspect.isroutine(function):
        return getattr(function, "__dict__", {})
    try:
        bound = inspect.signature(function).bind(*arguments, **named)
    except (TypeError, ValueError):
        return named
    bound.apply_defaults()
    return bound.arguments


def of_call(
    layer: LayerSpec, function: Any, arguments: Sequence[Any], named: Mapping[str, Any]
) -> Traits:
    settings, shape = (
        _settings(inspect.unwrap(function), arguments, named),
        tuple(arguments[0].shape),
    )
    names = _option_names(layer.operator_name)
    if layer.is_of_a_family and not layer.is_module:
        settings = settings.get("options", {})
        names = set(settings)
    options = {name: _plain(value) for name, value in settings.items() if name in names}
    others = zip(layer.inputs[1:], arguments[1:], strict=False)
    return options | {name: _plain(value) for name, value in others} | _extents(layer, shape)


def of_result(layer: LayerSpec, x: Any, y: Any) -> Traits:
    """The lengths of a plane, if the call has changed them."""
    if layer.axes or len(y.shape) != len(x.shape) or y.shape == x.shape:
        return {}
    found = _extents(layer, tuple(y.shape), "output ")
    return {name: n for name, n in found.items() if not name.endswith(("batch", "channels"))}
