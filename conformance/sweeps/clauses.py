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
WITHOUT_VECTORS = ("sequences", "views", "lifetime", "on_device")


def _cases(space: Space, variant: str) -> dict[str, dict[str, dict[str, Any]]]:
    """For each method of `Sweep`, the arguments of its cases."""
    usual = space.usual(variant)
    has_search = space.searched and next(iter(space.searched(usual)), None)
    one: dict[str, dict[str, Any]] = {"": {}}
    return {
        "options": one,
        "sizes": {name.replace("_", "-"): {"extent": name} for name in space.extents(variant)},
        "neighbours": {name: {"path": name} for name in space.fast_paths},
        "specials": one,
        "sequences": one,
        "views": one,
        "lifetime": one,
        "on_device": one,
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
    if layer.operator is None:  # It has steps of its own.
        return method == "sizes"
    if backward and layer.operator.backward is None:  # Its gradient needs no kernel.
        return method in ("options", "specials", "views")
    return not (backward and method == "lifetime")


def _sweeps(layer: LayerSpec, space: Space, backward: bool) -> Iterator[Clause]:
    by_method: dict[str, dict[str, Arguments]] = {}
    for variant in space.variants:
        for method, cases in _cases(space, variant).items():
            for name, arguments in cases.items():
                label = "-".join(filter(None, (variant, name)))
                by_method.setdefault(method, {})[label] = params(variant=variant, **arguments)
    for method, found in by_method.items():
        if _applies(method, layer, backward):
            is_numeric = layer.operator and method != "lifetime"
            yield _clause(
                layer,
                f"sweep-{method.replace('_', '-')}",
                " ".join((inspect.getdoc(getattr(Sweep, method)) or "").split()),
                partial(_sweep, method=method, backward=backward),
                found,
                dtypes=LONG_SUMS if method == "sums" else FLOATS if is_numeric else FLOAT32,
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
                layer, "worked", layer.statement, check, cases, dtypes=FLOATS, backward=backward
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
                dtypes=FLOATS,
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
