"""The elementary functions on `Lanes`, to a few roundings. Each keeps a NaN."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
import scipy  # Its submodules load on first use.

from spec_ref_numba.lanes import Lanes, at_most, clip, polynomial, where

# ln 2 in two parts. The first is so short that its product with any exponent is exact.
LN2_HIGH, LN2_LOW = 0.693359375, -2.1219444005469058e-4
# Beyond these the normal distribution's tail is under a hundredth of a rounding of 1.
SINGLE_REACH, DOUBLE_REACH = 6.25, 9.0
TAIL_PIVOT = 4.0


def _limits(x: Lanes) -> Any:
    return np.finfo(np.float64 if x.is_double else np.float32)


def _rounder(x: Lanes) -> float:
    """Adding it rounds to a whole number, and leaves that, as an exponent, in the last bits."""
    return 1.5 * 2.0 ** _limits(x).nmant + (_limits(x).maxexp - 1)


def _power_of_two(rounded: Lanes) -> Lanes:
    return (rounded.bits() << _limits(rounded).nmant).as_floats()


def _reduced(x: Lanes) -> tuple[Lanes, Lanes]:
    """``n`` plus the rounder, and ``q``, where ``exp(x) = 2**n * (1 + q)``."""
    rounded = x * math.log2(math.e) + _rounder(x)
    n = rounded - _rounder(x)
    r = x - n * LN2_HIGH - n * LN2_LOW
    series = [1 / math.factorial(k) for k in range(1, 14 if x.is_double else 8)]
    return rounded, r * polynomial(r, series)


def decay(x: Lanes) -> Lanes:
    """``exp(x)`` for an `x` of at most 0, which is quicker. A subnormal result is flushed."""
    rounded, q = _reduced(x)
    return where(x < math.log(_limits(x).smallest_normal), 0, (q + 1) * _power_of_two(rounded))


def _scaled(x: Lanes) -> tuple[Lanes, Lanes]:
    """``exp(x)`` and ``q``. The power is applied in two halves, so that it can overflow."""
    reach = 1.1 * math.log(_limits(x).max)
    rounded, q = _reduced(clip(x, -1.1 * reach, reach))
    half = (rounded - _rounder(x)) * 0.5 + _rounder(x)
    return (q + 1) * _power_of_two(half) * _power_of_two(rounded - half + _rounder(x)), q


def exp(x: Lanes) -> Lanes:
    return _scaled(x)[0]


def expm1(x: Lanes) -> Lanes:
    power, q = _scaled(x)
    return where(abs(x) < 0.34, q, power - 1)


def decay_less_one(x: Lanes) -> Lanes:
    """`expm1` for an `x` of at most 0."""
    rounded, q = _reduced(clip(x, -50, 0))
    power = _power_of_two(rounded)
    return q * power + (power - 1)


def _twice_atanh(s: Lanes, single_terms: int, double_terms: int) -> Lanes:
    """That is ``log((1 + s) / (1 - s))``."""
    terms = double_terms if s.is_double else single_terms
    return s * polynomial(s * s, [2 / (2 * k + 1) for k in range(terms)])


def _split_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """``n`` and ``log(m)``, where ``x = 2**n * m`` and ``m`` is within a factor sqrt(2) of 1."""
    digits, is_subnormal = _limits(x).nmant, x < _limits(x).smallest_normal
    least, whole = x.like(math.sqrt(0.5)).bits(), x.like(2.0**digits)
    bits = where(is_subnormal, x * whole, x).bits() + (x.like(1).bits() - least)
    n = ((bits >> digits) | whole.bits()).as_floats() - (2.0**digits + _limits(x).maxexp - 1)
    m = ((bits & (2**digits - 1)) + least).as_floats()
    special = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    logarithm = where((x > 0) & (x < math.inf), _twice_atanh((m - 1) / (m + 1), 5, 11), special)
    return where(is_subnormal, n - digits, n), logarithm


def log(x: Lanes) -> Lanes:
    n, rest = _split_log(x)
    return n * math.log(2) + rest


def log2(x: Lanes) -> Lanes:
    n, rest = _split_log(x)
    return rest * math.log2(math.e) + n


def log1p(x: Lanes) -> Lanes:
    total = 1 + x
    lost = (x - (total - 1)) / total
    return log(total) + where(abs(x) < 1, lost, 0)


def softplus(x: Lanes) -> Lanes:
    e = decay(-abs(x))
    return where(x < 0, 0, x) + _twice_atanh(e / (2 + e), 7, 16)


def sigmoid(x: Lanes) -> Lanes:
    e = decay(-abs(x))
    return where(x > 0, 1, e) / (1 + e)


def sigmoid_and_slope(x: Lanes) -> tuple[Lanes, Lanes]:
    e = decay(-abs(x))
    larger = 1 / (1 + e)
    return where(x > 0, larger, e * larger), e * larger * larger


def tanh(x: Lanes) -> Lanes:
    m = decay_less_one(-2 * abs(x))
    return (m / (2 + m)).applied("copysign", x)


def _nodes(low: float, high: float) -> np.ndarray:
    return (low + high) / 2 + (high - low) / 2 * np.cos(np.linspace(0, np.pi, 1000))


@cache
def _tail_exponent() -> list[float]:
    """A polynomial for the tail's log2, closest where the tail is large."""
    a = _nodes(0, SINGLE_REACH)
    tail = scipy.special.ndtr(-a)
    return np.polynomial.polynomial.polyfit(a, np.log2(tail), 7, w=tail + 1e-6).tolist()


@cache
def _tail_factor() -> list[float]:
    """A polynomial in ``a / (a + TAIL_PIVOT)`` for the tail over ``exp(-a * a / 2)``."""
    t = _nodes(0, DOUBLE_REACH / (DOUBLE_REACH + TAIL_PIVOT))
    a = TAIL_PIVOT * t / (1 - t)
    factor, weights = scipy.special.erfcx(a / math.sqrt(2)) / 2, np.exp(-a * a / 2) + 1e-6
    coefficients = np.zeros(15)
    # Fitting what the first fit left removes that fit's own rounding errors.
    for _ in range(2):
        left = factor - np.polynomial.polynomial.polyval(t, coefficients)
        coefficients += np.polynomial.polynomial.polyfit(t, left, 14, w=weights)
    return coefficients.tolist()


@cache
def _powers_of_two() -> list[float]:
    r = _nodes(-0.5, 0.5)
    return [1, *np.polynomial.polynomial.polyfit(r, np.expm1(r * math.log(2)) / r, 4, w=r)]


def normal_tail(a: Lanes) -> Lanes:
    """The chance that a standard normal exceeds `a`, which is not negative.

    Its error is a few roundings of 1, however small it is itself.
    """
    if a.is_double:
        factor = polynomial(a / (a + TAIL_PIVOT), _tail_factor())
        return where(a > DOUBLE_REACH, 0, decay(-0.5 * a * a) * factor)
    exponent = polynomial(at_most(a, SINGLE_REACH), _tail_exponent())
    rounded = exponent + _rounder(a)
    fraction = polynomial(exponent - (rounded - _rounder(a)), _powers_of_two())
    return where(a > SINGLE_REACH, 0, fraction * _power_of_two(rounded))


def erf(x: Lanes) -> Lanes:
    terms = range(13 if x.is_double else 7)
    series = [(-1) ** k / math.factorial(k) / (k + 0.5) / math.sqrt(math.pi) for k in terms]
    far = (1 - 2 * normal_tail(abs(x) * math.sqrt(2))).applied("copysign", x)
    return where(abs(x) < 0.5, x * polynomial(x * x, series), far)
