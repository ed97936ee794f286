"""Dropout. An element's draw is a hash of its counter, as in the generator SplitMix64."""

from __future__ import annotations

import numpy as np

from spec_ref_numba.elementwise.mapping import mapped_to
from spec_ref_numba.lanes import Lanes, where
from spec_ref_numba.loops import Formula
from spec_ref_numba.simd import INT32
from spec_ref_numba.templates import BOOL

WORD = 2**64
GOLDEN_RATIO = 0x9E3779B97F4A7C15
MULTIPLIERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
# So many bits of a draw decide, which float32 holds exactly.
DRAW_BITS = 24


def _signed(word: int) -> int:
    return (word + WORD // 2) % WORD - WORD // 2


def _first_counter(seed: int, offset: int) -> int:
    """Each seed starts at a place of its own in one cycle of 2**64 draws."""
    word = (seed + GOLDEN_RATIO) % WORD
    for shift, multiplier in zip((30, 27), MULTIPLIERS, strict=True):
        word = (word ^ word >> shift) * multiplier % WORD
    return _signed((word ^ word >> 31) + offset)


def _dropped(x: Lanes, counter: Lanes, threshold: Lanes, scale: Lanes) -> tuple[Lanes, Lanes]:
    word = counter * _signed(GOLDEN_RATIO)
    for shift, multiplier in zip((30, 27), MULTIPLIERS, strict=True):
        word = (word ^ word >> shift) * _signed(multiplier)
    draw = (word >> 64 - DRAW_BITS).converted("trunc", INT32)
    is_kept = draw.converted("sitofp", x.value.type.element) >= threshold
    return where(is_kept, x * scale, 0), is_kept


DROPOUT = Formula("dropout", _dropped, cost=4)


def dropout(x: np.ndarray, p: float, seed: int, offset: int) -> tuple[np.ndarray, np.ndarray]:
    scale = 1 / (1 - p) if p < 1 else 0
    numbers = _first_counter(int(seed), int(offset)), float(round(p * 2**DRAW_BITS)), float(scale)
    y, mask = mapped_to((x.dtype, BOOL), DROPOUT, (x,), numbers)
    return y, mask
