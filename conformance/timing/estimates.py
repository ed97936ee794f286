"""Times and their ratios, each with a confidence interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.99
# A busy machine makes a few rounds very slow, so this share is left out at each end.
TRIMMED = 0.2
FEWEST_SAMPLES = 3


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def times(self, count: float) -> Estimate:
        return Estimate(*(count * each for each in self))

    def over(self, other: Estimate) -> Estimate:
        """The ratio of two independent estimates."""
        spread = math.hypot(math.log(self.high / self.value), math.log(other.high / other.value))
        return _around(self.value / other.value, spread)


def _around(value: float, spread: float) -> Estimate:
    return Estimate(value, value * math.exp(-spread), value * math.exp(spread))


def estimate(seconds: Sequence[float]) -> Estimate:
    """The trimmed geometric mean, with Tukey and McLaughlin's interval.

    Too few samples for that give their range instead.
    """
    from scipy import stats  # Slow to import, and only the timing process needs it.

    logs, cut = np.log(np.maximum(seconds, 1e-12)), int(TRIMMED * len(seconds))
    if len(seconds) < FEWEST_SAMPLES:
        return _around(math.exp(logs.mean()), np.ptp(logs) / 2)
    kept = np.sort(logs)[cut : len(logs) - cut]
    squares = logs.clip(kept[0], kept[-1]).var() * len(logs)
    error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    return _around(math.exp(kept.mean()), error * stats.t.isf((1 - CONFIDENCE) / 2, len(kept) - 1))
