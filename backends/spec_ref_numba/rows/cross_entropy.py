"""Cross-entropy, from the softmax's two numbers for each line. The probabilities are never kept.

With classes for targets, only one score of each line needs more. Probabilities and label smoothing
give every class a share, which takes another pass.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spec_ref.kernels.rounding import ieee
from spec_ref_numba.compensation import added, settled
from spec_ref_numba.elementary import decay
from spec_ref_numba.elementwise.arithmetic import cast
from spec_ref_numba.elementwise.mapping import CONTIGUOUS, mapped_to
from spec_ref_numba.elementwise.reductions import total
from spec_ref_numba.lanes import Lanes, where
from spec_ref_numba.loops import Formula
from spec_ref_numba.rows import softmax
from spec_ref_numba.rows.norm_parts import or_constant
from spec_ref_numba.simd import number_at, store_number
from spec_ref_numba.templates import (
    FLOAT64,
    FLOATS,
    INTEGER,
    Doubles,
    First,
    Integers,
    Working,
    template,
    working,
)

_ZERO = {dtype: np.zeros((), dtype) for dtype in FLOATS}


def _share(target: Lanes, weight: Lanes, kept: Lanes, spread: Lanes) -> Lanes:
    return weight * (target * kept + spread)


def _term(x: Lanes, top: Lanes, logarithm: Lanes, *others: Lanes) -> Lanes:
    share = _share(*others)
    return where(share.equals(0), 0, share * (logarithm - (x - top)))


def _slope(
    x: Lanes, top: Lanes, logarithm: Lanes, g: Lanes, shares: Lanes, *others: Lanes
) -> Lanes:
    return g * (decay(x - top - logarithm) * shares - _share(*others))


SHARES = Formula("shares", _share)
TERMS = Formula("cross_entropy_terms", _term)
SLOPES = Formula("cross_entropy_slopes", _slope, cost=3)
TARGET_SLOPES = Formula(
    "cross_entropy_target_slopes",
    lambda x, top, logarithm, g, weight, kept: g * weight * kept * (logarithm - (x - top)),
)


@template
def _weigh(
    target: Integers, weight: First, chosen: Doubles, lines: int, classes: int, ignored: int
) -> tuple[int, float]:
    """Note the weight of each line's class. Give the first line with a stray class, and the sum."""
    whole = lost = 0.0
    for line in range(lines):
        chosen[line] = 0.0
        if target[line] != ignored:
            if not 0 <= target[line] < classes:
                return line, 0.0
            chosen[line] = number_at(weight, target[line])
            whole, lost = added(whole, lost, chosen[line])
    return -1, settled(whole, lost)


@template
def _add_class_terms(
    x: First,
    target: Integers,
    tops: Working,
    logarithms: Working,
    chosen: Doubles,
    losses: Doubles,
    outer: int,
    classes: int,
    inner: int,
    ignored: int,
    kept: float,
) -> None:
    for n in range(outer):
        for line in range(n * inner, (n + 1) * inner):
            if target[line] == ignored:
                losses[line] = 0.0
            elif chosen[line] * kept != 0:
                score = number_at(x, (n * (classes - 1) + target[line]) * inner + line)
                losses[line] += chosen[line] * kept * (logarithms[line] - (score - tops[line]))


@template
def _mend_class_slopes(
    x: First,
    dx: First,
    target: Integers,
    tops: Working,
    logarithms: Working,
    factors: Working,
    own_shares: Doubles,
    outer: int,
    classes: int,
    inner: int,
    ignored: int,
) -> None:
    """The slope at a line's class is a difference, so it is worked out anew before any rounding."""
    for n in range(outer):
        for line in range(n * inner, (n + 1) * inner):
            start = n * (classes - 1) * inner + line
            if target[line] == ignored:
                for c in range(classes):
                    store_number(dx, start + c * inner, 0.0)
            else:
                at = start + target[line] * inner
                probability = math.exp(number_at(x, at) - tops[line] - logarithms[line])
                store_number(dx, at, probability * factors[line] - own_shares[line])


