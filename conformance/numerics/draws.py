"""Tests of random draws, each of which sound draws fail with a probability below `RISK`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.numerics.checks import Mismatch, listener
from spec_ref.kernels.rounding import ieee

# A run makes fewer than a million such tests, so it fails by chance less than once in 1e9.
RISK = 1e-15
SHARES = (1e-4, 0.002, 0.02, 0.07, 0.16, 0.3, 0.5, 0.7, 0.84, 0.93, 0.98, 0.998, 1 - 1e-4)


@ieee
def _is_implausible(count: np.ndarray, trials: int, chance: float) -> np.ndarray:
    """By Chernoff's bound on the tails of a binomial distribution."""
    divergence = sum(
        np.where(seen > 0, seen * np.log(seen / np.float64(trials * due)), 0)
        for seen, due in ((count, chance), (trials - count, 1 - chance))
    )
    return np.asarray(divergence > math.log(2 / RISK))


def require_share(what: str, counts: Any, trials: int, chance: float) -> None:
    """Each of `counts` is plausible as the successes of so many independent trials."""
    listener.get()((what, chance))
    counts = np.asarray(counts, np.float64)
    if (is_wrong := _is_implausible(counts, trials, chance)).any():
        first = tuple(map(int, np.argwhere(is_wrong)[0]))
        raise Mismatch(
            got=f"{counts[first]:.0f} of {trials} {what}" + f", at {first}" * bool(first),
            expected=f"about {trials * chance:.6g}, a share of {chance:.6g}",
            problem=f"sound draws stray so far with a probability below {RISK:g}",
        )


def require_distribution(
    values: np.ndarray, quantile: Callable[[float], float], rounding: float
) -> None:
    """About the due share of the values, give or take `rounding`, lies below each quantile."""
    ordered = np.sort(values.astype(np.float64), axis=None)
    if not np.isfinite(ordered).all():
        raise Mismatch(got="a draw that is NaN or infinite", expected="finite draws")
    for share in SHARES:
        point = quantile(share)
        fewest, most = np.searchsorted(ordered, [point - rounding, point + rounding])
        count = np.clip(share * ordered.size, fewest, most)
        require_share(f"values below {point:.4g}", count, ordered.size, share)


def require_independent(flips: np.ndarray) -> None:
    """Fair flips, in order, agree about half the time with those any distance later."""
    from scipy import fft  # It is slow to import.

    signs = np.where(np.ravel(flips), 1.0, -1.0)
    length = fft.next_fast_len(2 * signs.size, real=True)
    spectrum = fft.rfft(signs, length)
    excess = fft.irfft(spectrum.real**2 + spectrum.imag**2, length)[1 : signs.size]
    pairs = np.arange(signs.size - 1, 0, -1)
    # At one distance the products of the pairs are independent, so Hoeffding's bound holds.
    strays = np.abs(excess) / np.sqrt(2 * math.log(2 * signs.size / RISK) * pairs)
    if strays[worst := int(strays.argmax())] > 1:
        raise Mismatch(
            got=f"{(pairs[worst] + excess[worst]) / 2:.0f} of the {pairs[worst]} pairs of draws "
            f"that are {worst + 1} apart agree",
            expected="about half of them",
            problem="the draws repeat, or depend on each other",
        )
