"""The quantisers and MinMaxObserver. A level is exact, but for a value within rounding of a tie."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from conformance.expected.observer import observation_for, parameters
from conformance.numerics.bounded import Bounded
from conformance.numerics.tolerances import Expected, storage, unit
from spec_ref.kernels import quantization as oracle
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.rounding import ieee, wide

# A product with the reciprocal takes two roundings, an approximate one more, and the sum another.
QUOTIENT_ROUNDINGS = 6


@ieee
def forward(
    x: np.ndarray, scale: np.ndarray, zero_point: Any, restore: bool, **options: Any
) -> Expected:
    scheme = observation_for(**options)
    slices = 1 if scheme.rule == "cambricon" else scale.size
    rows, scales = wide(x).reshape(slices, -1), wide(scale).ravel()[:slices]
    offsets = wide(zero_point).ravel()[:slices] if scheme.rule == "affine" else np.zeros(slices)
    values = oracle.forward(rows, scales, offsets, scheme, restore)

    step, offset = oracle.step_sizes(scales, scheme)[:, None], offsets[:, None]
    position = rows / step + offset
    blur = QUOTIENT_ROUNDINGS * unit(x.dtype) * (np.abs(rows / step) + np.abs(offset))
    # With a power of two as the step, nothing is rounded, so a true tie must go to even.
    is_exact = (np.abs(np.frexp(step)[0]) == 0.5) & (position * 2 % 1 == 0)
    below, above = (np.clip(np.rint(position + e), *scheme.levels) for e in (-blur, blur))
    levels = np.nan_to_num(np.where(is_exact, 0, above - below))
    allowed = levels * np.abs(step) + storage(x.dtype, np.abs(values)) if restore else levels
    return Expected(*(array.reshape(x.shape) for array in (values, allowed, levels > 0)))


def observed(
    x: np.ndarray, per_layer_quantization: bool = True, **options: Any
) -> tuple[Expected, Expected]:
    """MinMaxObserver's scale and zero point."""
    scheme = observation_for(**options)
    rows = x.reshape(1 if per_layer_quantization else len(x), -1)
    high = (rows if scheme.rule == "affine" else np.abs(rows)).max(axis=1)
    return parameters(high, rows.min(axis=1), scheme, ties_to_even=True)


def _scheme_options(scheme: Scheme) -> dict[str, Any]:
    setting = "quantization_formula" if scheme.rule == "cambricon" else "quantization_scheme"
    return {setting: scheme.rule, "quantization_bit": scheme.bits}


@ieee
def quantize(x: Bounded, scale: Bounded, zero_point: Any, scheme: Scheme, restore: bool) -> Bounded:
    """A scale and a zero point that an observer gave may each be anywhere within their errors."""

    def ends(operand: Any) -> list[Any]:
        if operand is None:
            return [None]
        sides = (-1, 1) if operand.error.any() else ()
        return [operand.nominal(), *(operand.value + side * operand.error for side in sides)]

    due, *others = (
        forward(x.nominal(), *pair, restore, **_scheme_options(scheme))
        for pair in product(ends(scale), ends(zero_point))
    )
    for other in others:
        reach = np.abs(other.values - due.values) + other.allowed
        due = Expected(due.values, np.fmax(due.allowed, reach), due.near_tie | other.near_tie)
    return Bounded.of(due, x.dtype)


def observe_slices(x: Bounded, scheme: Scheme) -> tuple[Bounded, ...]:
    results = observed(x.nominal(), False, **_scheme_options(scheme))
    return tuple(Bounded.of(due, x.dtype) for due in results)