class _Call:
    """What both passes need. The scores are ``(N, C, inner)``, and a line's numbers are
    ``(N, 1, inner)``.
    """

    def __init__(
        self, x: np.ndarray, target: np.ndarray, weight: Any, ignored: int, smoothing: float
    ) -> None:
        outer, classes = x.shape[:2]
        self.x, self.weight = x.reshape(outer, classes, -1), or_constant(weight, 1, x)
        self.lines = outer, 1, self.x.shape[2]
        self.kept, self.spread = 1 - float(smoothing), float(smoothing) / classes
        self.has_classes = target.dtype not in FLOATS
        self.divisor: float = x.size // classes
        if not self.has_classes:
            self.target = target.reshape(self.x.shape)
            return
        self.target, self.chosen = target.astype(INTEGER, copy=False), np.empty(self.lines)
        arguments = self.target, self.weight, self.chosen, target.size, classes, ignored
        stray, self.divisor = _weigh[x.dtype].call(*arguments)
        if stray >= 0:
            raise IndexError(
                f"target has the class {target.flat[stray]}, but there are {classes} classes"
            )

    def mapped(self, formula: Formula, dtype: np.dtype, *operands: np.ndarray) -> np.ndarray:
        """The formula takes the arguments of `_share` last. A class's own share is left out."""
        target = _ZERO[self.x.dtype] if self.has_classes else self.target
        inputs = *operands, target, self.weight[:, None]
        return mapped_to((dtype,), formula, inputs, (self.kept, self.spread), CONTIGUOUS)[0]


@ieee
def forward(
    x: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> np.ndarray:
    call = _Call(x, target, weight, ignore_index, label_smoothing)
    _, tops, logarithms = softmax.for_loss(call.x)
    if call.spread or not call.has_classes:
        terms = call.mapped(TERMS, working(x.dtype), call.x, tops, logarithms)
        losses = total(terms, (1,)).astype(FLOAT64)
    else:
        losses = np.zeros(call.lines)
    if call.has_classes:
        arrays = x, call.target, tops, logarithms, call.chosen, losses
        _add_class_terms[x.dtype].call(*arrays, *call.x.shape, ignore_index, call.kept)
    if reduction == "none":
        return cast(losses, x.dtype).reshape(x.shape[:1] + x.shape[2:])
    return np.array(losses.sum() / (call.divisor if reduction == "mean" else 1)).astype(x.dtype)


@ieee
def backward(
    dy: np.ndarray,
    x: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
    parameter_gradients: bool,
) -> tuple[np.ndarray, np.ndarray | None]:
    call, dtype = _Call(x, target, weight, ignore_index, label_smoothing), working(x.dtype)
    g = dy.astype(FLOAT64).reshape(call.lines if reduction == "none" else (1, 1, 1))
    g = g / call.divisor if reduction == "mean" else g
    if not call.has_classes:
        shares = total(call.mapped(SHARES, dtype), (1,))
    else:
        shares = own = call.chosen * call.kept
        if call.spread:
            weights = call.weight.astype(FLOAT64)
            shares = own + weights.sum() * call.spread
            own = own + weights.take(call.target, mode="clip").reshape(call.lines) * call.spread
        factors = (g * shares).astype(dtype)
    if call.has_classes and not call.spread:
        dx, tops, logarithms = softmax.for_loss(call.x, factors)
    else:
        _, tops, logarithms = softmax.for_loss(call.x)
        lines = call.x, tops, logarithms, g.astype(dtype)
        dx = call.mapped(SLOPES, x.dtype, *lines, shares.astype(dtype))
    if call.has_classes:
        arrays = x, dx, call.target, tops, logarithms, factors, g * own
        _mend_class_slopes[x.dtype].call(*arrays, *call.x.shape, ignore_index)
    elif parameter_gradients:
        inputs = *lines, call.weight[:, None]
        (dtarget,) = mapped_to((x.dtype,), TARGET_SLOPES, inputs, (call.kept,), CONTIGUOUS)
        return dx.reshape(x.shape), dtarget.reshape(x.shape)
    return dx.reshape(x.shape), None
