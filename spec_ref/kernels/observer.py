"""The two observers, which choose a quantiser's scale and zero point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from spec_ref.kernels.operators import operator
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.rounding import ieee, wide


@dataclass(frozen=True)
class Observation(Scheme):
    """How a moving average follows its input."""

    momentum: float
    """The weight of the old value. It is rounded to float32, whatever the dtype."""
    training: bool
    """Without it the buffers are only read."""
    last_step: int
    """The last training step that updates the buffers."""


@ieee
def forward(
    x: np.ndarray,
    step: np.ndarray,
    moving_max: np.ndarray,
    moving_min: np.ndarray,
    observation: Observation,
) -> tuple[np.ndarray, np.ndarray]:
    """Update the two buffers in place if that is due, then return the scale and zero point."""
    if observation.training and int(step[0]) <= observation.last_step:
        if observation.rule == "affine":
            moving_max[...] = _blend(moving_max, x.max(), observation.momentum)
            moving_min[...] = _blend(moving_min, x.min(), observation.momentum)
        else:
            moving_max[...] = _blend(moving_max, np.abs(x).max(), observation.momentum)
            moving_min[...] = moving_max
    return quantization_parameters(moving_max, moving_min, observation)


def _blend(old: np.ndarray, new: float, momentum: float) -> np.ndarray:
    # A buffer that holds 0 counts as fresh, and momentum is a float32 even beside float64 data
    # (oneflow/user/kernels/moving_average_min_max_observer_kernel.cpp).
    kept = float(np.float32(momentum))
    return np.where(old == 0, float(new), kept * wide(old) + (1 - kept) * float(new))


def of_slices(x: np.ndarray, scheme: Scheme) -> tuple[np.ndarray, np.ndarray]:
    """MinMaxObserver: a scale and zero point for each row of `x`, from that row alone."""
    high = (x if scheme.rule == "affine" else np.abs(x)).max(axis=1)
    return quantization_parameters(high, x.min(axis=1), scheme, ties_to_even=True)


@ieee
def quantization_parameters(
    high: np.ndarray, low: np.ndarray, scheme: Scheme, ties_to_even: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    dtype, bits = high.dtype, scheme.bits
    if scheme.rule == "cambricon":
        return (_exponent(wide(high)) - (bits - 2)).astype(dtype), np.zeros_like(high)
    if scheme.rule == "symmetric":
        return (wide(high) / (2 ** (bits - 1) - 1)).astype(dtype), np.zeros_like(high)

    scale = ((wide(high) - wide(low)) / (2**bits - 1)).astype(dtype)
    # The quotient is rounded as a kernel's would be: that decides the tie in a range like [-1, 1].
    steps = wide(low.astype(np.promote_types(dtype, np.float32)) / scale)
    whole = np.rint(steps) if ties_to_even else _round_half_away(steps)
    return scale, np.where(scale == 0, 0, 0 - whole).astype(dtype)


def _exponent(values: np.ndarray) -> np.ndarray:
    """``floor(log2(values))``, exactly: the logarithm of the last float below 8 rounds to 3."""
    ordinary = np.isfinite(values) & (values > 0)
    return np.where(ordinary, np.frexp(values)[1] - 1, np.log2(values))


def _round_half_away(values: np.ndarray) -> np.ndarray:
    whole = np.trunc(values)
    return whole + np.where(np.abs(values - whole) >= 0.5, np.sign(values), 0)


@operator(
    "observer",
    outputs=("scale", "zero_point"),
    state=("moving_max", "moving_min"),
    rounds_itself=True,
)
def observe(
    x: np.ndarray,
    step: np.ndarray,
    moving_max: np.ndarray,
    moving_min: np.ndarray,
    observation: Observation,
) -> tuple[np.ndarray, np.ndarray]:
    """Update the two buffers in place if that is due; then give `scale` and `zero_point` from them.

    `x` has any shape, and `step` is int64 ``(1,)``. The buffers and the results are ``(1,)``.

    An update is due in training, if ``step[0] <= last_step``. A buffer that holds 0 takes the new
    value, and any other becomes ``momentum * old + (1 - momentum) * new``. If the rule is affine,
    `moving_max` follows ``max(x)`` and `moving_min` follows ``min(x)``. Otherwise `moving_max`
    follows ``max(abs(x))``, and is copied to `moving_min`. Any NaN in `x` makes each extreme NaN.

    With ``high`` and ``low`` the two buffers as they are now stored, the rules are:

    - symmetric: ``scale = high / (2 ** (bits - 1) - 1)``, and the zero point is 0.
    - cambricon: ``scale = floor(log2(high)) - (bits - 2)`` exactly, and the zero point is 0.
    - affine: ``scale = (high - low) / (2 ** bits - 1)``. With the scale as it is stored, the zero
      point is ``-round(low / scale)``, or 0 if the scale is 0. The quotient is in float32, unless
      the dtype is float64, and its ties go away from 0.
    """
    return forward(x, step, moving_max, moving_min, observation)


@operator("min_max_observer", sharding="rows", outputs=("scale", "zero_point"), rounds_itself=True)
def observe_slices(x: np.ndarray, scheme: Scheme) -> tuple[np.ndarray, np.ndarray]:
    """Give a `scale` and a `zero_point`, both ``(slices,)``, for `x` of ``(slices, length)``.

    The rules are those of `observe`, but the zero point's ties go to even. ``high`` and ``low`` are
    the row's maximum and minimum if the rule is affine; otherwise ``high`` is ``max(abs(row))``.
    """
    return of_slices(x, scheme)
