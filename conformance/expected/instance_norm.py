"""Instance norm. Errors grow with the plane's length and with its size over its deviation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from conformance.numerics.bounded import Bounded
from conformance.numerics.tolerances import Expected, storage, summation, unit
from spec_ref.kernels import instance_norm as oracle
from spec_ref.kernels.rounding import ieee, wide


def _planes(values: np.ndarray) -> np.ndarray:
    return wide(values).reshape(*values.shape[:2], math.prod(values.shape[2:]))


def _plane_mean(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=-1, keepdims=True)


class Normalization:
    """One call on ``(N, C, ...)``. `frozen` is the running mean and variance, if eval uses them."""

    @ieee
    def __init__(
        self,
        x: np.ndarray,
        weight: np.ndarray | None = None,
        bias: np.ndarray | None = None,
        eps: float = 1e-5,
        frozen: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        planes, dtype = _planes(x), x.dtype
        running = frozen and oracle.RunningStatistics(*frozen, momentum=0, frozen=True)
        y, self._statistics = oracle.forward(planes, weight, bias, eps, running)
        self._shape, self._dtype, self._weight = x.shape, dtype, weight
        self._gain = 1.0 if weight is None else np.abs(wide(weight))[:, None]
        size, deviation = np.abs(self._statistics.normalized), self._statistics.deviation

        # `drift` bounds both the mean's error, in deviations, and the deviation's relative error.
        if frozen is None:
            self._drift = summation(dtype, planes.shape[2]) * (
                1 + _plane_mean(np.abs(planes)) / deviation
            )
        else:
            self._drift = summation(dtype, 1) * (1 + np.abs(wide(frozen[0]))[:, None] / deviation)
        self._normalized_error = (1 + size) * self._drift
        terms = size * self._gain + (0 if bias is None else np.abs(wide(bias))[:, None])
        allowed = self._gain * self._normalized_error + storage(dtype, terms)
        self.y = Expected(y.reshape(x.shape), allowed.reshape(x.shape))

    @ieee
    def gradients(self, dy: np.ndarray) -> tuple[Expected, Expected, Expected]:
        """Of ``x``, ``weight`` and ``bias``."""
        dx, dweight, dbias = oracle.backward(_planes(dy), self._weight, self._statistics)
        dtype, error = self._dtype, self._normalized_error
        g, size = np.abs(_planes(dy)), np.abs(self._statistics.normalized)

        h = g * self._gain
        terms, carried = h, 0.0
        if not self._statistics.frozen:
            terms = h + _plane_mean(h) + size * _plane_mean(h * size)
            carried = error * _plane_mean(h * size) + size * _plane_mean(h * error)
        inner = summation(dtype, g.shape[2]) * terms + carried
        dx_error = inner / self._statistics.deviation + self._drift * np.abs(dx)
        dx_error += storage(dtype, np.abs(dx))

        adding = summation(dtype, g.shape[0] * g.shape[2])
        weight_error = (g * (error + adding * size)).sum(axis=(0, 2))
        bias_error = adding * g.sum(axis=(0, 2))
        return (
            Expected(dx.reshape(self._shape), dx_error.reshape(self._shape)),
            Expected(dweight, weight_error + storage(dtype, np.abs(dweight))),
            Expected(dbias, bias_error + storage(dtype, np.abs(dbias))),
        )


@ieee
def running_update(
    x: np.ndarray, mean: np.ndarray, variance: np.ndarray, momentum: float
) -> tuple[Expected, Expected]:
    """The running mean and variance after one training step from the given ones."""
    planes = _planes(x)
    running = oracle.RunningStatistics(wide(mean).copy(), wide(variance).copy(), momentum, False)
    oracle.forward(planes, None, None, 0, running)

    adding = summation(x.dtype, planes.shape[0] * planes.shape[2])
    size, spread = np.abs(planes).mean(axis=-1), planes.std(axis=-1, ddof=1)
    mean_error = adding * size.mean(axis=0)
    variance_error = (2 * adding * spread * (spread + size) + (adding * size) ** 2).mean(axis=0)

    def blended(old: np.ndarray, new: np.ndarray, error: np.ndarray) -> Expected:
        # 1 - momentum is rounded too, which matters beside a large old value.
        terms = np.abs(wide(old)) + np.abs(new)
        rounding = 2 * unit(x.dtype) * terms + storage(x.dtype, terms)
        return Expected(new, abs(momentum) * error + rounding)

    return blended(mean, running.mean, mean_error), blended(
        variance, running.variance, variance_error
    )


def instance_norm_forward(
    x: Bounded, weight: Any, bias: Any, eps: float, running: oracle.RunningStatistics | None
) -> tuple[Bounded, Normalization]:
    values, gain, shift = (None if a is None else a.nominal() for a in (x, weight, bias))
    assert values is not None
    frozen = None
    if running is not None:
        before = running.mean.nominal(), running.variance.nominal()
        if running.frozen:
            frozen = before
        else:
            after = running_update(values, *before, running.momentum)
            running.mean[...], running.variance[...] = (Bounded.of(due, x.dtype) for due in after)
    call = Normalization(values, gain, shift, eps, frozen)
    return Bounded.of(call.y, x.dtype), call


def instance_norm_backward(
    dy: Bounded, x: Bounded, weight: Any, saved: Normalization, parameter_gradients: bool
) -> tuple[Bounded, ...]:
    return tuple(Bounded.of(due, dy.dtype) for due in saved.gradients(dy.nominal()))
