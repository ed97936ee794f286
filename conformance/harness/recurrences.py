"""What a call of an RNN, LSTM or GRU is due, a step at a time from its own results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from conformance.expected.recurrent import Steps
from conformance.harness.kit import Kit
from conformance.numerics.bounded import Bounded
from conformance.numerics.checks import equal

KINDS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def cell_of(module: Any) -> str:
    return module.mode if module.mode in ("LSTM", "GRU") else module.nonlinearity


def weights_of(kit: Kit, module: Any, ending: str) -> dict[str, np.ndarray]:
    found = {kind: getattr(module, kind + ending, None) for kind in KINDS}
    return {kind: kit.host(weight) for kind, weight in found.items() if weight is not None}


def _lower_output(kit: Kit, module: Any, layers: int, x: np.ndarray, state: Any) -> np.ndarray:
    """A call does not show it, so the backend runs only those layers, with the same weights."""
    options = {name: getattr(module, name) for name in ("bias", "batch_first", "bidirectional")}
    options |= {"proj_size": module.proj_size} if module.proj_size else {}
    name = module.mode.partition("_")[0]
    options |= {"nonlinearity": module.nonlinearity} if name == "RNN" else {}
    lower = getattr(kit.nn, name)(module.input_size, module.hidden_size, layers, **options)
    for key, _ in list(lower.named_parameters()):
        setattr(lower, key, kit.nn.Parameter(getattr(module, key).detach().clone()))
    first = tuple(
        kit.uploaded(part[: layers * (1 + module.bidirectional)].copy()) for part in state
    )
    return kit.host(lower(kit.uploaded(x), first if len(first) > 1 else first[0])[0])


def stepwise(
    kit: Kit, module: Any, x: np.ndarray, state: Sequence[np.ndarray], own_y: np.ndarray
) -> Mapping[str, tuple[np.ndarray | None, Bounded]]:
    """By name, what is due of ``y``, ``h_n`` and ``c_n``; and of each lower layer, with its output.

    `state` has the parts of the first state, or none for zeros. Nothing may have been dropped.
    """
    directions, is_batch = 1 + bool(module.bidirectional), x.ndim == 3
    swaps = is_batch and module.batch_first

    def by_steps(values: Any) -> Any:
        return np.swapaxes(values, 0, 1) if swaps else values if is_batch else values[:, None]

    def as_given(values: Any) -> Any:
        return np.swapaxes(values, 0, 1) if swaps else values if is_batch else values[:, 0]

    widths = [module.proj_size or module.hidden_size, module.hidden_size]
    equal(own_y.shape, (*x.shape[:-1], directions * widths[0]))
    batch = by_steps(x).shape[1:2] if is_batch else ()
    state = state or [
        np.zeros((module.num_layers * directions, *batch, width), x.dtype)
        for width in widths[: 1 + (module.mode == "LSTM")]
    ]
    found: dict[str, tuple[np.ndarray | None, Bounded]] = {}
    source, lasts = x, list[Steps]()
    for layer in range(module.num_layers):
        is_top = layer == module.num_layers - 1
        own = own_y if is_top else _lower_output(kit, module, layer + 1, x, state)
        sides = []
        for side, half in enumerate(np.split(by_steps(own), directions, -1)):
            order, weights = 1 - 2 * side, weights_of(kit, module, f"_l{layer}{'_reverse' * side}")
            first = [np.atleast_2d(part[len(lasts)]) for part in state]
            steps = Steps(cell_of(module), weights, by_steps(source)[::order], first, half[::order])
            lasts.append(steps)
            sides.append(steps.y[::order])
        due: Any = as_given(np.concatenate(sides, -1))
        found["y" if is_top else f"y of layer {layer}"] = None if is_top else own, due
        source = own
    for name, part in zip(("h_n", "c_n"), state, strict=False):
        last: Any = np.stack([steps.y[-1] if name == "h_n" else steps.c for steps in lasts])
        found[name] = None, last.reshape(part.shape)
    return found
