"""Turns a layer's declaration into clauses."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from conformance.harness.kit import Kit
from conformance.model.cells import CHANNELS_LAST
from conformance.model.clause import FLOAT32, FLOATS, Arguments, Clause, params
from conformance.model.layer_spec import LayerSpec
from conformance.model.spaces import Space
from conformance.sweeps import beyond_int32, channels_last, examples
from conformance.sweeps.checks import LONG_SUMS, Sweep

GRADIENTS = "This clause judges the gradients, which are the derivatives of the forward pass."
# These add no kernel call that is worth a vector.
WITHOUT_VECTORS = ("sequences", "views", "lifetime", "on_device", "forms")

# Those of a declaration that is `brief`, with their dtypes.
BRIEF = {
    "options": FLOATS,
    "specials": ("float16", "float32"),
    "sums": LONG_SUMS,
    **dict.fromkeys(("sizes", "views", "lifetime", "on_device", "searched", "forms"), FLOAT32),
}


def _cases(layer: LayerSpec, space: Space, variant: str) -> dict[str, dict[str, dict[str, Any]]]:
    """For each method of `Sweep`, the arguments of its cases."""
    sizes = {name.replace("_", "-"): {"extent": name} for name in space.extents(variant)}
    usual = space.usual(variant)
    has_search = space.searched and next(iter(space.searched(usual)), None)
    one: dict[str, dict[str, Any]] = {"": {}}
    return {
        "options": one,
        "sizes": {"": {"extent": ""}} if layer.brief and sizes else sizes,
        "neighbours": {name: {"path": name} for name in space.fast_paths},
        "specials": one,
        "sequences": one,
        "views": one,
        "lifetime": one,
        "on_device": one,
        "forms": {path: {"path": path} for path in layer.forms},
        "searched": one if has_search else {},
        "sums": one if space.long_sums_of(variant) else {},
    }


def _sweep(kit: Kit, method: str, backward: bool, variant: str, **arguments: Any) -> None:
    getattr(Sweep(kit, variant, backward), method)(**arguments)


def _clause(
    layer: LayerSpec,
    name: str,
    statement: str,
    check: Any,
    cases: Mapping[str, Arguments],
    **more: Any,
) -> Clause:
    if more.pop("backward", False):
        name, statement = f"{name}-backward", f"{statement} {GRADIENTS}"
    return Clause(
        f"{layer.chapter}.{name}", statement, [layer.class_name], ["forward"], check, cases, **more
    )


def _applies(method: str, layer: LayerSpec, backward: bool) -> bool:
    if not layer.computes:  # It has steps of its own.
        return method == "sizes"
    if backward and layer.operator and layer.operator.passes_gradient:
        return method in ("options", "specials", "views")
    if method == "lifetime":
        has_state = bool(layer.parameters or layer.buffers)
        return not backward and layer.is_module and (has_state or not layer.brief)
    return method in BRIEF or not layer.brief


def _dtypes(method: str, layer: LayerSpec) -> tuple[str, ...]:
    if not layer.computes or method in ("lifetime", "forms"):
        return FLOAT32
    wanted = BRIEF[method] if layer.brief else LONG_SUMS if method == "sums" else FLOATS
    return tuple(dtype for dtype in wanted if dtype in layer.dtypes)


def _sweeps(layer: LayerSpec, space: Space, backward: bool) -> Iterator[Clause]:
    by_method: dict[str, dict[str, Arguments]] = {}
    for variant in space.variants:
        for method, cases in _cases(layer, space, variant).items():
            for name, arguments in cases.items():
                label = "-".join(filter(None, (variant, name)))
                by_method.setdefault(method, {})[label] = params(variant=variant, **arguments)
    for method, found in by_method.items():
        if _applies(method, layer, backward):
            yield _clause(
                layer,
                f"sweep-{method.replace('_', '-')}",
                " ".join((inspect.getdoc(getattr(Sweep, method)) or "").split()),
                partial(_sweep, method=method, backward=backward),
                found,
                dtypes=_dtypes(method, layer),
                backward=backward,
                vectors=method not in WITHOUT_VECTORS,
            )


def clauses_for(layer: LayerSpec) -> Iterator[Clause]:
    """Forward and backward have clauses of their own, so a device without gradients is judged."""
    for backward in (False, True)[: 1 + layer.has_gradient]:
        cases = {
            n: params(example=n)
            for n, e in layer.worked.items()
            if not backward or e.dy is not None
        }
        if cases:
            check = partial(examples.worked, backward=backward)
            yield _clause(
                layer,
                "worked",
                layer.statement,
                check,
                cases,
                dtypes=tuple(layer.dtypes),
                backward=backward,
            )
        if layer.space is not None:
            yield from _sweeps(layer, layer.space, backward)
        if layer.space is not None and layer.has_channels:
            yield _clause(
                layer,
                "sweep-channels-last",
                channels_last.STATEMENT,
                partial(channels_last.check, backward=backward),
                channels_last.cases(layer.space),
                dtypes=tuple(layer.dtypes),
                backward=backward,
                vectors=False,
                layout=CHANNELS_LAST,
            )
    if layer.errors:
        mistakes = (
            f"{name.replace('-', ' ')} ({' or '.join(kind.__name__ for kind in raises.types)})"
            for name, raises in layer.errors.items()
        )
        cases = {name: params(mistake=name) for name in layer.errors}
        yield _clause(
            layer, "errors", f"These are refused: {'; '.join(mistakes)}.", examples.refused, cases
        )
    if layer.space is not None and layer.space.huge:
        cases = {name: params(call=name) for name in layer.space.huge}
        statement, dtypes = beyond_int32.STATEMENT, ("float16", "float32")
        yield _clause(
            layer, "beyond-int32", statement, beyond_int32.check, cases, dtypes=dtypes, is_huge=True
        )
