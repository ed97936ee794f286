"""CTCLoss, one sample at a time in float64.

The reference composes it, and an error that followed from those steps would triple at each of them.
In truth a state's error is a mean of those before it, plus its own roundings. So the loss has the
sum over the steps of those roundings, weighted by how likely each state is.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.numerics.bounded import Bounded
from conformance.numerics.elementary import FUNCTION_ROUNDINGS, LOGARITHM_FLOOR, ROUNDINGS
from conformance.numerics.tolerances import unit
from spec_ref.kernels.rounding import ieee


def _reaching(scores: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The logarithm of the probability of arriving at each state, before each step's own score."""
    barred = np.r_[True, True, states[2:] == states[:-2]][: len(states)]
    found, now = np.empty_like(scores), np.where(np.arange(len(states)) == 0, 0, -np.inf)
    for step, score in enumerate(scores):
        before = np.r_[-np.inf, -np.inf, now]
        moves = now, before[1:-1], np.where(barred, -np.inf, before[:-2])
        found[step] = np.logaddexp.reduce(moves)
        now = found[step] + score
    return found


@ieee
def of_sample(x: np.ndarray, target: np.ndarray, blank: int, dtype: Any) -> tuple[Any, Any]:
    """The loss and its gradient, for the `x` of ``(T, C)`` that is within the sample's length."""
    states = np.insert(target, np.arange(len(target) + 1), blank)
    scores = x[:, states]
    forwards, backwards = _reaching(scores, states), _reaching(scores[::-1, ::-1], states[::-1])
    parts = np.array([forwards, scores, backwards[::-1, ::-1]])
    of_no_steps = np.inf if len(target) else 0.0
    loss = -np.logaddexp.reduce(parts.sum(0)[-1]) if len(x) else of_no_steps
    shares = np.exp(parts.sum(0) + loss)
    sizes = np.where(shares > 0, shares * np.abs(parts).sum(0), 0).sum()
    drift = unit(dtype) * (
        ROUNDINGS * sizes + (LOGARITHM_FLOOR + FUNCTION_ROUNDINGS) * (len(x) + 1)
    )

    of_classes = shares @ (states[:, None] == np.arange(x.shape[1]))
    # A share has the drift of both passes and of the loss. A small one has a larger logarithm.
    error = 3 * drift * np.sqrt(of_classes)
    dx: Any = np.exp(Bounded(x, 0.0, dtype)) - Bounded(of_classes, error, dtype)
    return Bounded(loss, drift if np.isfinite(loss) else 0.0, dtype), dx
