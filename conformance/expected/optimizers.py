"""One step of each optimiser in float64, with the error that it allows. None is the oracle's code.

Each operation is allowed three roundings, to the parameter's dtype. A setting may be held in
float32, as OneFlow's are for every dtype.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance.numerics.tolerances import Expected, storage, unit

State = Mapping[str, np.ndarray]
SETTING = unit(np.float32)


def _combined(dtype: str, *terms: tuple[float, Expected], of_one: bool = False) -> Expected:
    """A weighted sum. With `of_one`, the last weight is 1 less a setting, and has that's error."""
    values = sum(weight * term.values for weight, term in terms)
    sizes = sum(abs(weight) * (np.abs(term.values) + term.allowed) for weight, term in terms)
    carried = sum(abs(weight) * term.allowed for weight, term in terms)
    allowed = carried + storage(dtype, sizes) + 2 * SETTING * sizes
    return Expected(values, allowed + of_one * SETTING * np.abs(terms[-1][1].values))


def _with_decay(dtype: str, value: np.ndarray, gradient: np.ndarray, decay: float) -> Expected:
    if not decay:
        return Expected(gradient)
    return _combined(dtype, (1, Expected(gradient)), (decay, Expected(value)))


def sgd_step(
    dtype: str,
    value: np.ndarray,
    gradient: np.ndarray,
    state: State,
    lr: float = 0.001,
    momentum: float = 0,
    dampening: float = 0,
    weight_decay: float = 0,
    nesterov: bool = False,
    **_: Any,
) -> dict[str, Expected]:
    """The new ``value``, and the new state by name."""
    direction = g = _with_decay(dtype, value, gradient, weight_decay)
    due = {}
    if momentum:
        old = Expected(state.get("momentum_buf", 0.0))
        buffer = _combined(dtype, (momentum, old), (1 - dampening, g), of_one=True)
        direction = _combined(dtype, (1, g), (momentum, buffer)) if nesterov else buffer
        due["momentum_buf"] = buffer
    return due | {"value": _combined(dtype, (1, Expected(value)), (-lr, direction))}


def adam_step(
    dtype: str,
    value: np.ndarray,
    gradient: np.ndarray,
    state: State,
    *,
    step: int,
    decouples: bool,
    lr: float = 0.001,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0,
    amsgrad: bool = False,
    do_bias_correction: bool = True,
) -> dict[str, Expected]:
    """As `sgd_step`. `step` counts from 1, and AdamW `decouples` its decay from the gradient."""
    g = _with_decay(dtype, value, gradient, 0 if decouples else weight_decay)
    squared = g.values**2
    spread = (2 * np.abs(g.values) + g.allowed) * g.allowed + storage(dtype, squared)
    terms = {"exp_avg": g, "exp_avg_sq": Expected(squared, spread)}
    due = {
        name: _combined(
            dtype, (beta, Expected(state.get(name, 0.0))), (1 - beta, term), of_one=True
        )
        for beta, (name, term) in zip(betas, terms.items(), strict=True)
    }
    m, v = due.values()
    if amsgrad:
        v = v._replace(values=np.maximum(v.values, state.get("max_exp_avg_sq", 0.0)))
        due["max_exp_avg_sq"] = v

    first, second = (1 - beta**step * do_bias_correction for beta in betas)
    # In float32, beta**step has about `step` roundings, which taking it from 1 then magnifies.
    of_corrections = sum((step + 1) * SETTING * (1 - c) / c for c in (first, second))
    root, least = (
        np.sqrt(np.maximum(square, 0) / second) + eps for square in (v.values, v.values - v.allowed)
    )
    ratio, largest = m.values / first / root, (np.abs(m.values) + m.allowed) / first / least
    allowed = largest - np.abs(ratio) + 2 * storage(dtype, largest) + of_corrections * largest
    kept = 1 - lr * weight_decay * decouples
    return due | {
        "value": _combined(dtype, (kept, Expected(value)), (-lr, Expected(ratio, allowed)))
    }
